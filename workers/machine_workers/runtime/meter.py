"""A meter charges each model call of one task, or of one session, to the ledger."""

import threading
import time
from dataclasses import dataclass
from functools import partial

from machine_core.models.route import Route
from machine_core.models.services import respelt
from machine_core.records.base import new_id
from machine_core.records.faults import Interruption, OutOfBudget
from machine_core.records.messages import ModelRequest
from machine_core.records.money import Nanos
from machine_core.records.savings import Tier
from machine_core.records.usage import Usage
from machine_workers.runtime.host import Host
from machine_workers.store.database.states import Fence
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement
from machine_workers.store.scheduling import calls, job_faults
from machine_workers.store.scheduling.calls import EndedCall

_FIRST_WAIT, _LONGEST_WAIT = 0.02, 0.25


@dataclass(frozen=True)
class Payer:
    member: str
    machine: str
    lineage: str = ""


class LedgerMeter:
    """Its reservations last as long as the fence holds or, outside a task, for `seconds`."""

    def __init__(
        self, host: Host, payer: Payer, fence: Fence | None = None, *, seconds: float | None = None, spent: Nanos = 0
    ) -> None:
        self._writer = host.writer
        self._rate_lines, self._budget_lines = host.rate_lines, host.budget_lines
        self._payer = payer
        self._fence = fence
        self._seconds = seconds
        self._spent = spent
        self._counting = threading.Lock()  # An outside agent's calls end on threads of their own.
        self._open: dict[str, Reservation] = {}
        self.probed: str | None = None  # the model whose outage the payer's job is waiting out
        self.halted = threading.Event()
        self.last_active = time.monotonic()

    def reserve(self, route: Route, purpose: str, worst_case: Nanos | None, tokens: int | None = None) -> str:
        self.wait(0)
        call = Call(call=new_id(), model=route.name, purpose=purpose, **vars(self._payer))
        wanted = Reservation(call, worst_case, self._fence, self._seconds, tokens)
        ask = partial(self._rate_lines.in_turn, call.model, partial(self._writer.call, calls.begin, wanted), self.wait)
        pause = _FIRST_WAIT
        while refusal := self._budget_lines.in_turn(call.scopes[0], ask, self.wait):
            if refusal.kind == "out_of_budget":
                raise OutOfBudget(refusal.reason, refusal.code)
            if refusal.kind == "halted":
                raise Interruption
            self.wait(pause)
            pause = min(pause * 2, _LONGEST_WAIT)
        self._open[call.call] = wanted
        self.stay_alive()
        return call.call

    def settle(
        self,
        reservation: str,
        cost: Nanos,
        usage: Usage | None = None,
        *,
        estimated: bool = False,
        saved: tuple[Tier, Nanos] | None = None,
    ) -> None:
        with self._counting:
            self._spent += cost
        self._end(reservation, cost, usage, estimated, is_answered=True, saved=saved)

    def settle_failed(self, reservation: str, failed: ModelRequest, pause: float | None) -> None:
        self._end(reservation, failed.cost, failed.usage, failed.estimated, is_answered=False, pause=pause)

    def _end(
        self,
        call: str,
        cost: Nanos,
        usage: Usage | None,
        estimated: bool,
        *,
        is_answered: bool,
        pause: float | None = None,
        saved: tuple[Tier, Nanos] | None = None,
    ) -> None:
        if held := self._open.pop(call, None):
            tokens = usage.total if usage else (held.tokens or 0) * is_answered
            is_free = held.amount == 0  # Such a call makes no entry.
            settlement = Settlement(held.call, cost, None if is_free else usage, estimated, held.amount, saved)
            task = self._fence.task if self._fence else None
            # A task need not wait: whatever it writes next, its end at the latest, is committed no earlier.
            write = self._writer.post if task else self._writer.call
            write(calls.end, EndedCall(settlement, tokens, is_answered, pause, task, self._spent))
            self._rate_lines.call_ended(held.call.model)
            self._budget_lines.call_ended(held.call.scopes[0])
        self.stay_alive()

    def is_probing(self, route: Route) -> bool:
        return self.probed is not None and respelt(self.probed) == route.name

    def heard_from(self, route: Route) -> None:
        if self.is_probing(route):
            self.probed = None
            self._writer.post(job_faults.end_outages, self._payer.lineage.split()[-1])

    def stay_alive(self, seconds: float = 0) -> None:
        """Show that the work is not hung. Waiting for a turn is not hanging."""
        self.last_active = time.monotonic() + seconds

    def wait(self, seconds: float) -> None:
        self.stay_alive(seconds)
        if self.halted.wait(seconds) if seconds else self.halted.is_set():
            raise Interruption
