"""When work stops, this says whose fault it is, and so what becomes of the run.

| Owner | The run | Carried as |
|---|---|---|
| the agent or its model | is graded | a `StopReason` |
| a passing fault | is retried from its last step | a `ProviderFault` that `is_passing` |
| the set-up | waits, and its job pauses | a `SetupFault`, with a `ReasonCode` |
| a grader | is ungraded | a `GraderFault` |
"""

import traceback
from typing import Literal

from machine_core.records.errors import MachineError
from machine_core.records.money import Nanos
from machine_core.records.usage import Usage

StopReason = Literal[
    "finished",
    "step_limit",
    "cut_off",
    "context_full",
    "deadline",
    "filtered",
    "malformed_call",
    "turn_limit",
    "loop_failed",
    "invalid_output",
]

# A run that stops for one of these reasons was still at work, so whatever its model last wrote is only a draft.
STOPPED_AT_WORK: frozenset[StopReason] = frozenset(
    {"step_limit", "context_full", "deadline", "malformed_call", "loop_failed"}
)

# Why a job is not running. docs/reference/faults.md gives the remedy for each.
ReasonCode = Literal[
    "job_budget",
    "shared_budget",
    "no_price",
    "key",
    "quota",
    "unknown_model",
    "unmapped_model",
    "unreachable",
    "output_cap",
    "rejected",
    "refused_setting",
    "price_rose",
    "outage",
    "no_sandbox",
    "broken_tool",
    "setup",
    "awaiting_proposals",
    "requested",
    "process_ended",
    "failed",
    "failed_for_good",
]
BUDGET_CODES: tuple[ReasonCode, ...] = ("job_budget", "shared_budget", "no_price")
# A job keeps its code, its settings and its prices, so a resume would only meet these again.
NEW_JOB_CODES: tuple[ReasonCode, ...] = ("unmapped_model", "refused_setting", "price_rose", "failed_for_good")

FaultKind = Literal[
    "busy",  # rate limited: everyone should slow down
    "unavailable",  # the service says that it is down
    "transient",  # this call failed, and may not fail again
    "unreachable",  # nothing was sent
    "blocked",  # no call can succeed until a person acts
    "cap_too_large",  # the prompt fits the window, but not with this output cap
    "input_too_long",  # it does not fit the window, though the agent added nothing
    "rejected",  # this request will never succeed, though others may
    "context_full",
    "filtered",
    "malformed_call",
]

_PASSING: frozenset[FaultKind] = frozenset({"busy", "unavailable", "transient", "unreachable"})
_AGENTS_OWN: dict[FaultKind, StopReason] = {
    "context_full": "context_full",
    "filtered": "filtered",
    "malformed_call": "malformed_call",
}


class ProviderFault(Exception):
    """A model call gave no reply. `code` is for the job, should this fault pause it."""

    def __init__(
        self,
        kind: FaultKind,
        message: str,
        *,
        code: ReasonCode = "setup",
        may_be_billed: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.code: ReasonCode = "unreachable" if kind == "unreachable" else code
        self.may_be_billed = may_be_billed
        self.retry_after = retry_after
        self.status: int | None = None  # of the server's answer
        self.usage: Usage | None = None  # what the provider counted all the same
        self.reported_cost: Nanos | None = None

    @property
    def is_passing(self) -> bool:
        return self.kind in _PASSING

    @property
    def is_overflow(self) -> bool:
        return self.kind in ("context_full", "input_too_long")

    @property
    def stop_reason(self) -> StopReason | None:
        """What the run is graded with, if the fault is the agent's own."""
        return _AGENTS_OWN.get(self.kind)


class SetupFault(MachineError):
    """This worker cannot do the work until a person acts. Neither a tool nor a grader can swallow it."""

    code: ReasonCode = "setup"


class GraderFault(Exception):
    """The grader could not say. That leaves the run ungraded, and is never a score of 0."""


def blame_missing_package(error: BaseException, who: str) -> None:
    """An import inside a user's function fails only when it runs, and another worker may have the package."""
    importers = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, ModuleNotFoundError) and error.name and "<string>" not in importers:  # or a model wrote it
        raise SetupFault(f"{who} imports {error.name}, which is not installed. Install it where the workers run.")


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


class AwaitBatch(Interruption):
    """The task's calls are to go in a batch. It holds no worker until they have all ended."""


class Park(Interruption):
    """Let the job's other trials go first, since they will show whose fault this was."""
