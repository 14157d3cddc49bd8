"""These queries choose a machine's stored runs: to grade again, to measure graders' agreement, or to learn from."""

from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import PurePosixPath

from pydantic import Field
from sqlalchemy import ColumnElement, exists, func, select, true

from machine_core.definition.side_files import INSTRUCTIONS_FILE, MODEL_FILE
from machine_core.definition.snapshot import differing_paths, is_loop_file
from machine_core.jobs.report import RunSummary
from machine_core.models.registry import placeholders
from machine_core.records.base import Record
from machine_core.records.errors import NotFound
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import feedback, jobs, reviews, runs
from machine_workers.store.runs import sides
from machine_workers.store.runs.copies import COUNTED, IS_COUNTED, IS_WHOLE
from machine_workers.store.runs.marks import IS_LAST_MARK
from machine_workers.store.versions import snapshots


class ChosenRuns(Record):
    runs: list[str] = Field(description="Newest first.")
    left_out: int = Field(description="Runs that would have been chosen, had they not been pruned or out of date.")


def to_grade(
    tx: Transaction, project: str, machine: str, snapshot: str, limit: int, *, every: bool, job: str | None = None
) -> ChosenRuns:
    """List finished runs that this snapshot's rubric has not graded, and that no job is about to. Of a `job`, all."""
    wanted = _gradable(project, machine, job)
    if not (job or every):
        wanted.append(~graded_by(tx, project, machine, snapshot))
    return _choose(tx, wanted, IS_WHOLE, limit)


def suites_with_runs(tx: Transaction, project: str, machine: str, job: str | None) -> list[tuple[str, str]]:
    """List the case sets of those runs that could be graded again, each with the newest suite that ran it."""
    of_suite = jobs.c.id == runs.c.job, jobs.c.kind != "run"  # A single run is given its expected answer directly.
    query = select(runs.c.case_set, runs.c.job).where(*_gradable(project, machine, job), exists().where(*of_suite))
    rows = tx.all(query.group_by(runs.c.case_set, runs.c.job).order_by(func.max(runs.c.number)))
    return list({row.case_set: row.job for row in rows if row.case_set}.items())


def at_positions(
    tx: Transaction, project: str, machine: str, job: str | None, case_set: str, positions: Collection[int]
) -> list[str]:
    """List the runs of these cases that could be graded again."""
    wanted = *_gradable(project, machine, job), IS_WHOLE, runs.c.case_set == case_set
    rows = tx.all(select(*runs.c["id", "case_position"]).where(*wanted)) if positions else ()
    return [row.id for row in rows if row.case_position in positions]


def _gradable(project: str, machine: str, job: str | None) -> list[ColumnElement[bool]]:
    in_hand = exists().where(jobs.c.id == runs.c.job, jobs.c.status == "running")
    is_finished = runs.c.status.in_(("graded", "ungraded"))
    return [*_of(project, machine), is_finished, ~in_hand, runs.c.job == job if job else IS_COUNTED]


def to_agree_on(
    tx: Transaction,
    project: str,
    machine: str,
    snapshot: str,
    limit: int,
    *,
    marked: bool,
    criterion: str | None = None,
    job: str | None = None,
) -> ChosenRuns:
    """List a job's graded runs, or else the real ones that this snapshot's rubric has graded.

    One is `marked` if it is reviewed on `criterion`.
    """
    wanted = [runs.c.status == "graded", IS_WHOLE]
    if job:
        wanted.append(runs.c.job.in_(sides.suites(tx, job)))
    else:
        wanted += [*_of(project, machine), runs.c.harness.not_in(placeholders()), IS_COUNTED]
    if marked:
        reviewed = select(reviews.c.run).where(reviews.c.criterion == criterion)
        wanted.append(COUNTED.in_(select(feedback.c.run).union(reviewed)))
    usable = true() if job else graded_by(tx, project, machine, snapshot)
    summaries = tx.run(select(runs.c.summary).where(*wanted, usable).order_by(runs.c.number.desc())).scalars()
    chosen = islice(_with_a_verdict(map(RunSummary.model_validate_json, summaries), criterion), limit)
    return ChosenRuns(runs=list(chosen), left_out=_count(tx, [*wanted, ~usable]))


def _with_a_verdict(graded: Iterable[RunSummary], criterion: str | None) -> Iterable[str]:
    """No grader was asked about a run that gave no answer, nor about a criterion that does not apply to it."""
    return (run.id for run in graded if not run.is_forfeit and (criterion is None or criterion in run.scores))


def faulted_by_people(tx: Transaction, project: str, machine: str, limit: int) -> list[str]:
    """List runs whose last mark is bad or a correction, newest first. None is of a held-out case."""
    query = (
        select(runs.c.id)
        .join_from(feedback, runs, runs.c.id == feedback.c.run)
        .where(*_of(project, machine), IS_LAST_MARK, feedback.c.mark != "good")
        .where(runs.c.held_out.is_(False), runs.c.harness.not_in(placeholders()))
    )
    return list(tx.run(query.order_by(feedback.c.id.desc()).limit(limit)).scalars())


def _of(project: str, machine: str) -> list[ColumnElement[bool]]:
    return [runs.c.project == project, runs.c.machine == machine]


def _choose(tx: Transaction, wanted: list[ColumnElement[bool]], usable: ColumnElement[bool], limit: int) -> ChosenRuns:
    chosen = tx.run(select(runs.c.id).where(*wanted, usable).order_by(runs.c.number.desc()).limit(limit)).scalars()
    return ChosenRuns(runs=list(chosen), left_out=_count(tx, [*wanted, ~usable]))


def _count(tx: Transaction, wanted: list[ColumnElement[bool]]) -> int:
    return int(tx.run(select(func.count()).select_from(runs).where(*wanted)).scalar_one())


def graded_by(tx: Transaction, project: str, machine: str, snapshot: str) -> ColumnElement[bool]:
    """New instructions, a new model or a new loop make a new snapshot, but no new rubric."""
    current = snapshots.get_snapshot(tx, snapshot)

    def has_same_rubric(other: str) -> bool:
        try:
            changed = differing_paths(current, snapshots.get_snapshot(tx, other))
        except NotFound:  # graded elsewhere
            return False
        names = (PurePosixPath(path).name for path in changed)
        return all(name in (INSTRUCTIONS_FILE, MODEL_FILE) or is_loop_file(name) for name in names)

    used = tx.all(select(runs.c.rubric).where(*_of(project, machine), runs.c.rubric.is_not(None)).distinct())
    return (runs.c.status == "graded") & runs.c.rubric.in_([row.rubric for row in used if has_same_rubric(row.rubric)])
