"""Which workers are alive. A worker's lease covers every task it holds, so one write renews them all."""

import json
import os
import socket
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from pydantic import Field
from sqlalchemy import Text, bindparam, cast, func, select

from machine_core.records.base import Record
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.fences import Fence
from machine_workers.store.database.tables import jobs, tasks, workers

_ALIVE = select(workers).where(workers.c.lease_until > bindparam("now")).order_by(workers.c.name)
# As one text: SQLite's driver lets go of the interpreter at every row, and must then queue behind hundreds of threads.
_MAY_GO_ON = (
    select(func.aggregate_strings(cast(tasks.c.id, Text) + ":" + cast(tasks.c.attempt, Text), " "))
    .join_from(tasks, jobs, jobs.c.id == tasks.c.job)
    .where(tasks.c.state == "running", tasks.c.worker == bindparam("worker"), jobs.c.status == "running")
)


@cache
def this_host() -> str:
    """Its name, then what tells it from a namesake or a container whose process ids mean something else."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}/{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()


class About(Record):
    release: str = ""
    tags: list[str] = Field(default_factory=list)
    providers: list[str] = Field(default_factory=list, description="Those that it has a key for.")
    waiting: dict[str, int] = Field(default_factory=dict, description="How many calls each rate limit holds back.")
    refused: list[str] = Field(default_factory=list, description="The models that have just answered 429.")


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

    def serves(self, runner: str | None) -> bool:
        """Whether it takes the tasks of that embedded runner's jobs, or for None those of the shared queues."""
        return not self.draining and (self.id == runner if runner else not self.embedded)


def renew(tx: Transaction, worker: WorkerInfo, seconds: float) -> None:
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
        if not known_dead(row)
    ]


def with_their_load(tx: Transaction) -> list[WorkerInfo]:
    load = Counter(tx.run(select(tasks.c.worker).where(tasks.c.state == "running")).scalars())
    return [worker.model_copy(update={"running": load[worker.id]}) for worker in alive(tx)]


def slots_for(runner: str | None, among: list[WorkerInfo]) -> Counter[str]:
    """Count by queue an embedded runner's own slots, or for None those of all the shared workers."""
    return sum((Counter(worker.slots) for worker in among if worker.serves(runner)), Counter())


def known_dead(worker: Any) -> bool:
    """On its own host we can see that a process is gone, and need not wait for its lease."""
    if worker.host != this_host() or worker.pid == os.getpid():
        return False
    if not psutil.pid_exists(worker.pid):
        return True
    with suppress(psutil.Error):
        return psutil.Process(worker.pid).status() == psutil.STATUS_ZOMBIE
    return False
