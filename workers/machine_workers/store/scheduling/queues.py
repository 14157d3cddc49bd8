"""These queries say how the queues are doing."""

from collections.abc import Collection
from typing import NamedTuple, get_args

from pydantic import Field
from sqlalchemy import bindparam, func, select

from machine_core.jobs.spec import QUEUES, Queue
from machine_core.records.base import Record
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import JobStatus
from machine_workers.store.database.tables import jobs
from machine_workers.store.scheduling import workers
from machine_workers.store.scheduling.jobs import JOB_ROWS
from machine_workers.store.scheduling.progress import in_flight_by_job

_TASKS_LEFT = (jobs.c.planned - jobs.c.finished - jobs.c.errors).label("tasks")
_WORK_LEFT = select(*jobs.c["root", "concurrency"], _TASKS_LEFT).where(
    jobs.c.status == "running", jobs.c.runner == bindparam("runner")
)
_MOVED_ON = select(*jobs.c["id", "status"]).where(
    one_of(jobs.c.id, "ids"), (jobs.c.status != "running") | (_TASKS_LEFT == 0)
)


class QueueStatus(Record):
    queue: Queue
    workers: int
    slots: int
    in_flight: int
    backlog: int
    oldest_wait: float = Field(description="Seconds since the oldest job with a backlog was submitted or resumed.")


def statuses(tx: Transaction) -> list[QueueStatus]:
    running = tx.all(JOB_ROWS.where(jobs.c.status == "running"))
    in_flight = in_flight_by_job(tx)
    serving = [worker for worker in workers.alive(tx) if not worker.draining]

    def status(queue: Queue) -> QueueStatus:
        own = [job for job in running if job.queue == queue]
        backlog = {job.id: max(0, _tasks_awake(job) - in_flight[job.id]) for job in own}
        slots = [worker.slots[queue] for worker in serving if queue in worker.slots]
        return QueueStatus(
            queue=queue,
            workers=len(slots),
            slots=sum(slots),
            in_flight=sum(in_flight[job.id] for job in own),
            backlog=sum(backlog.values()),
            oldest_wait=max((tx.now - job.resumed_at for job in own if backlog[job.id]), default=0),
        )

    return [status(queue) for queue in QUEUES]


def _tasks_awake(job: AnyRow) -> int:
    return int((job.planned - job.finished - job.errors or 1) - job.batched)


class WorkLeft(NamedTuple):
    tasks: int
    at_once: int


def work_left(tx: Transaction, runner: str) -> WorkLeft | None:
    """This gives None if the runner has no running job."""
    if not (running := tx.all(_WORK_LEFT, runner=runner)):
        return None
    return WorkLeft(sum(job.tasks for job in running), sum({job.root: job.concurrency for job in running}.values()))


def moved_on(tx: Transaction, among: Collection[str]) -> dict[str, bool]:
    """Find those jobs whose trials have all ended or that have stopped running, and say whether each has stopped."""
    return {job.id: job.status != "running" for job in tx.all(_MOVED_ON, ids=list(among))}


def job_counts(tx: Transaction) -> dict[str, int]:
    """Count the jobs that people submitted, by status."""
    counts = select(jobs.c.status, func.count().label("jobs")).where(jobs.c.parent.is_(None)).group_by(jobs.c.status)
    return dict.fromkeys(get_args(JobStatus), 0) | {row.status: row.jobs for row in tx.all(counts)}


def trial_counts(tx: Transaction) -> tuple[int, int]:
    """Count the trials that ever finished, and those that stand errored."""
    counts = select(func.sum(jobs.c.finished), func.sum(jobs.c.errors)).where(
        jobs.c.kind.in_(("suite", "run", "rollouts"))
    )
    finished, errors = tx.run(counts).one()
    return finished or 0, errors or 0
