"""A report gets its metrics here, on a worker, since some of them are a machine's own code."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from machine_core.agents.registry import AGENTS
from machine_core.definition.output import as_graded
from machine_core.grading.expected import label_criteria
from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.metrics import MetricFault, SuiteMetrics
from machine_core.jobs.report import Report, RunSummary
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.faults import GraderFault
from machine_core.records.inspect_sample import InspectResult
from machine_core.records.limits import MAX_RUNS_FOR_METRICS
from machine_core.records.run import Run
from machine_core.stats.classification import Pair
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import jobs, reports, results

# The suites inside any other job are steps on the way to its verdict, and nobody reads their metrics.
_REPORTED = ("suite", "grade", "matrix", "family")


def with_metrics(attempt: Attempt, spec: SuiteSpec | GradeSpec, report: Report) -> Report:
    if isinstance(spec, SuiteSpec) and spec.machine.is_inspect_task:
        return _with_task_metrics(attempt, spec, report)
    with attempt.host.database.read() as tx:
        if not report.graded or jobs.get(tx, attempt.job.root).kind not in _REPORTED:
            return report
    rubric, metrics = spec.graded_by, SuiteMetrics(with_intervals=report.is_fair)
    if report.groups:
        names = [*rubric.metrics, *(f"{criterion}/macro_f1" for criterion in label_criteria(rubric))]
        metrics.leave_out(names, "these runs are of several snapshots or models. Grade one suite's, with --job.")
        return metrics.put_in(report)
    if rubric.metrics:
        _add_own(metrics, attempt, spec, report)
    if label_criteria(rubric):
        _add_labels(metrics, attempt)
    return metrics.put_in(report)


def _graded(attempt: Attempt) -> Iterator[RunSummary]:
    for summary in results.Outcomes(attempt.host.database, attempt.job.id, RunSummary):
        attempt.meter.wait(0)
        if summary.status == "graded":
            yield summary


def _add_labels(metrics: SuiteMetrics, attempt: Attempt) -> None:
    pairs = defaultdict[str, defaultdict[str, list[Pair]]](lambda: defaultdict(list))
    case_of = {summary.id: summary.case_id or summary.id for summary in _graded(attempt)}
    for run, scorecard in reports.scorecards_in(attempt.host.database, attempt.job.id, [*case_of]):
        attempt.meter.stay_alive()
        for criterion, pair in scorecard.labels.items():
            pairs[criterion][case_of[run]].append(pair)
    for criterion, cases in pairs.items():
        attempt.meter.wait(0)
        metrics.add_labels(criterion, [*cases.values()])


def _add_own(metrics: SuiteMetrics, attempt: Attempt, spec: SuiteSpec | GradeSpec, report: Report) -> None:
    if report.graded > MAX_RUNS_FOR_METRICS:
        return metrics.leave_out(spec.graded_by.metrics, f"a metric is given at most {MAX_RUNS_FOR_METRICS:,} runs.")
    machine, cases = attempt.machine(spec.graded_by.snapshot), defaultdict[str, list[Run]](list)
    for summary in _graded(attempt):
        with attempt.host.database.read() as tx:
            run = runs.whole(tx, summary.id)
        if run is None:
            return metrics.leave_out(spec.graded_by.metrics, "some of the runs have been pruned.")
        run.scores, run.hides_time = summary.scores, not run.is_timed
        cases[summary.case_id or summary.id].append(as_graded(run, machine.output_schema))
    for name, metric in machine.metrics.items():
        attempt.meter.wait(0)
        metrics.add_own(name, metric, [*cases.values()], _time_limit(attempt))
    return None


def _time_limit(attempt: Attempt) -> Callable[[], None]:
    seconds = attempt.host.settings.grader_timeout
    deadline = time.monotonic() + seconds

    def check_in() -> None:
        attempt.meter.wait(0)
        if time.monotonic() > deadline:
            raise MetricFault(
                f"its resamples took over {seconds:g} s. Make it quicker, or raise MACHINE_GRADER_TIMEOUT."
            )

    return check_in


def _with_task_metrics(attempt: Attempt, spec: SuiteSpec, report: Report) -> Report:
    from machine_core.agents.inspect_task.agent import InspectAgent

    agent = AGENTS["inspect"]
    assert isinstance(agent, InspectAgent)
    machine, route = attempt.machine(spec.machine.snapshot), spec.agent_route(attempt.job.routing)
    try:
        scores = agent.metrics(machine, route, _inspect_results(attempt), partial(attempt.meter.wait, 0))
    except GraderFault as fault:
        return report.model_copy(update={"metrics_fault": str(fault)})
    metrics = {name: value for score in scores for name, value in score.by_name.items()}
    return report.model_copy(update={"task_scores": scores, "metrics": metrics})


def _inspect_results(attempt: Attempt) -> Iterator[InspectResult]:
    """They come trial by trial, since a reducer may take a sample's first epoch."""
    database = attempt.host.database
    for summary in results.Outcomes(database, attempt.job.id, RunSummary):
        attempt.meter.stay_alive()
        with database.read() as tx:
            run = runs.whole(tx, summary.id)
        if run and run.stop_reason and run.inspect:
            yield run.inspect
