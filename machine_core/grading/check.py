"""Graders that are plain functions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import SupportsFloat

from machine_core.definition.awaiting import awaited
from machine_core.definition.grader import GraderSummary, Grading, Score
from machine_core.definition.rubric import Criterion
from machine_core.records.errors import DefinitionError
from machine_core.records.faults import GraderFault
from machine_core.records.run import Run

CheckFunction = Callable[[Run], bool | float | Score | Awaitable[bool | float | Score]]


@dataclass(frozen=True)
class Check:
    name: str
    function: CheckFunction

    @property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="check", name=self.name)

    def grade(self, criterion: Criterion, grading: Grading) -> Score:
        result = awaited(self.function(grading.run))
        score = result if isinstance(result, Score) else Score(result)
        if not isinstance(score.value, SupportsFloat) or not 0 <= float(score.value) <= 1:
            raise GraderFault(
                f"Check {self.name} returned {score.value!r:.80}. Return a bool, a number from 0 to 1, or a Score."
            )
        value = float(score.value)
        reason = score.reason or ("" if value == 1 else f"Check {self.name} gave {value:g}.")
        return replace(score, value=value, reason=str(reason))


def check(name: str, function: CheckFunction) -> Check:
    """Grade with a function of the run that returns a bool, a number from 0 to 1, or a `Score`."""
    if not isinstance(name, str) or not callable(function):
        raise DefinitionError('A check takes a name and a function, as in check("short", lambda run: ...).')
    return Check(name, function)
