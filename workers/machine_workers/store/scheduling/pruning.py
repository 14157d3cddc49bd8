"""Dropping old events, trajectories and finished tasks. Scores, feedback and the ledger stay."""

from typing import Any

from sqlalchemy import Column, Select, exists, func, select

from machine_core.records.base import Record
from machine_workers.store.database.connection import Database
from machine_workers.store.database.tables import events, feedback, jobs, reviews, runs, tasks, trajectories
from machine_workers.store.runs import blobs

_ROWS_AT_A_TIME = 2_000  # so that other writers get their turn


class Pruned(Record):
    events: int
    trajectories: int
    tasks: int = 0


def prune(database: Database, older_than: float, *, dry_run: bool) -> Pruned:
    with database.read() as tx:
        cutoff = tx.now - older_than
    # A job that can still be resumed or is grading them needs its runs, and a person's feedback needs its context.
    needed = select(tasks.c.run).where(tasks.c.state != "done", tasks.c.run.is_not(None))
    old_runs = (
        select(trajectories.c.run)
        .join_from(trajectories, runs, runs.c.id == trajectories.c.run)
        .where(runs.c.started_at < cutoff, runs.c.id.not_in(needed), ~exists().where(feedback.c.run == runs.c.id))
        .where(~exists().where(reviews.c.run == runs.c.id))
        .where(~exists().where(jobs.c.id == runs.c.job, jobs.c.status == "running"))
    )
    old_events = select(events.c.id).where(events.c.at < cutoff)
    # Only of a job that a resume would leave as it is.
    relatives = jobs.alias("relatives")
    unsettled = (relatives.c.status != "done") | (relatives.c.errors > 0) | (relatives.c.ended_at >= cutoff)
    settled = select(jobs.c.id).where(~exists().where(relatives.c.root == jobs.c.root, unsettled))
    old_tasks = select(tasks.c.id).where(tasks.c.state == "done", exists(settled.where(jobs.c.id == tasks.c.job)))
    return Pruned(
        events=_drop(database, events.c.id, old_events, dry_run),
        trajectories=_drop(database, trajectories.c.run, old_runs, dry_run),
        tasks=_drop(database, tasks.c.id, old_tasks, dry_run),
    )


def _drop(database: Database, key: Column[Any], old: Select[Any], dry_run: bool) -> int:
    if dry_run:
        with database.read() as tx:
            return int(tx.run(select(func.count()).select_from(old.subquery())).scalar_one())
    dropped, rest = 0, old
    while True:
        with database.read() as tx:
            keys = list(tx.run(rest.order_by(key).limit(_ROWS_AT_A_TIME)).scalars())
        if not keys:
            return dropped
        with database.write() as tx:
            dropped += tx.run(key.table.delete().where(key.in_(keys))).rowcount
            if key.table is trajectories:
                blobs.release_all(tx, keys)
        rest = old.where(key > keys[-1])
