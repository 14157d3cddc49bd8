"""An Inspect task has scored its run by the time that it is graded. This puts those scores between 0 and 1."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from machine_core.definition.agent import InspectTask
from machine_core.definition.machine import Machine
from machine_core.definition.rubric import Criterion, GraderSummary, Grading, Score
from machine_core.records.faults import GraderFault
from machine_core.records.inspect_sample import InspectResult, InspectScore

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


@dataclass(frozen=True)
class Scale:
    """A criterion reads one scorer's value, or one key of it."""

    scorer: str
    key: str | None
    ends: tuple[float, float] | None  # They are the worst and the best, if those are known.


def is_of(scorer: str, name: str) -> bool:
    """A range is named for a scorer, or for a key of its score as SCORER.KEY."""
    return f"{name}.".startswith(f"{scorer}.")


def scales_of(task: InspectTask, scorers: Mapping[str, bool]) -> dict[str, Scale]:
    """Give each criterion's. They depend on no score, so no run counts or fails to count for what it got."""
    scales = {}
    for scorer, is_share in scorers.items():
        stated = {name: ends for name, ends in task.ranges.items() if is_of(scorer, name)}
        if not stated:
            scales[scorer] = Scale(scorer, None, (0, 1) if is_share else None)
        for name, ends in stated.items():
            if ends:
                scales[name] = Scale(scorer, name[len(scorer) + 1 :] or None, ends)
    return scales


@dataclass(frozen=True)
class ScorerVerdict:
    """This grader only repeats what a scorer said of one run."""

    score: InspectScore | None
    ends: tuple[float, float] | None
    fault: str | None

    @property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="inspect")

    @property
    def has_verdict(self) -> bool:
        return self.score is not None and self.score.value is not None

    @property
    def words(self) -> str:
        return f"The scorer gave {json.dumps(self.score.value)}. {self.score.explanation}".strip() if self.score else ""

    @property
    def share(self) -> float | None:
        """Give None if the value is no number, or lies outside the range."""
        if not (self.score and self.ends) or (number := _number(self.score.value)) is None:
            return None
        worst, best = self.ends
        return abs(share) if 0 <= (share := (number - worst) / (best - worst)) <= 1 else None

    def grade(self, criterion: Criterion, grading: Grading) -> Score:
        if self.share is None:
            said = self.score.explanation if self.score else ""
            raise GraderFault(self.fault or f"The scorer gave no verdict. {said}".strip())
        return Score(self.share, self.words)


def with_scorers(machine: Machine, result: InspectResult) -> Machine:
    """Add a criterion for each of the task's scores. One that its scorer left out of this sample does not apply."""
    if not (task := machine.inspect_task):
        return machine
    verdicts = {name: _verdict(scale, result) for name, scale in scales_of(task, result.scorers).items()}
    if not result.scorer_fault:
        verdicts = {name: verdict for name, verdict in verdicts.items() if verdict.score} or verdicts
    rubric = {name: Criterion(f"The task's score {name}.") for name in verdicts}
    return replace(machine, rubric={**rubric, **machine.rubric}, evaluator={**verdicts, **machine.evaluator})


def unscaled_in(machine: Machine, *, has_crashed: bool) -> dict[str, str]:
    """Give what the scorers said where that cannot be put between 0 and 1. A crash is not 0 on an unknown scale."""
    return {
        name: verdict.words
        for name, verdict in machine.evaluator.items()
        if isinstance(verdict, ScorerVerdict)
        and verdict.share is None
        and (verdict.has_verdict or (has_crashed and not verdict.ends))
    }


def _verdict(scale: Scale, result: InspectResult) -> ScorerVerdict:
    """A score that lacks the key stands whole, on no scale, so that a mistake in the key's name is seen."""
    if not ((score := result.scores.get(scale.scorer)) and scale.key):
        return ScorerVerdict(score, scale.ends, result.scorer_fault)
    if not (isinstance(score.value, dict) and scale.key in score.value):
        return ScorerVerdict(score, None, result.scorer_fault)
    return ScorerVerdict(score.model_copy(update={"value": score.value[scale.key]}), scale.ends, result.scorer_fault)


def _number(value: object) -> float | None:
    """Read it as Inspect does, except that Inspect takes whatever it cannot read for 0."""
    if isinstance(value, str) and (known := _GRADES.get(value, _WORDS.get(value.lower()))) is not None:
        return known
    with suppress(ValueError, OverflowError):
        return float(value) if isinstance(value, str | int | float) else None
    return None
