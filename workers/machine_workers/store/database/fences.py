"""Whether an attempt still speaks for its task."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select

from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import jobs, tasks

_TASKS = (
    select(*tasks.c["id", "attempt", "state", "job", "position", "strikes", "run", "worker"], *jobs.c["status", "root"])
    .join_from(tasks, jobs, jobs.c.id == tasks.c.job)
    .where(one_of(tasks.c.id, "ids"))
)


class Fence(NamedTuple):
    task: int
    attempt: int


def still_held(tx: Transaction, fences: Iterable[Fence]) -> dict[Fence, AnyRow]:
    """Look a fence up in the answer: it is there, with its task and its job's status, unless it is stale."""
    ids = [fence.task for fence in fences]
    rows = tx.all(_TASKS, ids=ids) if ids else ()
    return {Fence(row.id, row.attempt): row for row in rows if row.state == "running"}
