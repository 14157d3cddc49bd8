"""Choosing the tasks to send out next. No more are sent than there are free slots, so the backlog stays in SQL."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, func, select

from machine_core.money import Nanos
from machine_workers.store import accounts, job_faults, jobs, tables, workers
from machine_workers.store.accounts import Account
from machine_workers.store.columns import one_of
from machine_workers.store.database import AnyRow, Transaction
from machine_workers.store.states import IN_FLIGHT
from machine_workers.store.tables import tasks
from machine_workers.store.turns import Contender, likely_task_cost, share_out

SUSPECT_SHARE = 4  # so that if one of them kills another worker, few are there to be suspected twice

_job = tables.jobs.c
_RUNNING = select(
    *_job["id", "root", "lineage", "member", "machine", "runner", "queue", "concurrency", "dearest_call", "turn"],
    *_job["planned", "finished", "errors", "not_before", "pausing", "brake", "reason_code"],
    *_job["uncapped_call", "first_task_cost", "unlisted", "rejection", "rejections", "outage_model"],
).where(_job.status == "running")
_HOLDERS = (*tasks.c["job", "strikes", "worker"], *_job["queue", "runner"])
_IN_FLIGHT = (
    select(*_HOLDERS, func.count().label("tasks"), func.min(tasks.c.position).label("oldest"))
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
        self._to_pause: dict[str, AnyRow] = {}
        if not self._jobs:
            return

        alive = workers.alive(tx)
        self._slots = workers.slots_for(runner, alive)
        taking = {None, *(worker.id for worker in alive if not worker.draining)}
        busy, by_job, self._suspects = Counter[str](), Counter[str](), Counter[str]()
        self._oldest: dict[str, int] = {}
        for held in tx.all(_IN_FLIGHT):
            self._oldest[held.job] = min(self._oldest.get(held.job, held.oldest), held.oldest)
            by_job[held.job] += held.tasks
            self._suspects[held.job] += held.tasks if held.strikes else 0
            busy[held.queue] += held.tasks if held.runner == runner and held.worker in taking else 0

        paid = (job for job in running if job.queue and job.dearest_call)
        books = accounts.load(tx, {scope for job in paid for scope in accounts.scopes_above(job.member, job.lineage)})
        contenders = [self._contender(job, by_job[job.id], books) for job in running if job.queue]
        share_out(contenders, self._slots - busy, books, tx.now)
        self._contenders = [job for job in contenders if job.id in self._jobs]
        active = {job.root for job in contenders if job.in_flight}
        self._to_pause = {
            job.root: job
            for job in self._jobs.values()
            if (job.pausing and job.root not in active) or (job_faults.is_rejected(job) and not by_job[job.id])
        }

    def _contender(self, job: AnyRow, in_flight: int, books: Mapping[str, Account]) -> Contender:
        fanned_out = job.planned - job.finished - job.errors
        is_held = job.pausing or job.not_before > self._tx.now or job_faults.is_rejected(job)
        wanted = 1 if job.outage_model else fanned_out or 1
        return Contender(
            id=job.id,
            root=job.root,
            member=job.member,
            queue=job.queue,
            scopes=accounts.scopes_above(job.member, job.lineage),
            task_cost=_task_cost(job, in_flight, self._oldest.get(job.id, job.finished), books),
            concurrency=job.concurrency,
            in_flight=in_flight,
            waiting=wanted - in_flight if job.id in self._jobs and not is_held else 0,
            turn=job.turn,
        )

    def _changed(self) -> list[Contender]:
        return [job for job in self._contenders if job.granted or job.brake != self._jobs[job.id].brake]

    @property
    def has_work(self) -> bool:
        return bool(self._to_pause or self._changed())

    def carry_out(self) -> list[Delivery]:
        self._tx.update(tables.jobs, [{"id": job.id, "turn": job.turn, "brake": job.brake} for job in self._changed()])
        deliveries = [delivery for job in self._contenders if job.granted for delivery in self._next_of(job)]
        if deliveries:
            self._tx.run(_SEND, ids=[delivery.task for delivery in deliveries], now=self._tx.now)
        for job in self._to_pause.values():  # last, since it takes back what was just sent
            if job.pausing:
                jobs.halt(self._tx, job.root, "paused", job.pausing, job.reason_code)
            else:
                job_faults.pause_for_rejections(self._tx, job)
        return deliveries

    def _next_of(self, job: Contender) -> list[Delivery]:
        most_suspects = max(1, min(job.concurrency, self._slots[job.queue]) // SUSPECT_SHARE)
        room = min(job.granted, max(0, most_suspects - self._suspects[job.id]))
        rows = [*self._tx.all(_NEXT, state="suspect", job=job.id, most=room)]
        rows += self._pending(job, job.granted - len(rows), is_idle=not (rows or job.in_flight))
        machine = self._jobs[job.id].machine
        return [Delivery(row.id, row.name, job.queue, job.id, machine, row.case_id, row.trial) for row in rows]

    def _pending(self, job: Contender, most: int, *, is_idle: bool) -> Sequence[AnyRow]:
        rows = self._tx.all(_NEXT, state="pending", job=job.id, most=most)
        if len(rows) < most and self._jobs[job.id].unlisted:
            jobs.list_more_tasks(self._tx, self._jobs[job.id], most)
        elif is_idle and not rows:
            if not jobs.release(self._tx, job.id, "probed"):
                jobs.release(self._tx, job.id, "parked")
        else:
            return rows
        return self._tx.all(_NEXT, state="pending", job=job.id, most=most)


def _task_cost(job: AnyRow, in_flight: int, oldest: int, books: Mapping[str, Account]) -> Nanos:
    if job.queue == "control" or not job.dearest_call:
        return 0
    above = [books[scope] for scope in accounts.scopes_above(job.member, job.lineage)]
    # A guess that lets one task run at a time need be no higher, or it would take long to fade.
    guess = min([job.first_task_cost, *(max(one.unspent, 0) // 2 for one in above if one.unspent is not None)])
    whole = likely_task_cost(guess, books[accounts.job_scope(job.id)].spent, job.finished, in_flight, max(oldest, 0))
    return int(max(job.dearest_call + above[0].allowance, whole, 0 if job.finished else job.uncapped_call))


def dispatch(tx: Transaction, runners: Sequence[str | None]) -> list[list[Delivery]]:
    return [Round(tx, runner).carry_out() for runner in runners]
