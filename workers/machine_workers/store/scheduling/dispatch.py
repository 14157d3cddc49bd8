"""This module chooses the tasks to send next. It sends no more than there are free slots, so the rest stay in SQL."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat

from sqlalchemy import bindparam, func, select

from machine_core.records.money import Nanos
from machine_workers.store.database import tables
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import IN_FLIGHT
from machine_workers.store.database.tables import tasks
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.scheduling import job_faults, jobs, limit_shares, workers
from machine_workers.store.scheduling.fair_share import ScheduledJob, likely_task_cost, share_out

HEAD_START = 8  # tasks of a new job, so that a small one is hardly slowed by whatever else is running
SUSPECT_SHARE = 4  # so that if one of them kills another worker, few are there to be suspected twice

_job = tables.jobs.c
_RUNNING = select(
    *_job["id", "root", "lineage", "member", "machine", "runner", "queue", "concurrency", "max_call_cost", "turn"],
    *_job["planned", "finished", "errors", "not_before", "pausing", "held_back", "reason_code"],
    *_job["uncapped_call", "first_task_cost", "unlisted", "rejection", "rejections", "outage_model"],
    *_job["parent", "priority", "models", "tags", "unfit"],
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
    worker: str | None = None  # which alone may take it


class DispatchPass:
    """A pass looks once at the running jobs of the shared queues (`runner` is None) or of one embedded runner."""

    def __init__(self, tx: Transaction, runner: str | None) -> None:
        self._tx = tx
        running = tx.all(_RUNNING)
        self._jobs = {job.id: job for job in running if job.runner == runner}
        self._scheduled: list[ScheduledJob] = []
        self._to_pause: dict[str, AnyRow] = {}
        self._new_shares: list[dict[str, object]] = []
        if not self._jobs:
            return

        alive = self._alive = workers.alive(tx)
        serving = [worker for worker in alive if worker.serves(runner)]
        self._slots = workers.slots_for(runner, alive)
        self._shares = limit_shares.load(tx, serving)
        own_slots = Counter({(worker.id, queue): n for worker in serving for queue, n in worker.slots.items()})
        taking = {None, *(worker.id for worker in alive if not worker.draining)}
        busy, by_job, self._suspects = Counter[str](), Counter[str](), Counter[str]()
        self._oldest: dict[str, int] = {}
        for held in tx.all(_IN_FLIGHT):
            self._oldest[held.job] = min(self._oldest.get(held.job, held.oldest), held.oldest)
            by_job[held.job] += held.tasks
            self._suspects[held.job] += held.tasks if held.strikes else 0
            busy[held.queue] += held.tasks if held.runner == runner and held.worker in taking else 0
            own_slots[held.worker, held.queue] -= held.tasks

        paid = (job for job in running if job.queue and job.max_call_cost)
        books = accounts.load(tx, {scope for job in paid for scope in accounts.scopes_above(job.member, job.lineage)})
        scheduled = [self._scheduled_job(job, by_job[job.id], books) for job in running if job.queue]
        share_out(scheduled, {**(self._slots - busy), **own_slots}, books, tx.now)
        self._new_shares = limit_shares.changes(self._shares.values(), tx.now)
        self._scheduled = [job for job in scheduled if job.id in self._jobs]
        active = {job.root for job in scheduled if job.in_flight}
        self._to_pause = {
            job.root: job
            for job in self._jobs.values()
            if (job.pausing and job.root not in active) or (job_faults.is_rejected(job) and not by_job[job.id])
        }

    def _scheduled_job(self, job: AnyRow, in_flight: int, books: Mapping[str, Account]) -> ScheduledJob:
        fanned_out = job.planned - job.finished - job.errors
        is_held = job.pausing or job.not_before > self._tx.now or job_faults.is_rejected(job)
        wanted = 1 if job.outage_model else fanned_out or 1
        fit = workers.fit_workers(job, self._alive)
        targets = limit_shares.targets_of(job) if self._shares and job.id in self._jobs else ()
        started = job.finished + job.errors + in_flight
        return ScheduledJob(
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
            priority=job.priority,
            head_start=0 if job.parent else max(HEAD_START - started, 0),
            limits=[share for target, share in self._shares.items() if target in targets],
            workers=None if fit is None else [worker.id for worker in fit],
        )

    def _changed(self) -> list[ScheduledJob]:
        return [job for job in self._scheduled if job.granted or job.held_back != self._jobs[job.id].held_back]

    @property
    def has_work(self) -> bool:
        return bool(self._to_pause or self._new_shares or self._changed())

    def carry_out(self) -> list[Delivery]:
        self._tx.update(
            tables.jobs, [{"id": job.id, "turn": job.turn, "held_back": job.held_back} for job in self._changed()]
        )
        deliveries = [delivery for job in self._scheduled if job.granted for delivery in self._next_of(job)]
        if deliveries:
            self._tx.run(_SEND, ids=[delivery.task for delivery in deliveries], now=self._tx.now)
            self._tx.update(tasks, [{"id": one.task, "worker": one.worker} for one in deliveries if one.worker])
        self._tx.update(tables.rate_limits, self._new_shares)
        for job in self._to_pause.values():  # last, since it takes back what was just sent
            if job.pausing:
                jobs.halt(self._tx, job.root, "paused", job.pausing, job.reason_code)
            else:
                job_faults.pause_for_rejections(self._tx, job)
        return deliveries

    def _next_of(self, job: ScheduledJob) -> list[Delivery]:
        most_suspects = max(1, min(job.concurrency, self._slots[job.queue]) // SUSPECT_SHARE)
        room = min(job.granted, max(0, most_suspects - self._suspects[job.id]))
        rows = [*self._tx.all(_NEXT, state="suspect", job=job.id, most=room)]
        rows += self._pending(job, job.granted - len(rows), is_idle=not (rows or job.in_flight))
        machine = self._jobs[job.id].machine
        return [
            Delivery(row.id, row.name, job.queue, job.id, machine, row.case_id, row.trial, worker)
            for row, worker in zip(rows, job.placed or repeat(None), strict=False)
        ]

    def _pending(self, job: ScheduledJob, most: int, *, is_idle: bool) -> Sequence[AnyRow]:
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
    if job.queue == "control" or not job.max_call_cost:
        return 0
    above = [books[scope] for scope in accounts.scopes_above(job.member, job.lineage)]
    # Cap the guess at half the remaining budget. That already admits one task at a time, and more would fade slowly.
    guess = min([job.first_task_cost, *(max(one.unspent, 0) // 2 for one in above if one.unspent is not None)])
    whole = likely_task_cost(guess, books[accounts.job_scope(job.id)].spent, job.finished, in_flight, max(oldest, 0))
    return int(max(job.max_call_cost + above[0].allowance, whole, 0 if job.finished else job.uncapped_call))


def dispatch(tx: Transaction, runners: Sequence[str | None]) -> list[list[Delivery]]:
    return [DispatchPass(tx, runner).carry_out() for runner in runners]
