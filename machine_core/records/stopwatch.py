"""Time since the start of an attempt."""

import time

from machine_core.records.run import Run


class Stopwatch:
    def __init__(self, elapsed: float = 0.0) -> None:
        self._zero = time.monotonic() - elapsed

    @classmethod
    def continuing(cls, run: Run) -> "Stopwatch":
        """Time stands still while a run is paused."""
        ends = [request.ended for side in run.sides for request in side.requests]
        ends += [result.ended for side in run.sides for result in side.tool_results]
        return cls(max(ends, default=0.0))

    def __call__(self) -> float:
        return round(time.monotonic() - self._zero, 6)
