"""Choosing the tasks to send out next. No more are sent than there are free slots, so the backlog stays in SQL."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, func, select

from machine_workers.store import accounts, jobs, tables, workers
from machine_workers.store.columns import one_of
from machine_workers.store.database import AnyRow, Transaction
from machine_workers.store.states import IN_FLIGHT
from machine_workers.store.tables import tasks
from machine_workers.store.turns import Contender, share_out

SUSPECT_SHARE = 4  # so that if one of them kills another worker, few are there to be suspected twice

_job = tables.jobs.c
_RUNNING = select(
    *_job["id", "root", "lineage", "member", "machine", "runner", "queue", "concurrency", "dearest_call", "turn"],
    *_job["planned", "finished", "errors", "not_before", "pausing", "brake"],
).where(_job.status == "running")
_HOLDERS = (*tasks.c["job", "strikes", "worker"], *_job["queue", "runner"])
_IN_FLIGHT = (
    select(*_HOLDERS, func.count().label("tasks"))
    .join_from(tasks, tables.jobs, _job.id == tasks.c.job)
    .where(tasks.c.state.in_(IN_FLIGHT))
    .group_by(*_HOLDERS)
)
_NEXT = (
    select(*tasks.c["id", "name", "case_id", "trial"])
    .where(tasks.c.state == bindparam("state"), tasks.c.job == bindparam("job"))
    .order_by(tasks.c.position)
    .limit(bindparam("most"))
)
_SEND = tasks.update().where(one_of(tasks.c.id, "ids")).values(state="queued", worker=None, sent_at=bindparam("now"))


@dataclass(frozen=True)
class Delivery:
    """The task's id is all that a worker reads. The rest is for people watching the queue."""

    task: int
    name: str
    queue: str
    job: str
    machine: str
    case: str | None
    trial: int


class Round:
    """One look at the running jobs of the shared queues (`runner` is None) or of one embedded runner."""

    def __init__(self, tx: Transaction, runner: str | None) -> None:
        self._tx = tx
        running = tx.all(_RUNNING)
        self._jobs = {job.id: job for job in running if job.runner == runner}
        self._contenders: list[Contender] = []
        self._to_pause: dict[str, str] = {}
        if not self._jobs:
            return

        alive = workers.alive(tx)
        self._slots = workers.slots_for(runner, alive)
        taking = {None, *(worker.id for worker in alive if not worker.draining)}
        busy, by_job, self._suspects = Counter[str](), Counter[str](), Counter[str]()
        for held in tx.all(_IN_FLIGHT):
            by_job[held.job] += held.tasks
            self._suspects[held.job] += held.tasks if held.strikes else 0
            busy[held.queue] += held.tasks if held.runner == runner and held.worker in taking else 0

        contenders = [self._contender(job, by_job[job.id]) for job in running if job.queue]
        books = accounts.load(tx, {scope for job in contenders if job.dearest_call for scope in job.scopes})
        share_out(contenders, self._slots - busy, books, tx.now)
        self._contenders = [job for job in contenders if job.id in self._jobs]
        active = {job.root for job in contenders if job.in_flight}
        self._to_pause = {
            job.root: job.pausing for job in self._jobs.values() if job.pausing and job.root not in active
        }

    def _contender(self, job: AnyRow, in_flight: int) -> Contender:
        fanned_out = job.planned - job.finished - job.errors
        may_start = job.id in self._jobs and not job.pausing and job.not_before <= self._tx.now
        return Contender(
            id=job.id,
            root=job.root,
            member=job.member,
            queue=job.queue,
            scopes=accounts.scopes_above(job.member, job.lineage),
            dearest_call=0 if job.queue == "control" else job.dearest_call,
            concurrency=job.concurrency,
            in_flight=in_flight,
            waiting=(fanned_out or 1) - in_flight if may_start else 0,
            turn=job.turn,
        )

    def _changed(self) -> list[Contender]:
        return [job for job in self._contenders if job.granted or job.brake != self._jobs[job.id].brake]

    @property
    def has_work(self) -> bool:
        return bool(self._to_pause or self._changed())

    def carry_out(self) -> list[Delivery]:
        for root, reason in self._to_pause.items():
            jobs.halt(self._tx, root, "paused", reason)
        self._tx.update(tables.jobs, [{"id": job.id, "turn": job.turn, "brake": job.brake} for job in self._changed()])
        deliveries = [delivery for job in self._contenders if job.granted for delivery in self._next_of(job)]
        if deliveries:
            self._tx.run(_SEND, ids=[delivery.task for delivery in deliveries], now=self._tx.now)
        return deliveries

    def _next_of(self, job: Contender) -> list[Delivery]:
        most_suspects = max(1, min(job.concurrency, self._slots[job.queue]) // SUSPECT_SHARE)
        room = min(job.granted, max(0, most_suspects - self._suspects[job.id]))
        rows = [*self._tx.all(_NEXT, state="suspect", job=job.id, most=room)]
        rows += self._tx.all(_NEXT, state="pending", job=job.id, most=job.granted - len(rows))
        machine = self._jobs[job.id].machine
        return [Delivery(row.id, row.name, job.queue, job.id, machine, row.case_id, row.trial) for row in rows]


def dispatch(tx: Transaction, runners: Sequence[str | None]) -> list[list[Delivery]]:
    return [Round(tx, runner).carry_out() for runner in runners]
