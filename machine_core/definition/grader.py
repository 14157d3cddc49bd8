"""What every grader is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from machine_core.definition.rubric import Criterion
from machine_core.models.prompt import Model
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.run import Run
from machine_core.sandbox.protocol import Environments, Sandboxes


@dataclass(frozen=True)
class Score:
    value: float
    reason: str = ""


class ShortenedScore(Score):
    """Given on a run whose middle was left out, since the whole did not fit the judge's context."""


class UnreadableScore(Score):
    """The zero of a reply in which the grader found no answer, right or wrong."""


class GraderSummary(Record):
    """What can be known of a grader without importing its machine."""

    kind: str
    name: str = ""
    model: str | None = None
    effort: str | None = None
    runs_commands: bool = False
    expects: str | None = None  # what it reads each case's `expected` as

    @property
    def is_paid(self) -> bool:
        return self.kind in ("judge", "jev")


@dataclass(frozen=True)
class Grading:
    """One run under examination, and the means to examine it."""

    run: Run
    intent: str
    case: Case | None
    judge_model: Callable[[GraderSummary], Model]
    sandboxes: Sandboxes
    environments: Environments | None = None


@runtime_checkable
class Grader(Protocol):
    @property
    def summary(self) -> GraderSummary: ...

    def grade(self, criterion: Criterion, grading: Grading) -> Score: ...
