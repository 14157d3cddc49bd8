"""Dropping old events, trajectories and finished tasks. Scores, feedback and the ledger stay."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Column, Select, exists, func, select

from machine_core.records.base import Record
from machine_workers.store.database.connection import Database, Transaction
from machine_workers.store.database.states import IN_FLIGHT
from machine_workers.store.database.tables import events, feedback, jobs, reviews, runs, steps, tasks, trajectories
from machine_workers.store.runs import blobs
from machine_workers.store.scheduling import erasing

_ROWS_AT_A_TIME = 2_000  # so that other writers get their turn


class Pruned(Record):
    events: int
    trajectories: int
    tasks: int = 0


def prune(database: Database, older_than: float, *, dry_run: bool) -> Pruned:
    with database.read() as tx:
        cutoff = tx.now - older_than
    # Nobody comes back for a served request that failed or timed out, so it goes although it is unfinished.
    in_flight = tasks.alias("in_flight")
    abandoned = select(jobs.c.id).where(
        jobs.c.kind == "run",
        jobs.c.status.in_(("done", "failed", "cancelled")),
        func.coalesce(jobs.c.ended_at, jobs.c.paused_at) < cutoff,
        ~exists().where(in_flight.c.state.in_(IN_FLIGHT), in_flight.c.job == jobs.c.id),
    )
    old = {
        "events": (events.c.id, select(events.c.id).where(events.c.at < cutoff)),
        "tasks": (tasks.c.id, _old_tasks(cutoff, abandoned)),  # first, or a resume could make a dropped run again
        "trajectories": (trajectories.c.run, _old_runs(cutoff, abandoned)),
    }
    if dry_run:
        return Pruned(**{name: _count(database, rows) for name, (_, rows) in old.items()})
    pruned = Pruned(**{name: _in_batches(database, key, rows, _drop) for name, (key, rows) in old.items()})
    _in_batches(database, runs.c.id, erasing.RUNS_WITH_TEXT, lambda tx, _, ids: erasing.erase_runs(tx, ids))
    erasing.drop_single_inputs(database, abandoned)
    return pruned


def _old_tasks(cutoff: float, abandoned: Select[Any]) -> Select[Any]:
    """A job that a resume would change keeps its tasks."""
    relatives = jobs.alias("relatives")
    unsettled = (relatives.c.status != "done") | (relatives.c.errors > 0) | (relatives.c.ended_at >= cutoff)
    settled = select(jobs.c.id).where(~exists().where(relatives.c.root == jobs.c.root, unsettled))
    is_settled = (tasks.c.state == "done") & exists(settled.where(jobs.c.id == tasks.c.job))
    return select(tasks.c.id).where(is_settled | exists(abandoned.where(jobs.c.id == tasks.c.job)))


def _old_runs(cutoff: float, abandoned: Select[Any]) -> Select[Any]:
    """An unfinished trial goes on from its run, a later stage may read an earlier one's, and feedback needs context."""
    is_open = tasks.c.state != "done", tasks.c.run.is_not(None), ~exists(abandoned.where(jobs.c.id == tasks.c.job))
    root = jobs.alias("root")
    may_go_on = (root.c.status != "done") & root.c.reason_code.is_distinct_from("failed_for_good")
    is_needed = (root.c.status == "running") | (jobs.c.parent.is_not(None) & may_go_on)
    return (
        select(trajectories.c.run)
        .join_from(trajectories, runs, runs.c.id == trajectories.c.run)
        .where(runs.c.job.is_not(None) | (runs.c.status != "running"))
        .where(runs.c.started_at < cutoff, runs.c.id.not_in(select(tasks.c.run).where(*is_open)))
        .where(~exists().where(feedback.c.run == runs.c.id), ~exists().where(reviews.c.run == runs.c.id))
        .where(~exists().where(jobs.c.id == runs.c.job, root.c.id == jobs.c.root, is_needed))
    )


def _count(database: Database, rows: Select[Any]) -> int:
    with database.read() as tx:
        return int(tx.run(select(func.count()).select_from(rows.subquery())).scalar_one())


def _in_batches(
    database: Database,
    key: Column[Any],
    rows: Select[Any],
    change: Callable[[Transaction, Column[Any], Sequence[Any]], None],
) -> int:
    """Gives how many rows were changed. Each batch is checked again under the lock, since a job may have resumed."""
    changed, rest = 0, rows
    while True:
        with database.read() as tx:
            keys = tx.run(rest.order_by(key).limit(_ROWS_AT_A_TIME)).scalars().all()
        if not keys:
            return changed
        with database.write() as tx:
            still_old = tx.run(rows.where(key.in_(keys))).scalars().all()
            change(tx, key, still_old)
        changed, rest = changed + len(still_old), rows.where(key > keys[-1])


def _drop(tx: Transaction, key: Column[Any], keys: Sequence[Any]) -> None:
    tx.run(key.table.delete().where(key.in_(keys)))
    if key.table is trajectories:
        tx.run(steps.delete().where(steps.c.run.in_(keys)))
        blobs.release_all(tx, keys)
