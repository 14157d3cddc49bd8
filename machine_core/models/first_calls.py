"""One call finds out whether a model takes a job's settings, so that a refusal is not met by every trial at once."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from machine_core.records.faults import ProviderFault

SECONDS_FOR_A_REFUSAL = 2.0  # A reply may take minutes, but a refusal comes at once.
_MOST_REMEMBERED = 1000  # A loop may choose a new temperature for every call.


@dataclass
class _FirstCall:
    until: float = field(default_factory=lambda: time.monotonic() + SECONDS_FOR_A_REFUSAL)
    ended: threading.Event = field(default_factory=threading.Event)
    refusal: str | None = None


class FirstCalls:
    """These are the first calls that one process has made to one model, by their settings."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: dict[str, _FirstCall] = {}

    @contextmanager
    def in_turn(self, settings: str) -> Iterator[None]:
        """A call waits a moment for the first one with the same settings, and shares its refusal."""
        own = _FirstCall()
        with self._lock:
            if len(self._calls) > _MOST_REMEMBERED:
                self._calls.clear()
            first = self._calls.setdefault(settings, own)
            if first.refusal and first.until < time.monotonic():  # The server may have been changed since.
                first = self._calls[settings] = own
        if first is not own and first.ended.wait(max(0, first.until - time.monotonic())) and first.refusal:
            raise ProviderFault("blocked", first.refusal, code="refused_setting")
        try:
            yield
        except ProviderFault as fault:
            own.refusal = str(fault) if fault.code == "refused_setting" else None
            raise
        finally:
            own.ended.set()
