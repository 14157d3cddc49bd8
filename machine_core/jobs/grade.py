"""These jobs grade stored runs: by a machine's present rubric, or by two graders to measure how well they agree."""

from collections.abc import Sequence
from operator import not_
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.manifest import Manifest
from machine_core.definition.rubric import Grader, Score
from machine_core.grading.jev import jev
from machine_core.grading.judge import judge
from machine_core.jobs.report import Report
from machine_core.jobs.spec import FanOut, JobSpec
from machine_core.models.prompt import JUDGE_OUTPUT_TOKENS
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import CorrectedSets
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_core.records.money import Nanos
from machine_core.stats.agreement import THRESHOLDS, Agreement, agreement, passes
from machine_core.stats.correction import CorrectedScore

Reference = Literal["judge", "jev", "feedback"]

_MOST_DIFFERENCES = 1000


class GradeSpec(JobSpec):
    Result = Report
    kind: Literal["grade"] = "grade"

    machine: Manifest
    runs: list[Annotated[str, Field(max_length=64)]] = Field(min_length=1, max_length=MAX_TRIALS_PER_JOB)
    reuse: bool = Field(False, description="Keep the verdicts of judges that have not changed.")
    corrected: CorrectedSets = Field(default_factory=dict, description="What to grade against in place of their cases.")

    @property
    def graded_by(self) -> Manifest:
        return self.machine

    @property
    def fan_out(self) -> FanOut:
        runs_commands = any(criterion.grader.runs_commands for criterion in self.machine.criteria.values())
        return FanOut("grading", "sandbox" if runs_commands else "model", runs=list(dict.fromkeys(self.runs)))

    def routes(self, routing: Routing) -> list[Route]:
        return self.machine.judge_routes(routing)

    def max_call_cost(self, routing: Routing) -> Nanos:
        return self._dearest_call(routing, JUDGE_OUTPUT_TOKENS)


class Opinions(Record):
    run: str
    input: str
    own: Score
    reference: Score
    own_cost: Nanos
    reference_cost: Nanos

    @property
    def differ(self) -> bool:
        return any(passes(self.own.value, bar) != passes(self.reference.value, bar) for bar in THRESHOLDS)


class AgreementReport(Record):
    criterion: str
    grader: str
    reference: Reference
    reference_model: str | None
    runs: int
    thresholds: list[Agreement]
    own_cost: Nanos | None = Field(description="A run. Its grading's cost, shared among the criteria that pay.")
    reference_cost: Nanos | None
    differing: int = Field(description="Runs on which they differ at any threshold.")
    differences: list[Opinions] = Field(description="The widest first.")
    error_causes: dict[str, int]
    suite: str | None = Field(None, description="The job whose runs these are, if one was named.")
    corrected: CorrectedScore | None = Field(None, description="Of that suite, if its random sample has labels.")


class AgreeSpec(JobSpec):
    """The runs' scorecards stay as they are."""

    Result = AgreementReport
    kind: Literal["agree"] = "agree"

    machine: Manifest
    criterion: str
    reference: Reference
    runs: list[Annotated[str, Field(max_length=64)]] = Field(min_length=1, max_length=MAX_TRIALS_PER_JOB)
    suite: str | None = Field(None, max_length=64, exclude_if=not_, description="The job whose runs these are.")

    @model_validator(mode="after")
    def _has_criterion(self) -> Self:
        if self.criterion not in self.machine.criteria:
            raise ValueError(f"{self.machine.name} has no such criterion")
        return self

    @property
    def grader(self) -> Grader | None:
        """This is None where people are the reference."""
        graders: dict[str, Grader] = {"judge": judge(), "jev": jev().noul()}
        return graders.get(self.reference)

    @property
    def fan_out(self) -> FanOut:
        return FanOut("opinion", "model", runs=list(dict.fromkeys(self.runs)))

    def routes(self, routing: Routing) -> list[Route]:
        return [self.machine.judge_route(routing, self.grader.summary)] if self.grader else []

    def max_call_cost(self, routing: Routing) -> Nanos:
        return self._dearest_call(routing, JUDGE_OUTPUT_TOKENS)

    def report(self, routing: Routing, opinions: Sequence[Opinions], error_causes: dict[str, int]) -> AgreementReport:
        differences = [one for one in opinions if one.differ]
        differences.sort(key=lambda one: -abs(one.own.value - one.reference.value))
        route = next(iter(self.routes(routing)), None)
        is_priced = opinions and not (route and route.price is None)
        return AgreementReport(
            criterion=self.criterion,
            grader=self.machine.criteria[self.criterion].grader.kind,
            reference=self.reference,
            reference_model=route.name if route else None,
            runs=len(opinions),
            thresholds=agreement([(one.own.value, one.reference.value) for one in opinions]) if opinions else [],
            own_cost=round(fmean(one.own_cost for one in opinions)) if opinions else None,
            reference_cost=round(fmean(one.reference_cost for one in opinions)) if is_priced else None,
            differing=len(differences),
            differences=differences[:_MOST_DIFFERENCES],
            error_causes=error_causes,
            suite=self.suite,
        )
