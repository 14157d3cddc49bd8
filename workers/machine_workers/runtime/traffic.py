"""This knows which calls are in flight, and which models have asked for a pause: here, or through Redis."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

_PREFIX = "machine:"
_HOLD_SECONDS = 15  # how long a dead worker's calls still count as in flight
_AWAY_SECONDS = 5  # how long calls go on without asking, once Redis has failed to answer


class Hold(NamedTuple):
    """This is one call in flight under one limit."""

    target: str
    call: str
    tokens: int


class TrafficUnknown(Exception):
    """Redis cannot be reached."""


class Traffic(Protocol):
    def enter(self, hold: Hold) -> list[int]:
        """Add a call, and give the tokens of each one now in flight, itself included."""

    def leave(self, hold: Hold) -> None: ...

    def pause(self, model: str, seconds: float) -> None: ...

    def pause_left(self, model: str) -> float: ...

    def close(self) -> None: ...


class LocalTraffic:
    def __init__(self) -> None:
        self._holds: dict[str, set[Hold]] = defaultdict(set)
        self._paused_until: dict[str, float] = {}

    def enter(self, hold: Hold) -> list[int]:
        self._holds[hold.target].add(hold)
        return [other.tokens for other in self._holds[hold.target].copy()]

    def leave(self, hold: Hold) -> None:
        self._holds[hold.target].discard(hold)

    def pause(self, model: str, seconds: float) -> None:
        self._paused_until[model] = time.monotonic() + max(seconds, self.pause_left(model))

    def pause_left(self, model: str) -> float:
        return max(0, self._paused_until.get(model, 0) - time.monotonic())

    def close(self) -> None:
        """Nothing outlives the process."""


_EXTEND_PAUSE = (
    "if redis.call('pttl', KEYS[1]) < tonumber(ARGV[1]) then redis.call('set', KEYS[1], 1, 'px', ARGV[1]) end"
)


class SharedTraffic:
    """Calls in flight are a sorted set per target, scored by when each lapses unless its worker renews it."""

    def __init__(self, redis: Any) -> None:
        from redis import RedisError

        self._redis = redis
        self._failure = RedisError
        self._own: set[Hold] = set()
        self._pauses = LocalTraffic()
        self._ask_again_at = 0.0
        self._closed = threading.Event()
        self._renewing = threading.Thread(target=self._keep_renewing, name="traffic", daemon=True)
        self._renewing.start()

    def enter(self, hold: Hold) -> list[int]:
        try:
            now = self._redis.time()[0]
            together = self._redis.pipeline(transaction=True).zremrangebyscore(_key(hold), 0, now)
            *_, members = (
                together.zadd(_key(hold), {_member(hold): now + _HOLD_SECONDS}).zrange(_key(hold), 0, -1).execute()
            )
        except self._failure as error:
            raise TrafficUnknown from error
        self._own.add(hold)
        return [int(member.split(b":")[1]) for member in members]

    def leave(self, hold: Hold) -> None:
        self._own.discard(hold)
        with suppress(self._failure):
            self._redis.zrem(_key(hold), _member(hold))

    def _keep_renewing(self) -> None:
        while not self._closed.wait(1):
            if holds := self._own.copy():
                with suppress(self._failure):
                    self._renew(holds)

    def _renew(self, holds: Iterable[Hold]) -> None:
        """Also puts them back after Redis has restarted empty."""
        lapses = self._redis.time()[0] + _HOLD_SECONDS
        together = self._redis.pipeline(transaction=False)
        for hold in holds:
            together.zadd(_key(hold), {_member(hold): lapses})
        together.execute()
        for hold in set(holds) - self._own:  # it left meanwhile
            self.leave(hold)

    def pause(self, model: str, seconds: float) -> None:
        self._pauses.pause(model, seconds)
        with suppress(self._failure):
            self._redis.eval(_EXTEND_PAUSE, 1, f"{_PREFIX}pause:{model}", max(1, math.ceil(seconds * 1000)))

    def pause_left(self, model: str) -> float:
        if time.monotonic() >= self._ask_again_at:
            try:
                self._pauses.pause(model, self._redis.pttl(f"{_PREFIX}pause:{model}") / 1000)
            except self._failure:
                self._ask_again_at = time.monotonic() + _AWAY_SECONDS
        return self._pauses.pause_left(model)

    def close(self) -> None:
        self._closed.set()
        self._renewing.join()
        self._redis.close()


def _key(hold: Hold) -> str:
    return f"{_PREFIX}in-flight:{hold.target}"


def _member(hold: Hold) -> str:
    return f"{hold.call}:{hold.tokens}"
