"""How long a caller will wait for the server, wherever below it the calls are made."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from machine_core.records.errors import Unavailable

_allowance: ContextVar[Callable[[], float]] = ContextVar("allowance", default=lambda: math.inf)


class TimedOut(Unavailable, TimeoutError):
    """A run did not end within its caller's time-out."""


class Deadline:
    """So many seconds from now, or never."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._end = time.monotonic() + self.seconds

    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def for_all_calls(self) -> AbstractContextManager[None]:
        return _allowing(self.left)

    def for_each_call(self) -> AbstractContextManager[None]:
        """For work that goes on after the deadline, such as storing the run that missed it."""
        return _allowing(lambda: self.seconds)


def seconds_allowed() -> float:
    """For a call that starts now, on this thread."""
    return _allowance.get()()


@contextmanager
def _allowing(allowance: Callable[[], float]) -> Iterator[None]:
    token = _allowance.set(allowance)
    try:
        yield
    finally:
        _allowance.reset(token)
