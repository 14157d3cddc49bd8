"""Calls that have no room yet wait in a line. Only those at its front ask the store again."""

import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

from machine_core.models.metered import LONGEST_HELD_WAIT
from machine_core.records.faults import Defer
from machine_workers.store.ledger.ledger import ReservationRefusal

_FRONT = 4  # Their requests share a transaction, so a line moves faster than the store commits.
_POLL_SECONDS = 0.1


class _Line:
    def __init__(self, reason: str) -> None:
        self.callers: set[object] = set()
        self.reason = reason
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
        self.has_moved.wait(_POLL_SECONDS)
        self.has_moved.clear()


class Lines:
    """These are for one kind of refusal. A line lasts for as long as a call is in it."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._lines = WeakValueDictionary[str, _Line]()
        self._listing = threading.Lock()

    @property
    def waiting(self) -> dict[str, int]:
        """Say how many calls each limit holds back."""
        with self._listing:
            return dict(Counter(line.reason for line in self._lines.values() for _ in range(len(line.callers))))

    def in_turn(
        self, name: str, ask: Callable[[], ReservationRefusal | None], wait: Callable[[float], None]
    ) -> ReservationRefusal | None:
        """Ask until the answer is anything but our kind of refusal."""
        if not (line := self._lines.get(name)):
            if not (refusal := ask()) or refusal.kind != self._kind:
                return refusal
            with self._listing:
                line = self._lines.setdefault(name, _Line(refusal.reason))
        with line.at_front(wait):
            while (refusal := ask()) and refusal.kind == self._kind:
                line.reason = refusal.reason
                if refusal.seconds > LONGEST_HELD_WAIT:
                    raise Defer(f"{name} asked for a pause", refusal.seconds)
                if not refusal.seconds:
                    line.stand_by()
                wait(refusal.seconds * random.uniform(1, 1.2))  # Then they do not all come back at once.
        return refusal

    def call_ended(self, name: str) -> None:
        if line := self._lines.get(name):
            line.has_moved.set()
