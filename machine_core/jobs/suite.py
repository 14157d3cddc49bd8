"""A suite is cases × trials of one machine, or of each machine in a family."""

from collections.abc import Callable, Iterable, Sequence
from itertools import starmap
from pathlib import Path
from statistics import fmean
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.manifest import Manifest
from machine_core.definition.rubric import GraderSummary
from machine_core.jobs.report import CaseResult, Report, RunSummary, range_remedy
from machine_core.jobs.spec import Failure, FanOut, JobSpec, Queue, StagedSpec, Stages
from machine_core.models.options import ModelOptions, Name
from machine_core.models.prices import Price
from machine_core.models.prompt import AGENT_OUTPUT_TOKENS, JUDGE_OUTPUT_TOKENS
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.models.services import is_same_model
from machine_core.records.base import Record
from machine_core.records.case import CaseLocation, CaseSet, CorrectedSets
from machine_core.records.errors import MachineError
from machine_core.records.inspect_sample import DEFAULT_JUDGE, GRADER
from machine_core.records.limits import MAX_TRIALS_PER_CASE, MAX_TRIALS_PER_JOB
from machine_core.records.money import MAX_AMOUNT, Nanos
from machine_core.records.savings import ReusePlan
from machine_core.records.usage import Usage
from machine_core.stats import stopping
from machine_core.stats.agreement import passes
from machine_core.stats.summary import Estimate, estimate

Trials = Annotated[int, Field(ge=1, le=MAX_TRIALS_PER_CASE, description="Run each case this many times.")]
Precision = Annotated[
    float | None,
    Field(
        ge=0.001,
        lt=0.5,
        description="Stop as soon as the mean is known to within plus or minus this much, with 95% confidence.",
    ),
]

# All suites share it, so that any two on the same cases can be paired as far as both have got.
SEED = 1


class SuiteChecks(Record):
    """These are stored with a suite, so that a resumed suite is held to the same."""

    heading: ClassVar[str] = "Thresholds and reports"

    min_pass_rate: float | None = Field(
        None, ge=0, le=1, description="Exit with code 1 if the pass rate is below this."
    )
    min_mean: float | None = Field(None, ge=0, le=1, description="Exit with code 1 if the mean score is below this.")
    baseline: str | Path | None = Field(
        None,
        description="Compare with this earlier suite, given as a job id or a results file. Exit with code 1 if the "
        "new suite is worse.",
    )
    max_regressions: int | None = Field(
        None, ge=0, description="With --baseline, allow this many cases to regress. The default is 0."
    )
    junit: Path | None = Field(None, description="Write a JUnit XML report to this file.")
    out: Path | None = Field(
        None, description="Write a report (.html or .md) or every run (.csv, .jsonl, .parquet or .eval) to this file."
    )
    by: list[str] = Field([], description="Show the score for each value of this column. You can repeat this option.")

    @property
    def needs_scores(self) -> bool:
        return bool(self.by or self.baseline or self.junit) or (self.min_pass_rate, self.min_mean) != (None, None)

    def shortfalls(self, report: Report) -> list[str]:
        if report.unscaled and self.needs_scores:
            return [range_remedy(report.unscaled)]
        found = (
            _shortfall(report, "pass rate", report.pass_rate, report.pass_rate_interval, self.min_pass_rate),
            _shortfall(report, "mean", report.mean, report.sample.interval if report.sample else None, self.min_mean),
        )
        return [*filter(None, found)]


def _shortfall(
    report: Report, name: str, value: float | None, interval: tuple[float, float] | None, least: float | None
) -> str | None:
    """A suite that stopped at a precision must clear a threshold with its whole interval, or luck could pass it."""
    if value is None or least is None:
        return None
    figure = f"The {name} of {report.machine} is {value:.6g}"
    if not passes(value, least):
        return f"{figure}, below {least:g}."
    if report.runs_not_made and interval and not passes(interval[0], least):
        doubt = f"but its interval reaches down to {interval[0]:.3f}, below {least:g}"
        return f"{figure} on a sample, {doubt}. Give a smaller --precision, or leave it out."
    return None


