"""These are the states of jobs and tasks. A fence says whether an attempt still speaks for its task."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, case, select

from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import jobs, tasks

JobStatus = Literal["running", "paused", "done", "failed", "cancelled"]
ENDED = ("done", "failed")

# pending → queued → running → done or errored. A task whose worker died waits as a suspect instead of as pending.
# One that failed as an outage's probe goes to the back of the line, and one that is parked waits even for those.
# One that is batched is out of the line until a provider's batch has answered it.
WAITING = ("pending", "suspect", "probed", "parked", "batched")
IN_FLIGHT = ("queued", "running")
OPEN = (*WAITING, *IN_FLIGHT)
TASK_STATES = (*OPEN, "done", "errored")

OWN_TASK = -1  # the position of the task that concludes a job, or takes it to its next stage

BACK_IN_LINE = {"state": case((tasks.c.strikes > 0, "suspect"), else_="pending"), "worker": None, "sent_at": None}

_TASKS = (
    select(*tasks.c["id", "attempt", "state", "job", "position", "strikes", "run", "worker", "spent"])
    .add_columns(*jobs.c["status", "root"])
    .join_from(tasks, jobs, jobs.c.id == tasks.c.job)
    .where(one_of(tasks.c.id, "ids"))
)


def tasks_of(job: str) -> ColumnElement[bool]:
    """Naming every state lets the query use the one index that tasks have."""
    return tasks.c.state.in_(TASK_STATES) & (tasks.c.job == job)


class Fence(NamedTuple):
    task: int
    attempt: int


def still_held(tx: Transaction, fences: Iterable[Fence]) -> dict[Fence, AnyRow]:
    """Look a fence up in the answer: it is there, with its task and its job's status, unless it is stale."""
    ids = [fence.task for fence in fences]
    rows = tx.all(_TASKS, ids=ids) if ids else ()
    return {Fence(row.id, row.attempt): row for row in rows if row.state == "running"}
