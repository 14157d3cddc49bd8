"""Reasons to put work down unfinished, to be taken up later from where it stands."""


class Interruption(BaseException):
    """Not a failure, and not an `Exception`, so that a tool or grader which catches its own errors lets it pass."""


class PauseJob(Interruption):
    """No task of this job can get further until a person acts: a bad key, a spent quota, a wrong address."""


class OutOfBudget(Interruption):
    """The next call does not fit a limit, even with nothing else in flight."""


class Defer(Interruption):
    """The provider asked for a wait too long to hold a worker's slot for."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds
