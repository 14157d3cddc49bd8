"""Two snapshots of a machine, run afresh on the same cases and set before the gate."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import Report
from machine_core.jobs.spec import Failure, JobFailed, StagedSpec, Stages
from machine_core.jobs.suite import FamilySpec, SuiteSpec
from machine_core.models.routing import Route, Routing
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet
from machine_core.records.limits import MAX_TRIALS_PER_CASE
from machine_core.stats.gate import Decision, gate

MinZ = Annotated[float, Field(ge=0, description="How many standard errors a difference must reach.")]
Trials = Annotated[int, Field(ge=1, le=MAX_TRIALS_PER_CASE)]


class Comparison(Record):
    """The reports are without their cases, which the decision has."""

    decision: Decision
    live: Report
    candidate: Report

    @property
    def is_complete(self) -> bool:
        return self.live.is_complete and self.candidate.is_complete


class TwoSidesSpec(StagedSpec):
    live: Manifest
    candidate: Manifest
    current: Manifest = Field(description="The machine as its author has it now. Its rubric grades both sides.")
    cases: CaseSet
    trials: Trials = 3
    min_z: MinZ = 2.0

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if not self.live.name == self.candidate.name == self.current.name:
            raise ValueError("both sides must be of one machine")
        FamilySpec(suites=list(self.sides.values()))  # checks the size of the two together
        return self

    @property
    def sides(self) -> dict[str, SuiteSpec]:
        return {
            side: SuiteSpec(machine=machine, cases=self.cases, trials=self.trials, rubric=self.current)
            for side, machine in {"candidate": self.candidate, "live": self.live}.items()
        }

    @property
    def manifests(self) -> list[Manifest]:
        return [self.current, self.live, self.candidate]

    @property
    def case_sets(self) -> list[CaseSet]:
        return [self.cases]

    def routes(self, routing: Routing) -> list[Route]:
        """The candidate's model comes first, and so is the one that --price-as stands for."""
        return [route for suite in self.sides.values() for route in suite.routes(routing)]

    def measure(self, attempt: int) -> Stages[Comparison]:
        """One wave, so that the dispatcher interleaves the sides and a provider's bad hour falls on both."""
        reports = yield self.sides
        for side, report in reports.items():
            if isinstance(report, Failure):
                raise JobFailed(f"The {side} side failed: {report.reason}")
        return Comparison(
            decision=gate(reports["live"], reports["candidate"], attempt=attempt, min_z=self.min_z),
            **{side: report.model_copy(update={"cases": []}) for side, report in reports.items()},
        )


class CompareSpec(TwoSidesSpec):
    """It makes no candidate, and counts as no attempt."""

    Result = Comparison
    kind: Literal["compare"] = "compare"

    def stages(self) -> Stages[Comparison]:
        return self.measure(attempt=1)
