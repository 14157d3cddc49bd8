"""This holds calls to the rate limits. A call is in flight for as long as its reservation is open."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import Executable, bindparam, func, select

from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import recent_calls, reservations
from machine_workers.store.ledger.ledger import Call, ReservationRefusal
from machine_workers.store.team import rate_limits
from machine_workers.store.team.congestion import Congestion
from machine_workers.store.team.rate_limits import LimitInForce, targets_of

_MINUTE = 60

_IN_FLIGHT = select(reservations.c.model, func.count()).group_by(reservations.c.model)
_RECENT = select(recent_calls.c.model).where(recent_calls.c.at > bindparam("since")).group_by(recent_calls.c.model)
_REQUESTS, _TOKENS = _RECENT.add_columns(func.count()), _RECENT.add_columns(func.sum(recent_calls.c.tokens))
_FORGET = recent_calls.delete().where(recent_calls.c.at <= bindparam("since"))


class Turns:
    """This serves one batch of calls. It counts nothing unless some limit applies to them."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._limits = rate_limits.in_force(tx)
        self._begun: list[dict[str, Any]] = []

    @cached_property
    def _in_flight(self) -> Counter[str]:
        return self._by_target(_IN_FLIGHT)

    @cached_property
    def _requests(self) -> Counter[str]:
        return self._by_target(_REQUESTS)

    @cached_property
    def _tokens(self) -> Counter[str]:
        return self._by_target(_TOKENS)

    def _by_target(self, query: Executable) -> Counter[str]:
        counts = Counter[str]()
        for model, count in self._tx.all(query, since=self._tx.now - _MINUTE):
            counts.update(dict.fromkeys(targets_of(model), int(count)))
        return counts

    def _limits_on(self, model: str) -> dict[str, LimitInForce]:
        return {target: limit for target in targets_of(model) if (limit := self._limits.get(target))}

    def take(self, call: Call, most_tokens: int) -> ReservationRefusal | None:
        """Count the call under its limits, unless one of them has no room."""
        if not (limits := self._limits_on(call.model)):
            return None
        for target, limit in limits.items():
            if limit.pause or not self._has_room(target, limit, most_tokens):
                return ReservationRefusal("rate_limit", target, seconds=limit.pause)
        self._in_flight.update(limits.keys())
        if any(limit.is_by_the_minute for limit in limits.values()):
            self._requests.update(limits.keys())
            self._tokens.update(dict.fromkeys(limits, most_tokens))
            self._begun.append({"call": call.call, "model": call.model, "at": self._tx.now, "tokens": most_tokens})
        return None

    def _has_room(self, target: str, limit: LimitInForce, tokens: int) -> bool:
        if limit.in_flight and self._in_flight[target] >= limit.in_flight:
            return False
        if (most := limit.row.requests_per_minute) and self._requests[target] >= most:
            return False
        if not (most := limit.row.tokens_per_minute):
            return True
        left = most - self._tokens[target]
        # A call whose worst case is more than a minute's worth may go alone, or it never would.
        return bool(tokens <= left or (tokens > most and left > 0 and not self._in_flight[target]))

    def save(self) -> None:
        if self._begun:
            self._tx.run(_FORGET, since=self._tx.now - _MINUTE)
            self._tx.insert(recent_calls, self._begun)

    def count_tokens(self, used: Mapping[Call, int]) -> None:
        """Replace each call's worst case with what it used."""
        counted = (call for call in used if any(one.is_by_the_minute for one in self._limits_on(call.model).values()))
        self._tx.update(recent_calls, [{"call": call.call, "tokens": used[call]} for call in counted])

    def learn(self, model: str, answers: int, pauses: Sequence[float]) -> None:
        """Take note of calls that are about to be settled. Each of the `pauses` is what one 429 asked for."""
        limit = self._limits.get(model)
        congestion = limit.congestion if limit else Congestion()
        if not (pauses or congestion.most_in_flight(self._tx.now)):
            return
        congestion.answers += answers
        for refused, pause in enumerate(pauses, 1):
            congestion.refused(max(self._in_flight[model] - refused, 0), pause, self._tx.now)
        rate_limits.keep_congestion(self._tx, limit.row.target if limit else model, congestion)
