"""What one process has learned of a model from calling it: whether it is failing everyone, and its context window."""

import threading

from machine_core.models.context_window import ContextWindow
from machine_core.records.faults import ProviderFault

FAILURES_IN_AN_OUTAGE = 5


class Health:
    """A circuit breaker. It only tells: the job is what stops sending, and probes."""

    def __init__(self) -> None:
        self.window = ContextWindow()
        self.has_answered = False
        self._lock = threading.Lock()
        self._failures: set[object] = set()  # since the last answer

    def answered(self) -> None:
        with self._lock:
            self.has_answered = True
            self._failures.clear()

    def failed(self, call: object, fault: ProviderFault) -> None:
        """One request may fail for its own sake however often it is tried, unless the service says it is down."""
        if fault.kind == "busy" or (fault.kind == "unreachable" and not self.has_answered):
            return
        with self._lock:
            if not self.is_down:
                self._failures.add(call if fault.kind == "transient" else object())

    @property
    def is_down(self) -> bool:
        return len(self._failures) >= FAILURES_IN_AN_OUTAGE
