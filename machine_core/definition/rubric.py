"""A rubric's criteria say what a good run is, and a grader scores a run on one of them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from machine_core.models.prompt import Model
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError
from machine_core.records.run import Run
from machine_core.sandbox.protocol import Environments, Sandboxes


@dataclass(frozen=True)
class Criterion:
    """`applies` says whether a case is held to this criterion. By default, every case is.

    With `max_loss`, a candidate passes the gate only if its mean on this criterion is shown to fall by less than that.
    """

    description: str
    weight: float = 1
    applies: Callable[[Case], object] | None = None
    max_loss: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.description, str) or not self.description.strip():
            raise DefinitionError('A criterion needs a description, as in Criterion("At most 30 words.").')
        if not isinstance(self.weight, int | float) or not 0 < self.weight < math.inf:
            raise DefinitionError(f"A criterion's weight must be a number above 0, not {self.weight!r}.")
        if self.applies is not None and not callable(self.applies):
            raise DefinitionError("applies must be a function of the case, as in applies=lambda case: case.expected.")
        if self.max_loss is not None and not (isinstance(self.max_loss, int | float) and 0 < self.max_loss < 1):
            raise DefinitionError(
                f"A criterion's max_loss must be a number above 0 and below 1, not {self.max_loss!r}. "
                "Scores run from 0 to 1, so max_loss=0.05 allows a loss of 5 points in 100."
            )


@dataclass(frozen=True)
class Score:
    value: float
    reason: str = ""


class ShortenedScore(Score):
    """The run's middle was left out for this score, since the whole did not fit the judge's context."""


class UnreadableScore(Score):
    """A reply gets this zero if the grader found no answer in it, right or wrong."""


class UnsureScore(Score):
    """A tool's call counted as a success, though its agent had no way to say that it failed."""


class GraderSummary(Record):
    """This much can be known of a grader without importing its machine."""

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
    """A grader is given one run, and the means to examine it."""

    run: Run
    intent: str
    case: Case | None
    judge_model: Callable[[GraderSummary], Model]
    sandboxes: Sandboxes
    environments: Environments | None = None
    # A grader that is not a judge runs inside this, which is given its criterion's name.
    guard: Callable[[str, GraderSummary], AbstractContextManager[object]] = lambda criterion, grader: nullcontext()


@runtime_checkable
class Grader(Protocol):
    @property
    def summary(self) -> GraderSummary: ...

    def grade(self, criterion: Criterion, grading: Grading) -> Score: ...
