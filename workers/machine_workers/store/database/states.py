"""The states of jobs and tasks."""

from typing import Literal

from sqlalchemy import ColumnElement, case

from machine_workers.store.database.tables import tasks

JobStatus = Literal["running", "paused", "done", "failed", "cancelled"]
ENDED = ("done", "failed")

# pending → queued → running → done or errored. A task whose worker died waits as a suspect instead of as pending.
# One that failed as an outage's probe goes to the back of the line, and one that is parked waits even for those.
WAITING = ("pending", "suspect", "probed", "parked")
IN_FLIGHT = ("queued", "running")
OPEN = (*WAITING, *IN_FLIGHT)
TASK_STATES = (*OPEN, "done", "errored")

OWN_TASK = -1  # the position of the task that concludes a job, or takes it to its next stage

BACK_IN_LINE = {"state": case((tasks.c.strikes > 0, "suspect"), else_="pending"), "worker": None, "sent_at": None}


def tasks_of(job: str) -> ColumnElement[bool]:
    """Naming every state lets the query use the one index that tasks have."""
    return tasks.c.state.in_(TASK_STATES) & (tasks.c.job == job)
