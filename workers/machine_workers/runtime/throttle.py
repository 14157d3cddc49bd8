"""This holds calls to the rate limits, and to a provider's own 429s."""

import random
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from machine_core.models.metered import LONGEST_HELD_WAIT
from machine_core.models.routing import Route
from machine_core.records.base import new_id
from machine_core.records.errors import Unavailable
from machine_core.records.faults import Defer
from machine_workers.runtime.broker import connect_redis
from machine_workers.runtime.traffic import Hold, LocalTraffic, SharedTraffic, Traffic, TrafficUnknown
from machine_workers.store.database.connection import Database
from machine_workers.store.team import rate_limits
from machine_workers.store.team.rate_limits import RateLimit

if TYPE_CHECKING:
    from machine_workers.runtime.windows import Windows

_LIMITS_FRESH_SECONDS = 2
_PAUSES_FRESH_SECONDS = 0.05  # so that a burst of calls asks Redis once
_POLL_SECONDS = 0.03
_REFUSAL_SHOWN_SECONDS = 3


class RateLimiter:
    """With a broker, the limits hold across all workers. Without one, within this process."""

    def __init__(self, database: Database, broker_url: str | None) -> None:
        self._database = database
        self._redis = connect_redis(broker_url) if broker_url else None
        self._traffic: Traffic = SharedTraffic(self._redis) if self._redis else LocalTraffic()
        self._lines: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._unpaused_at: dict[str, float] = defaultdict(lambda: -float("inf"))
        self._refreshing = threading.Lock()
        self._limits: list[RateLimit] = []
        self._read_at = -float("inf")
        self._made_windows: Windows | None = None
        self._in_line: dict[object, Route] = {}
        self._full: dict[str, str] = {}  # by model, the limit that last kept its line waiting
        self._refused_until: dict[str, float] = {}

    @property
    def waiting(self) -> dict[str, int]:
        """Say how many calls each limit holds back."""
        full = (self._full.get(route.name) for route in self._in_line.copy().values())
        return dict(Counter(filter(None, full)))

    @property
    def refused(self) -> list[str]:
        """List the models that have just answered 429."""
        return [model for model, until in self._refused_until.copy().items() if until > time.monotonic()]

    @property
    def _windows(self) -> "Windows":
        with self._refreshing:
            if self._made_windows is None:
                from machine_workers.runtime.windows import Windows

                self._made_windows = Windows(self._redis)
            return self._made_windows

    def _limits_on(self, route: Route) -> list[RateLimit]:
        if self._is_stale():
            with self._refreshing:
                if self._is_stale():
                    with suppress(Unavailable), self._database.read() as tx:
                        self._limits = rate_limits.every(tx)
                    self._read_at = time.monotonic()
        return [limit for limit in self._limits if limit.target in (route.provider, route.name)]

    def _is_stale(self) -> bool:
        return time.monotonic() - self._read_at > _LIMITS_FRESH_SECONDS

    @contextmanager
    def turn(self, route: Route, tokens: int, wait: Callable[[float], None]) -> Iterator[None]:
        with ExitStack() as holds:
            if self._limits_on(route):
                self._queue_up(route, tokens, wait, holds)
                self._sit_out_pause(route, wait)
            elif time.monotonic() - self._unpaused_at[route.name] > _PAUSES_FRESH_SECONDS:
                self._sit_out_pause(route, wait)
                self._unpaused_at[route.name] = time.monotonic()
            yield

    def _sit_out_pause(self, route: Route, wait: Callable[[float], None]) -> None:
        while seconds := self._traffic.pause_left(route.name):
            if seconds > LONGEST_HELD_WAIT:
                raise Defer(f"{route.provider} asked for a pause", seconds)
            wait(seconds * random.uniform(1, 1.2))  # so that they do not all come back at once

    def _queue_up(self, route: Route, tokens: int, wait: Callable[[float], None], holds: ExitStack) -> None:
        """Only the thread at the head of the line polls."""
        line, call = self._lines[route.name], object()
        with ExitStack() as waiting:
            self._in_line[call] = route
            waiting.callback(self._in_line.pop, call)
            while not line.acquire(timeout=0.5):
                wait(0)
            waiting.callback(line.release)
            self._sit_out_pause(route, wait)
            while full := self._try_to_enter(self._limits_on(route), tokens, holds):
                self._full[route.name] = full.target
                wait(_POLL_SECONDS * random.uniform(0.5, 1.5))
                self._sit_out_pause(route, wait)

    def _try_to_enter(self, limits: list[RateLimit], tokens: int, holds: ExitStack) -> RateLimit | None:
        """Return a limit that has no room, if there is one.

        Enter first and look second, so that two workers can never both see the last place as free.
        """
        with suppress(TrafficUnknown), ExitStack() as entered:
            for limit in limits:
                hold = Hold(limit.target, new_id(), tokens)
                in_flight = self._traffic.enter(hold)
                entered.callback(self._traffic.leave, hold)
                if not self._has_room(limit, in_flight):
                    return limit
            for limit in limits:
                if (most := limit.requests_per_minute) and not self._windows.take_request(limit.target, most):
                    return limit
            holds.push(entered.pop_all())
            return None
        return limits[0]

    def _has_room(self, limit: RateLimit, in_flight: list[int]) -> bool:
        if limit.in_flight and len(in_flight) > limit.in_flight:
            return False
        if limit.requests_per_minute and not self._windows.has_request(limit.target, limit.requests_per_minute):
            return False
        if not limit.tokens_per_minute:
            return True
        left = limit.tokens_per_minute - self._windows.tokens_used(limit.target)
        # A call whose worst case is more than a minute's worth may go alone, or it never would.
        return sum(in_flight) <= left or (len(in_flight) == 1 and in_flight[0] > limit.tokens_per_minute and left > 0)

    def count_tokens(self, route: Route, tokens: int) -> None:
        for limit in self._limits_on(route):
            if limit.tokens_per_minute and tokens:
                with suppress(TrafficUnknown):
                    self._windows.count_tokens(limit.target, tokens)

    def slow_down(self, route: Route, seconds: float) -> None:
        self._traffic.pause(route.name, seconds)
        self._refused_until[route.name] = time.monotonic() + seconds + _REFUSAL_SHOWN_SECONDS
        self._unpaused_at.pop(route.name, None)

    def close(self) -> None:
        self._traffic.close()
