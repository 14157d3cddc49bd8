"""An interruption puts work down unfinished, to be taken up later from where it stands."""

from machine_core.records.faults import ReasonCode


class Interruption(BaseException):
    """This is no failure. It is no `Exception` either, so a tool or grader that catches its errors lets it pass."""


class PauseJob(Interruption):
    """No task of this job can get further until a person acts: a bad key, a spent quota, a wrong address."""

    def __init__(self, reason: str, code: ReasonCode = "setup") -> None:
        super().__init__(reason)
        self.code = code


class OutOfBudget(PauseJob):
    """The next call does not fit a limit, even with nothing else in flight. Other tasks' calls still may."""


class Defer(Interruption):
    """The provider asked for a wait too long to hold a worker's slot for."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Outage(Defer):
    """A model is failing everyone. The job probes it with one call at a time, and pauses after `patience` seconds."""

    def __init__(self, reason: str, model: str, seconds: float, patience: float, *, was_probe: bool) -> None:
        super().__init__(reason, seconds)
        self.model = model
        self.patience = patience
        self.was_probe = was_probe


class Park(Interruption):
    """Let the job's other trials go first, since they will show whose fault this was."""
