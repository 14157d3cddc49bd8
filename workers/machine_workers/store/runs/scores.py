"""These queries say how suites scored. Echo runs say nothing of quality, and are left out."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from pydantic_core import from_json
from sqlalchemy import ColumnElement, case, func, select

from machine_core.jobs.report import CaseFigures, Report, RunSummary
from machine_core.models.registry import placeholders
from machine_core.records.text import plural
from machine_core.stats.summary import Estimate
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import jobs, machines, runs, versions
from machine_workers.store.runs import sides

# A stored report ends with its metrics and cases, which can run to megabytes. The rest lies within this length.
_HEAD = func.substr(jobs.c.result, 1, 16_000).label("head")
_RECENT_SUITES, _MOST_SUITES = 12, 300
_ENTRY = jobs.alias("entry")  # A candidate has the id of the step that entered it.
_LIVE_GATES = (
    select(_ENTRY.c.parent)
    .join_from(versions, _ENTRY, _ENTRY.c.id == versions.c.candidate)
    .join(machines, (machines.c.project == versions.c.project) & (machines.c.name == versions.c.machine))
    .where(machines.c.live == versions.c.number)
)
_IS_CANDIDATE = jobs.c.key.startswith("candidate")


@dataclass(frozen=True)
class Measurement:
    """This suite ended with a score. So did this side of a comparison, in however many waves."""

    job: str
    at: float
    snapshot: str
    case_set: str
    cases: int
    held_out: bool
    report: Report

    @property
    def size(self) -> str:
        return plural(self.cases, "held-out case" if self.held_out else "case")


def _without_cases(head: str) -> Report:
    figures = head.partition(',"cases":[')[0]
    fields = from_json(figures + "}" if figures != head else head, allow_partial=True)
    cut_short = ("failures", "metrics", "metric_intervals", "confusion", "task_scores")
    return Report.model_validate({name: value for name, value in fields.items() if name not in cut_short})


def reports(tx: Transaction, among: Collection[str]) -> dict[str, Report]:
    """Give the report of each of those jobs that ended with one, without its metrics and its cases."""
    ended = jobs.c.id.in_(among), jobs.c.kind.in_(("suite", "run", "rollouts", "grade")), jobs.c.result.is_not(None)
    return {row.id: _without_cases(row.head) for row in tx.all(select(jobs.c.id, _HEAD).where(*ended))}


def so_far(tx: Transaction, job: str) -> tuple[Estimate, int] | None:
    """Give an unfinished suite's mean, each case weighing alike, and how many cases that is over."""
    graded = runs.c.job.in_(sides.suites(tx, job)), runs.c.score.is_not(None), runs.c.harness.not_in(placeholders())
    by_case = select(func.avg(runs.c.score).label("mean")).where(*graded).group_by(runs.c.case_id).subquery()
    moments = select(func.count(), func.avg(by_case.c.mean), func.avg(by_case.c.mean * by_case.c.mean))
    cases, mean, square = tx.run(moments).one()
    if not cases or unscaled(tx, job):
        return None
    return Estimate(mean, math.sqrt(max(0, square - mean**2) / (cases - 1)) if cases > 1 else None), cases


def unscaled(tx: Transaction, job: str) -> list[str]:
    """Name some scores that keep an unfinished suite from having a mean, if it has any."""
    without_a_score = runs.c.job == job, runs.c.status == "graded", runs.c.score.is_(None)
    row = tx.first(select(runs.c.summary).where(*without_a_score).limit(1))
    return RunSummary.model_validate_json(row.summary).unscaled if row else []


def cases_so_far(tx: Transaction, job: str) -> list[CaseFigures]:
    """Give an unfinished suite's cases, without the time that its whole report takes."""
    passes = func.avg(case((runs.c.passed, 1.0), else_=0.0))
    graded = select(runs.c.case_id, func.avg(runs.c.score), passes).where(runs.c.job == job, runs.c.score.is_not(None))
    return [CaseFigures(id, mean, float(rate)) for id, mean, rate in tx.all(graded.group_by(runs.c.case_id))]


def recent(tx: Transaction) -> dict[tuple[str, str], list[Measurement]]:
    """List by project and machine, oldest first, the suites that people asked for, and each live version's gate."""
    asked_for = jobs.c.parent.is_(None) | (jobs.c.key == jobs.c.machine)  # a family's suites go by their machines
    return _measurements(tx, _RECENT_SUITES, asked_for | (jobs.c.parent.in_(_LIVE_GATES) & _IS_CANDIDATE))


def of_machine(tx: Transaction, project: str, machine: str) -> list[Measurement]:
    """List them oldest first."""
    found = _measurements(tx, _MOST_SUITES, jobs.c.project == project, jobs.c.machine == machine)
    return found.get((project, machine), [])


def _measurements(tx: Transaction, each: int, *wanted: ColumnElement[bool]) -> dict[tuple[str, str], list[Measurement]]:
    first = runs.alias("first")
    a_run = select(func.min(first.c.number)).where(first.c.job == jobs.c.id).correlate(jobs).scalar_subquery()
    age = func.row_number().over(partition_by=jobs.c["project", "machine"], order_by=jobs.c.ended_at.desc())
    suites = (
        select(
            *jobs.c["id", "project", "machine", "ended_at", "key"],
            *runs.c["snapshot", "case_set", "held_out"],
            age.label("age"),
        )
        .join_from(jobs, runs, runs.c.number == a_run)
        .where(jobs.c.kind == "suite", jobs.c.status == "done", runs.c.harness.not_in(placeholders()), *wanted)
        .where(runs.c.case_set.is_not(None))
        .subquery()
    )
    rows = tx.all(select(suites).where(suites.c.age <= each).order_by(suites.c.ended_at))
    ended = reports(tx, [row.id for row in rows])
    found: dict[tuple[str, str], list[Measurement]] = {}
    seen = set[str]()
    for row in (row for row in rows if row.id not in seen):
        job, case_set, report = row.id, row.case_set, ended.get(row.id)
        if side := next(iter(sides.find(tx, job)), None) if " wave " in (row.key or "") else None:
            job, (case_set, report) = side.waves[0], _of_side(tx, side)
            seen.update(side.waves)
        # A suite that reused all of its runs measured nothing anew.
        if report and report.mean is not None and report.reused < report.planned:
            measured = Measurement(job, row.ended_at, row.snapshot, case_set, report.scored_cases, row.held_out, report)
            found.setdefault((row.project, row.machine), []).append(measured)
    return found


def _of_side(tx: Transaction, side: sides.Side) -> tuple[str, Report | None]:
    """Give its set of cases, and the report of all its waves once the comparison has ended."""
    if not (stored := tx.run(select(jobs.c.result).where(jobs.c.id == side.comparison)).scalar()):
        return side.cases.hash, None
    result = from_json(stored)
    # Scores compare only on the same cases, and an early stop leaves some that no other comparison has.
    case_set = side.comparison if result["decision"].get("skipped_cases") else side.cases.hash
    return case_set, Report.model_validate(result[side.name])
