"""Writing what a suite found of a revision into the archive."""

from typing import Any

from machine_core.improve.evolve.revision import Measure, Revision, RevisionProblem
from machine_core.improve.evolve.steps import ScoreSpec
from machine_core.jobs.report import Report
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.database.connection import Transaction
from machine_workers.store.improve import archive
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import jobs, results


def score(attempt: Attempt, spec: ScoreSpec) -> Revision:
    job, database = attempt.job, attempt.host.database
    found: dict[str, Any] = {"problem": None}
    with database.read() as tx:
        suite = jobs.sibling(tx, job.id, spec.suite)
        report = results.stored_result(tx, suite.id)
        if spec.suite == "smoke":
            faults = (reply.loop_fault for run in runs.of_job(tx, suite.id) for reply in run.replies)
            cause = next(filter(None, faults), "It ran out of time.")
            found["problem"] = RevisionProblem(
                kind="smoke", text=f"It failed on one case, and was run on no other. {cause}"
            )
        elif isinstance(report, Report) and report.is_complete:
            measure = _measure(tx, suite.id, report)
            effect = _effect(tx, archive.get(tx, job.project, job.machine, spec.revision), measure)
            found |= {"measure": measure, "effect": effect, "scores": {case.id: case.scores for case in report.cases}}
        else:
            cause = next(iter(report.error_causes), "") if isinstance(report, Report) else suite.reason
            found["problem"] = RevisionProblem(
                kind="unscored", text=f"Some of its trials ended without a score. {cause}"
            )
    with database.write() as tx:
        return archive.amend(tx, archive.get(tx, job.project, job.machine, spec.revision), suite=suite.id, **found)


def _measure(tx: Transaction, suite: str, report: Report) -> Measure:
    turns = sum(reply.request is not None for run in runs.of_job(tx, suite) for reply in run.replies)
    return Measure(
        score=report.mean or 0,
        stderr=report.stderr,
        runs=report.graded,
        tokens=report.usage.total / report.graded,
        cost=round(report.agent_cost / report.graded),
        turns=turns / report.graded,
        timeouts=report.stop_reasons.get("deadline", 0),
        crashes=report.stop_reasons.get("loop_failed", 0),
    )


def _effect(tx: Transaction, revision: Revision, measure: Measure) -> float | None:
    parent = archive.get(tx, revision.project, revision.machine, revision.parent) if revision.parent else None
    if parent and parent.measure and parent.conditions == revision.conditions:
        return measure.score - parent.measure.score
    return None