class SuiteSpec(JobSpec):
    Result = Report
    kind: Literal["suite", "run"] = "suite"

    machine: Manifest
    cases: CaseSet
    trials: int = Field(1, ge=1, le=MAX_TRIALS_PER_CASE)
    grade: bool = Field(True, description="False only makes the runs.")
    rubric: Manifest | None = Field(None, description="Grade by another snapshot's rubric than the machine's own.")
    model: Name | None = Field(None, description="For the agent alone, over the job's options, as in a matrix.")
    map: list[Name] = Field(default_factory=list, description="Likewise, in place of the job's own `map`.")
    packages: dict[Name, Name] = Field(default_factory=dict, description="The versions of those that it imports.")
    location: CaseLocation = CaseLocation()
    checks: SuiteChecks | None = None
    corrected: CorrectedSets = Field(default_factory=dict, description="What to grade against in place of `cases`.")
    precision: Precision = None
    in_race: bool = Field(False, description="Its matrix says when it stops.")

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
    def may_share_modules(self) -> bool:
        """A served request that calls no tool and no check runs nothing on the worker that could keep state."""
        return self.kind == "run" and not self.grade and not (self.machine.tools or self.machine.counterpart)

    def agent_route(self, routing: Routing) -> Route:
        machine = self.machine
        if machine.agent and (endpoint := machine.agent.route):
            if self.model or routing.options.map:
                raise MachineError(f"{machine.name} is an endpoint that chooses its own model, so none can be tried.")
            return endpoint
        cell = routing
        if own := self.model_dump(include={"model", "map"}, exclude_defaults=True):
            cell = routing.model_copy(update={"options": routing.options.model_copy(update=own)})
        route = machine.route(cell)
        return self._with_task_judge(route, routing, cell.options) if machine.is_inspect_task else route

    def _with_task_judge(self, route: Route, routing: Routing, own: ModelOptions) -> Route:
        """Inspect lets a model judge itself. Here every cell of a matrix, and each side of a gate, has one judge."""
        named = next(iter(own.mapped_models.get(GRADER, ())), None) or self.graded_by.models.get(GRADER)
        judge = self.graded_by.judge_route(routing, GraderSummary(kind="judge", model=named))
        role = GRADER if named or own.judge_model else DEFAULT_JUDGE
        return route.model_copy(update={"mapped": route.mapped | {role: judge}})

    def speaker_routes(self, routing: Routing) -> list[Route]:
        others = self.machine.speakers[1:]
        return [self.agent_route(routing), *(routing.without_map().speaker(side.model, side.models) for side in others)]

    def judge_routes(self, routing: Routing) -> list[Route]:
        return self.graded_by.judge_routes(routing) if self.grade else []

    def routes(self, routing: Routing) -> list[Route]:
        speakers = (route for speaker in self.speaker_routes(routing) for route in speaker.with_mapped)
        return [*speakers, *self.judge_routes(routing)]

    @property
    def fan_out(self) -> FanOut:
        queue: Queue = "sandbox" if any(manifest.runs_commands for manifest in self.manifests) else "model"
        seed = SEED if self.kind == "suite" else None
        return FanOut("trial", queue, cases=self.cases, trials=self.trials, seed=seed, first_round=self._first_round)

    @property
    def _first_round(self) -> int | None:
        if self.precision:
            return stopping.first_round(self.precision)
        return stopping.FIRST_LOOK_OF_A_RACE if self.in_race else None

    @property
    def likely_most(self) -> int:
        """Say about how many runs it makes if its scores are spread as widely as can be."""
        needed = stopping.cases_needed(self.precision, [0, 1]) if self.precision else self.planned
        return needed if needed <= self.cases.size else self.planned

    def likely_cost(self, routing: Routing, like: Sequence[RunSummary]) -> Nanos | None:
        """Estimate it at today's prices, if its runs are like these. It is None without a price or a run to go by."""
        if all(route.is_free for route in self.routes(routing)):
            return 0
        costs = self.run_costs(routing, like)
        return min(round(self.planned * fmean(costs)), MAX_AMOUNT) if costs else None

    def cost_of_rest(self, routing: Routing, like: Sequence[RunSummary], plan: ReusePlan) -> Nanos | None:
        """Estimate it without the runs that it reuses, of which only some need a judge."""
        if not (whole := self.likely_cost(routing, like)):
            return whole
        judging = whole - (self.model_copy(update={"grade": False}).likely_cost(routing, like) or 0)
        return round((whole * (self.planned - plan.reused) + judging * plan.to_judge) / self.planned)

    def run_costs(self, routing: Routing, like: Sequence[RunSummary]) -> list[Nanos]:
        if not all(route.price for route in self.routes(routing)):
            return []
        own = self.speaker_routes(routing)
        speakers, judges = _prices(own), _prices(self.judge_routes(routing))
        if self.machine.is_inspect_task:  # Its scorers may call any of these.
            judges += _prices(own[0].mapped.values())
        mapped = {one.name: price for route in own for one in route.mapped.values() for price in _prices([one])}

        def spoken(model: str, usage: Usage) -> Nanos:
            """Where a summary does not say which of several models used what, the dearest stands for all."""
            return max(price.cost(usage) for price in ([mapped[model]] if model in mapped else speakers))

        def cost(run: RunSummary) -> Nanos:
            usages = {model: use.usage for model, use in run.models.items()} or {run.model: run.usage}
            judging = max((judge.cost(run.judge_usage) for judge in judges), default=0)
            return sum(starmap(spoken, usages.items())) + judging

        return [cost(run) for run in like]

    def uncapped_call(self, routing: Routing, like: Sequence[RunSummary]) -> Nanos:
        """Stored runs on the same model can show that it keeps to the cap."""
        model, cap = self.agent_route(routing).name, self.machine.max_output_tokens

        def kept_to_caps(run: RunSummary) -> bool:
            is_within = run.usage.output <= cap and run.judge_usage.output <= JUDGE_OUTPUT_TOKENS
            return is_within and is_same_model(run.model, model)

        return 0 if like and all(map(kept_to_caps, like)) else super().uncapped_call(routing, like)

    def max_call_cost(self, routing: Routing) -> Nanos:
        request_bytes = len(self.machine.model_dump_json(include={"instructions", "tools"}))
        caps = (side.max_output_tokens for side in self.machine.speakers)
        speakers = zip(self.speaker_routes(routing), caps, strict=True)
        calls = [(route, cap) for speaker, cap in speakers for route in speaker.with_mapped]
        calls += [(judge, JUDGE_OUTPUT_TOKENS) for judge in self.judge_routes(routing)]
        return max(route.worst_case(request_bytes, output_tokens) or 0 for route, output_tokens in calls)

    def first_task_cost(self, routing: Routing) -> Nanos:
        """Suppose that all of a run's steps together write as much as one reply usually may."""
        machine = self.machine
        has_agent_loop = machine.agent and not machine.agent.route
        if not (machine.tools or machine.runs_commands or machine.counterpart or has_agent_loop):
            return 0
        return self.agent_route(routing).worst_case(0, AGENT_OUTPUT_TOKENS) or 0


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
    checks: SuiteChecks | None = None

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        _check_size(sum(suite.planned for suite in self.suites))
        if any(suite.precision or suite.in_race for suite in self.suites):
            raise ValueError("suites that are reported together cannot each stop early on their own")
        return self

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


