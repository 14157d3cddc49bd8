"""Calls that a rate limit holds back wait in a line for each model. Only those at its front ask the store again."""

import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from machine_core.models.metered import LONGEST_HELD_WAIT
from machine_core.records.faults import Defer
from machine_workers.store.ledger.ledger import ReservationRefusal

_FRONT = 4  # Their requests share a transaction, so a line moves faster than the store commits.
_POLL_SECONDS = 0.03


class _Line:
    def __init__(self) -> None:
        self.callers: set[object] = set()
        self.limit = ""
        self.has_moved = threading.Event()
        self._front = threading.Semaphore(_FRONT)

    @contextmanager
    def at_front(self, wait: Callable[[float], None]) -> Iterator[None]:
        self.callers.add(caller := object())
        try:
            while not self._front.acquire(timeout=0.5):
                wait(0)
            try:
                yield
            finally:
                self._front.release()
        finally:
            self.callers.discard(caller)

    def stand_by(self) -> None:
        """A call that ends in this process wakes the line. Those of other processes are found by polling."""
        self.has_moved.wait(_POLL_SECONDS * min(len(self.callers), _FRONT))
        self.has_moved.clear()


class Lines:
    def __init__(self) -> None:
        self._lines = defaultdict[str, _Line](_Line)

    @property
    def waiting(self) -> dict[str, int]:
        """Say how many calls each limit holds back."""
        return dict(Counter(line.limit for line in self._lines.copy().values() for _ in range(len(line.callers))))

    def in_turn(
        self, model: str, ask: Callable[[], ReservationRefusal | None], wait: Callable[[float], None]
    ) -> ReservationRefusal | None:
        """Ask until the answer is anything but that a rate limit has no room."""
        line = self._lines[model]
        if not line.callers:
            if not (refusal := ask()) or refusal.kind != "rate_limit":
                return refusal
            line.limit = refusal.reason
        with line.at_front(wait):
            while (refusal := ask()) and refusal.kind == "rate_limit":
                line.limit = refusal.reason
                if refusal.seconds > LONGEST_HELD_WAIT:
                    raise Defer(f"{model} asked for a pause", refusal.seconds)
                if not refusal.seconds:
                    line.stand_by()
                wait(refusal.seconds * random.uniform(1, 1.2))  # Then they do not all come back at once.
        return refusal

    def call_ended(self, model: str) -> None:
        if (line := self._lines[model]).callers:
            line.has_moved.set()
