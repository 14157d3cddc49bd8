"""This knows which workers are alive, and which of them may run a job."""

import json
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import psutil
from pydantic import Field
from sqlalchemy import Text, bindparam, cast, func, select

from machine_core.jobs.spec import QUEUES
from machine_core.records.base import Record
from machine_core.records.faults import PauseJob
from machine_core.records.limits import MAX_CONCURRENCY
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.processes import known_dead, this_host
from machine_workers.store.database.states import Fence
from machine_workers.store.database.tables import jobs, tasks, workers

_ALIVE = select(workers).where((workers.c.lease_until > bindparam("now")) | workers.c.embedded).order_by(workers.c.name)
# As one text: SQLite's driver lets go of the interpreter at every row, and must then queue behind hundreds of threads.
_MAY_GO_ON = (
    select(func.aggregate_strings(cast(tasks.c.id, Text) + ":" + cast(tasks.c.attempt, Text), " "))
    .join_from(tasks, jobs, jobs.c.id == tasks.c.job)
    .where(tasks.c.state == "running", tasks.c.worker == bindparam("worker"), jobs.c.status == "running")
)


_MAY_DIFFER_BY_WORKER = ("key", "no_sandbox", "setup")


class About(Record):
    release: str = ""
    tags: list[str] = Field(default_factory=list)
    providers: list[str] = Field(default_factory=list, description="Those that it has a key for.")
    waiting: dict[str, int] = Field(default_factory=dict, description="How many calls each rate limit holds back.")
    runner: str | None = Field(None, description="The embedded runner whose process it is.")


class WorkerInfo(About):
    id: str
    name: str
    host: str = Field(default_factory=this_host)
    pid: int = Field(default_factory=os.getpid)
    embedded: bool = False
    slots: dict[str, int]
    draining: bool = False
    started_at: float = Field(default_factory=time.time)
    running: int = 0

    @classmethod
    def of_runner(cls, runner: str) -> Self:
        return cls(id=runner, name="embedded", embedded=True, slots=dict.fromkeys(QUEUES, MAX_CONCURRENCY))

    def serves(self, runner: str | None) -> bool:
        """Say whether it takes the tasks of that embedded runner's jobs, or for None those of the shared queues."""
        return not self.draining and (runner in (self.id, self.runner) if runner else not self.embedded)


def renew(tx: Transaction, worker: WorkerInfo, seconds: float) -> None:
    """A worker's lease covers every task that it holds, so one write renews them all."""
    encoded = {"slots": json.dumps(worker.slots), "about": worker.model_dump_json(include=set(About.model_fields))}
    row = {**worker.model_dump(exclude={"running", *About.model_fields}), **encoded, "lease_until": tx.now + seconds}
    tx.upsert(workers, [row], "id")


def leave(tx: Transaction, worker: str) -> None:
    tx.run(workers.delete().where(workers.c.id == worker))


def may_go_on(tx: Transaction, worker: str) -> set[Fence]:
    """Find the worker's attempts that still hold their task, in a job that is still running."""
    held = tx.run(_MAY_GO_ON, worker=worker).scalar() or ""
    return {Fence(*map(int, fence.split(":"))) for fence in held.split()}


def alive(tx: Transaction) -> list[WorkerInfo]:
    rows = tx.all(_ALIVE, now=tx.now)
    return [
        WorkerInfo(**{**row._mapping, "slots": json.loads(row.slots)}, **json.loads(row.about or "{}"))
        for row in rows
        if (not known_dead(row) if row.lease_until > tx.now else _runs_here(row))
    ]


def with_their_load(tx: Transaction) -> list[WorkerInfo]:
    """An embedded runner stands for its processes."""
    living = alive(tx)
    shown_as = {worker.id: worker.runner or worker.id for worker in living}
    load = Counter(map(shown_as.get, tx.run(select(tasks.c.worker).where(tasks.c.state == "running")).scalars()))
    return [worker.model_copy(update={"running": load[worker.id]}) for worker in living if not worker.runner]


def slots_for(runner: str | None, among: list[WorkerInfo]) -> Counter[str]:
    """Count by queue an embedded runner's own slots, or for None those of all the shared workers."""
    return sum((Counter(worker.slots) for worker in among if worker.serves(runner)), Counter())


def _runs_here(worker: AnyRow) -> bool:
    """An embedded worker that we can see at work needs no lease. One call of a tool may have kept it from renewing."""
    with suppress(psutil.Error):
        process = psutil.Process(worker.pid)
        is_it = worker.host == this_host() and process.create_time() < worker.started_at + 1
        return is_it and process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    return False


def fit_workers(job: AnyRow, alive: Sequence[WorkerInfo]) -> list[WorkerInfo] | None:
    """This gives None if any worker of its queue will do. An embedded job runs where it is, whatever its tags."""
    tags, unfit = _tags(job), _unfit(job)
    if job.runner or not (tags or unfit):
        return None
    return [worker for worker in _serving(job, alive) if tags <= set(worker.tags) and worker.id not in unfit]


def why_none_fits(job: AnyRow, alive: Sequence[WorkerInfo]) -> str | None:
    if fit_workers(job, alive) != []:
        return None
    unfit = _unfit(job)
    if lacking := [worker for worker in _serving(job, alive) if worker.id in unfit]:
        return f"no worker can run it. On {lacking[0].name}: {unfit[lacking[0].id].removesuffix('.')}"
    options = " ".join(f"--tag {tag}" for tag in sorted(_tags(job)))
    return f"no worker of the {job.queue} queue has its tags; start one with `machine worker {options}`"


def pass_on(tx: Transaction, task: AnyRow, fault: PauseJob) -> bool:
    """Keep the job from the worker that met this fault, if another is left to try. Else the job must pause."""
    if fault.code not in _MAY_DIFFER_BY_WORKER:
        return False
    job = tx.run(select(*jobs.c["runner", "queue", "tags", "unfit"]).where(jobs.c.id == task.job)).one()
    if job.runner:  # Its workers are all alike.
        return False
    if task.worker in (unfit := _unfit(job)):
        return True
    living = alive(tx)
    fit = fit_workers(job, living)
    if not any(worker.id != task.worker for worker in (_serving(job, living) if fit is None else fit)):
        return False
    tx.update(jobs, [{"id": task.job, "unfit": json.dumps({**unfit, task.worker: excerpt(str(fault), 300)})}])
    return True


def _serving(job: AnyRow, alive: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    return [worker for worker in alive if worker.serves(job.runner) and job.queue in worker.slots]


def _tags(job: AnyRow) -> set[str]:
    """A report needs none of what the trials did."""
    return set(json.loads(job.tags)) if job.tags and job.queue != "control" else set()


def _unfit(job: AnyRow) -> dict[str, str]:
    return json.loads(job.unfit) if job.unfit else {}