def _prices(routes: Iterable[Route]) -> list[Price]:
    return [route.price.at(route.tier) for route in routes if route.price]


def _pooled(reports: Iterable[Report], measure: Callable[[CaseResult], float | None]) -> Estimate | None:
    """Relatives often share cases, and a shared case is still one case."""
    by_case: dict[tuple[str, str], list[float]] = {}
    for case in (case for report in reports for case in report.cases if case.scores):
        if (value := measure(case)) is not None:
            by_case.setdefault((case.id, case.input), []).append(value)
    return estimate([fmean(values) for values in by_case.values()]) if by_case else None


def _across(reports: dict[str, Report], name: str) -> FamilyFigure | None:
    pooled = _pooled(reports.values(), lambda case: fmean(case.criteria[name]) if name in case.criteria else None)
    by_machine = {machine: report.criteria[name] for machine, report in reports.items() if name in report.criteria}
    return pooled and FamilyFigure(mean=pooled.mean, stderr=pooled.stderr, by_machine=by_machine)


def pooled_figures(reports: Sequence[Report]) -> dict[str, float | None]:
    """Give the mean and pass rate of a whole family, in which each machine is graded by its own rubric."""
    mean, stderr = _pooled(reports, lambda case: case.mean) or (None, None)
    pass_rate, _ = _pooled(reports, lambda case: case.passed / len(case.scores)) or (None, None)
    return {"mean": mean, "stderr": stderr, "pass_rate": pass_rate}


def _check_size(trials: int) -> None:
    if trials > MAX_TRIALS_PER_JOB:
        raise ValueError(
            f"{trials:,} trials is more than the {MAX_TRIALS_PER_JOB:,} of one job; use --limit or --trials"
        )
