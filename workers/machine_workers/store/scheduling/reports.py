"""A suite's report is made, stored and read a page of cases at a time, so its size does not bound a suite's."""

from collections.abc import Callable, Sequence
from itertools import count

from pydantic_core import to_json

from machine_core.jobs.failures import Failures
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.report import CaseResult, Report, RunSummary
from machine_core.jobs.rounds import SuiteSample
from machine_core.jobs.spec import FanOut, JobInfo
from machine_core.jobs.suite import SuiteSpec
from machine_core.jobs.tally import with_runs
from machine_core.records.faults import Interruption
from machine_core.records.inspect_sample import DEFAULT_JUDGE
from machine_workers.store.database.connection import AnyRow, Database
from machine_workers.store.database.states import Fence, still_held
from machine_workers.store.database.tables import report_pages
from machine_workers.store.runs.copies import not_reused
from machine_workers.store.scheduling import jobs, rounds
from machine_workers.store.scheduling.results import Outcomes, page_of_cases

CASES_ON_A_PAGE = 1_000
_MOST_GROUPS = 8
_MOST_EXPLAINED = 10_000  # Failed runs are grouped all at once, so beyond this only `machine explain` does that.


def so_far(
    database: Database,
    job: JobInfo,
    spec: SuiteSpec | GradeSpec,
    keep_page: Callable[[list[CaseResult]], None] | None = None,
) -> Report:
    """With `keep_page`, the report holds only its first page of cases, and each later one is handed to that."""
    with database.read() as tx:
        row = jobs.get(tx, job.id)
    outcomes = Outcomes(database, job.id, RunSummary)
    agent = spec.agent_route(job.routing) if isinstance(spec, SuiteSpec) else None  # else the runs tell
    judges = spec.judge_routes(job.routing) if isinstance(spec, SuiteSpec) else spec.routes(job.routing)
    blank = Report(
        machine=job.machine,
        version=job.version,
        harness=agent.harness if agent else "",
        model=agent.recorded_name if agent else "",
        judges=list(dict.fromkeys(judge.name for judge in judges)),
        unpriced=list({route.name: None for route in spec.routes(job.routing) if route.price is None}),
        trials=spec.fan_out.trials,
        planned=row.planned,
        criteria_cases=dict.fromkeys(spec.graded_by.criteria, 0),
    )
    report = with_runs(blank, map(outcomes.of_cases, _pages(spec.fan_out)), keep_page)
    mapped = [route for name, route in agent.mapped.items() if name != DEFAULT_JUDGE] if agent else []
    offered = {route.recorded_name for route in (agent, *mapped)} if agent and mapped else set()
    uncalled = sorted(offered - {*report.cost_by_model, *report.judges}) if report.is_complete else []
    if job.reuse:
        with database.read() as tx:
            report = report.model_copy(update={"not_reused": not_reused(tx, job)})
    errors = {"errors": outcomes.errors, "error_causes": outcomes.commonest_causes}
    sample = _sample(database, row, spec, report.mean) if isinstance(spec, SuiteSpec) else None
    report = report.model_copy(update={**errors, "uncalled": uncalled, "sample": sample})
    return with_failures(database, report, [job.id], spec.kind) if spec.kind in ("suite", "grade") else report


def with_failures(database: Database, report: Report, waves: Sequence[str], kind: str = "suite") -> Report:
    if report.unscaled or not (failed := report.graded - report.passed):
        return report
    if failed > _MOST_EXPLAINED:
        return report.model_copy(update={"failures": Failures(failed=failed, groups=[])})
    from machine_workers.store.runs.failures import RunsOf, explain

    with database.read() as tx:
        failures = explain(tx, [RunsOf(waves[0], tuple(waves), is_grading=kind == "grade")], with_passes=False)
    return report.model_copy(update={"failures": failures.largest(_MOST_GROUPS)})


def _sample(database: Database, job: AnyRow, spec: SuiteSpec, mean: float | None) -> SuiteSample | None:
    """The first rows of a file, which an earlier release took, are no sample of it."""
    fan_out = spec.fan_out
    if job.seed is None or not (fan_out.first_round or job.finished + job.errors < job.planned):
        return None
    known = {"all_cases": spec.cases.size, "all_runs": spec.planned, "withheld": job.withheld, "dropped": job.dropped}
    return SuiteSample.of(rounds.scores_of(database, job.id, fan_out), mean, spec.precision, **known)


def _pages(fan_out: FanOut) -> list[range]:
    """Give each page's cases. Stored runs of one case may stand anywhere, so they make one page."""
    if not fan_out.cases:
        return [range(fan_out.size)]
    cases = range(fan_out.cases.size)
    return [cases[first : first + CASES_ON_A_PAGE] for first in cases[::CASES_ON_A_PAGE]]


def to_store(database: Database, job: JobInfo, spec: SuiteSpec | GradeSpec, fence: Fence) -> Report:
    """Store the later pages of cases, and give the report that goes on the job."""
    numbers = count(1)

    def keep_page(cases: list[CaseResult], number: int | None = None) -> None:
        row = {"job": job.id, "number": number or next(numbers), "cases": to_json(cases).decode()}
        with database.write() as tx:
            if fence not in still_held(tx, [fence]):
                raise Interruption
            tx.upsert(report_pages, [row], "job", "number")

    report = so_far(database, job, spec, keep_page)
    if report.unscaled:  # The run that showed this may have come after any of these pages.
        for number in range(1, next(numbers)):
            with database.read() as tx:
                cases = page_of_cases(tx, job.id, number)
            keep_page([CaseResult(**case).without_scores() for case in cases], number)
    return _with_saving(report)


def _with_saving(report: Report) -> Report:
    """Suppose that the runs which were not made would have cost as much as those that were, at the listed price."""
    listed = report.agent_cost + report.discount + report.judge_cost + report.judge_discount
    saved = listed * report.runs_not_made // (sum(report.stop_reasons.values()) or 1)
    if not (report.sample and saved):
        return report
    how = "precision" if report.sample.precision else "race"
    return report.model_copy(update={"saved": report.saved | {how: saved}})
