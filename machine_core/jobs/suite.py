"""Suites: cases × trials of one machine, or of each machine in a family."""

from statistics import fmean
from typing import Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.case_set import CaseSet
from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import Report
from machine_core.jobs.spec import Failure, JobSpec, StagedSpec, Stages
from machine_core.limits import MAX_TRIALS_PER_CASE, MAX_TRIALS_PER_JOB
from machine_core.providers.routing import Route, Routing
from machine_core.record import Record
from machine_core.stats.summary import estimate


class SuiteSpec(JobSpec):
    Result = Report
    kind: Literal["suite"] = "suite"

    machine: Manifest
    cases: CaseSet
    trials: int = Field(1, ge=1, le=MAX_TRIALS_PER_CASE)
    grade: bool = Field(True, description="False only makes the runs.")
    rubric: Manifest | None = Field(None, description="Grade by another snapshot's rubric than the machine's own.")

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        _check_size(self.planned)
        return self

    @property
    def planned(self) -> int:
        return self.cases.size * self.trials

    @property
    def graded_by(self) -> Manifest:
        return self.rubric or self.machine

    @property
    def manifests(self) -> list[Manifest]:
        return [self.machine, *([self.rubric] if self.rubric else [])]

    @property
    def case_sets(self) -> list[CaseSet]:
        return [self.cases]

    def judge_routes(self, routing: Routing) -> list[Route]:
        """A judge that defaults to "the agent's model" follows the rubric's snapshot, so two sides share one judge."""
        return self.graded_by.judge_routes(routing, routing.agent(self.graded_by.model)) if self.grade else []

    def routes(self, routing: Routing) -> list[Route]:
        return [routing.agent(self.machine.model), *self.judge_routes(routing)]


class FamilyFigure(Record):
    mean: float
    stderr: float | None
    by_machine: dict[str, float]


class FamilyReport(Record):
    reports: dict[str, Report]
    failures: dict[str, str] = Field(default_factory=dict)
    inherited: dict[str, FamilyFigure] = Field(description="Each criterion that the family's first machine has.")


class FamilySpec(StagedSpec):
    Result = FamilyReport
    kind: Literal["family"] = "family"

    suites: list[SuiteSpec] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        _check_size(sum(suite.planned for suite in self.suites))
        return self

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for suite in self.suites for manifest in suite.manifests]

    @property
    def case_sets(self) -> list[CaseSet]:
        return [suite.cases for suite in self.suites]

    def routes(self, routing: Routing) -> list[Route]:
        return [route for suite in self.suites for route in suite.routes(routing)]

    def stages(self) -> Stages[FamilyReport]:
        results = yield {suite.machine.name: suite for suite in self.suites}
        reports = {name: result for name, result in results.items() if isinstance(result, Report)}
        inherited = {name: _across(reports, name) for name in self.suites[0].machine.criteria}
        return FamilyReport(
            reports=reports,
            failures={name: result.reason for name, result in results.items() if isinstance(result, Failure)},
            inherited={name: figure for name, figure in inherited.items() if figure},
        )


def _across(reports: dict[str, Report], criterion: str) -> FamilyFigure | None:
    """Relatives often share cases, and a shared case is still one case."""
    by_case: dict[tuple[str, str], list[float]] = {}
    for case in (case for report in reports.values() for case in report.cases if criterion in case.criteria):
        by_case.setdefault((case.id, case.input), []).append(fmean(case.criteria[criterion]))
    if not by_case:
        return None
    mean, stderr = estimate([fmean(means) for means in by_case.values()])
    by_machine = {name: report.criteria[criterion] for name, report in reports.items() if criterion in report.criteria}
    return FamilyFigure(mean=mean, stderr=stderr, by_machine=by_machine)


def _check_size(trials: int) -> None:
    if trials > MAX_TRIALS_PER_JOB:
        raise ValueError(
            f"{trials:,} trials is more than the {MAX_TRIALS_PER_JOB:,} of one job; use --limit or --trials"
        )
