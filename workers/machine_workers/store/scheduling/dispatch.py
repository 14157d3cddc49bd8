"""This module chooses the tasks to send next. It sends no more than there are free slots, so the rest stay in SQL."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import TypeVar

from sqlalchemy import bindparam, select

from machine_core.records.money import Nanos
from machine_workers.store.database import tables
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import tasks
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.scheduling import job_faults, jobs, limit_shares, new_jobs, workers
from machine_workers.store.scheduling.fair_share import ScheduledJob, share_out
from machine_workers.store.scheduling.in_flight import TasksInFlight
from machine_workers.store.scheduling.pacing import likely_rests
from machine_workers.store.scheduling.tasks import Claim, claim_at_once

T = TypeVar("T")

HEAD_START = 8  # tasks of a new job, so that a small one is hardly slowed by whatever else is running
SUSPECT_SHARE = 4  # so that if one of them kills another worker, few are there to be suspected twice

_job = tables.jobs.c
_RUNNING = select(
    *_job["id", "root", "lineage", "member", "machine", "runner", "queue", "concurrency", "max_call_cost", "turn"],
    *_job["planned", "finished", "errors", "not_before", "pausing", "held_back", "reason_code"],
    *_job["uncapped_call", "first_task_cost", "run_costs", "unlisted", "rejection", "rejections", "outage_model"],
    *_job["parent", "priority", "models", "tags", "unfit", "batched", "seed"],
).where(_job.status == "running")
_NEXT = (
    select(*tasks.c["id", "name", "case_id", "trial"])
    .where(tasks.c.state == bindparam("state"), tasks.c.job == bindparam("job"))
    .order_by(tasks.c.position)
    .limit(bindparam("most"))
)
_LAST_TASKS = select(*tasks.c["id", "name", "case_id", "trial", "job"]).where(
    tasks.c.state == "pending", one_of(tasks.c.job, "jobs")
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


def part_of(whole: int, number: int, parts: int) -> int:
    """Divide evenly, with the rest going to the first."""
    return (whole + parts - 1 - number) // parts


@dataclass(frozen=True)
class Share:
    """One of an embedded runner's workers has this part of its tasks in flight. Jobs' own tasks go to the first."""

    runner: str
    number: int = 0
    workers: int = 1

    def of(self, whole: int) -> int:
        return part_of(whole, self.number, self.workers)


@dataclass(frozen=True)
class ShareRequest:
    share: Share
    worker: str
    token: str  # It finds the tasks of this very request, if that is repeated after a lost connection.


class DispatchPass:
    """A pass looks once at the running jobs of the shared queues, or at one worker's share of a runner's."""

    def __init__(self, tx: Transaction, share: Share | None = None, worker: str = "") -> None:
        self._tx = tx
        self._share = share
        runner = share.runner if share else None
        running = tx.all(_RUNNING)
        self._jobs = {job.id: job for job in running if job.runner == runner}
        self._scheduled: list[ScheduledJob] = []
        self._to_pause: dict[str, AnyRow] = {}
        self._new_shares: list[dict[str, object]] = []
        if not self._jobs:
            return

        alive = self._alive = workers.alive(tx)
        self._slots = workers.slots_for(runner, alive)
        self._shares = limit_shares.load(tx, (one for one in alive if one.serves(runner)))
        self._in_flight = TasksInFlight(tx, worker)
        by_job = self._in_flight.by_job

        # A served request that is under way has nothing more to start, and there may be hundreds.
        open_jobs = [job for job in running if job.queue and (self._shares or not _is_all_sent(job, by_job))]
        paid = filter(_is_weighed, open_jobs)
        books = accounts.load(tx, {scope for job in paid for scope in accounts.scopes_above(job.member, job.lineage)})
        scheduled = [self._scheduled_job(job, by_job[job.id], books) for job in open_jobs]
        share_out(scheduled, self._in_flight.free_slots(runner, alive), books, tx.now, self._room_in_all())
        self._new_shares = limit_shares.changes(self._shares.values(), tx.now)
        self._scheduled = [job for job in scheduled if job.id in self._jobs]
        active = {job.root for job in running if job.id in by_job}
        self._to_pause = {
            job.root: job
            for job in self._jobs.values()
            if (job.pausing and job.root not in active) or (job_faults.is_rejected(job) and not by_job[job.id])
        }

    def _scheduled_job(self, job: AnyRow, in_flight: int, books: Mapping[str, Account]) -> ScheduledJob:
        is_held = job.pausing or job.not_before > self._tx.now or job_faults.is_rejected(job)
        awake = (_tasks_left(job) or 1) - job.batched
        wanted = min(awake, 1) if job.outage_model else awake
        fit = workers.fit_workers(job, self._alive)
        targets = limit_shares.targets_of(job) if self._shares and job.id in self._jobs else ()
        started = job.finished + job.errors + in_flight
        unproven = self._unproven_model(job, books)
        return ScheduledJob(
            id=job.id,
            root=job.root,
            member=job.member,
            queue=job.queue,
            scopes=accounts.scopes_above(job.member, job.lineage),
            task_cost=_task_cost(job, books, self._in_flight.spent[job.id], is_unproven=bool(unproven)),
            unproven=unproven,
            concurrency=job.concurrency,
            in_flight=in_flight,
            waiting=wanted - in_flight if job.id in self._jobs and not is_held else 0,
            room=self._room(min(wanted, job.concurrency), self._in_flight.of_worker[job.id]),
            turn=job.turn,
            priority=job.priority,
            head_start=0 if job.parent else max(HEAD_START - started, 0),
            limits=[share for target, share in self._shares.items() if target in targets],
            workers=None if fit is None else [worker.id for worker in fit],
        )

    def _room(self, whole: int, held: int) -> int | None:
        return self._share.of(whole) - held if self._share else None

    def _room_in_all(self) -> int | None:
        """The suites of one matrix share its concurrency, so a part of each could add up to the whole."""
        at_once = sum({job.root: job.concurrency for job in self._jobs.values()}.values())
        return self._room(at_once, self._in_flight.of_worker.total())

    def _unproven_model(self, job: AnyRow, books: Mapping[str, Account]) -> str | None:
        """One reply shows whether a job's only model bills past its output cap. For several, that takes a whole run."""
        # A run that was reused has cost nothing, and so shows nothing.
        if not (job.uncapped_call and _is_weighed(job)) or (job.finished and books[accounts.job_scope(job.id)].spent):
            return None
        models = json.loads(job.models or "[]")
        if len(models) != 1:
            return "each model"
        return None if any(self._in_flight.spent[job.id]) else str(models[0])

    def _changed(self) -> list[ScheduledJob]:
        return [job for job in self._scheduled if job.granted or job.held_back != self._jobs[job.id].held_back]

    @property
    def has_work(self) -> bool:
        return bool(self._to_pause or self._new_shares or self._changed())

    def carry_out(self, hand_over: Callable[[list[Delivery]], T]) -> T:
        self._tx.update(
            tables.jobs, [{"id": job.id, "turn": job.turn, "held_back": job.held_back} for job in self._changed()]
        )
        handed = hand_over(self._deliveries([job for job in self._scheduled if job.granted]))
        self._tx.update(tables.rate_limits, self._new_shares)
        for job in self._to_pause.values():  # last, since it takes back what was just sent
            if job.pausing:
                jobs.halt(self._tx, job.root, "paused", job.pausing, job.reason_code)
            else:
                job_faults.pause_for_rejections(self._tx, job)
        return handed

    def _deliveries(self, granted: list[ScheduledJob]) -> list[Delivery]:
        """Served requests come by the hundred, so one query serves all jobs that have a single task left."""
        singles = [job.id for job in granted if _tasks_left(self._jobs[job.id]) <= 1]
        last = {row.job: [row] for row in self._tx.all(_LAST_TASKS, jobs=singles)} if singles else {}
        return [
            Delivery(row.id, row.name, job.queue, job.id, self._jobs[job.id].machine, row.case_id, row.trial, worker)
            for job in granted
            for row, worker in zip(last.get(job.id) or self._next_of(job), job.placed or repeat(None), strict=False)
        ]

    def _next_of(self, job: ScheduledJob) -> list[AnyRow]:
        most_suspects = max(1, min(job.concurrency, self._slots[job.queue]) // SUSPECT_SHARE)
        room = min(job.granted, max(0, most_suspects - self._in_flight.suspects[job.id]))
        rows = self._tx.all(_NEXT, state="suspect", job=job.id, most=room)
        return [*rows, *self._pending(job, job.granted - len(rows), is_idle=not (rows or job.in_flight))]

    def _pending(self, job: ScheduledJob, most: int, *, is_idle: bool) -> Sequence[AnyRow]:
        rows = self._tx.all(_NEXT, state="pending", job=job.id, most=most)
        if len(rows) < most and self._jobs[job.id].unlisted:
            new_jobs.list_more_tasks(self._tx, self._jobs[job.id], most)
        elif is_idle and not rows:
            if not jobs.release(self._tx, job.id, "probed"):
                jobs.release(self._tx, job.id, "parked")
        else:
            return rows
        return self._tx.all(_NEXT, state="pending", job=job.id, most=most)


def _tasks_left(job: AnyRow) -> int:
    return int(job.planned - job.finished - job.errors)


def _is_all_sent(job: AnyRow, in_flight: Counter[str]) -> bool:
    return bool(job.planned == 1 and in_flight[job.id] and not (job.parent or job.held_back))


def _is_weighed(job: AnyRow) -> bool:
    """A job's only task always starts, so its cost need not be guessed."""
    return bool(job.queue and job.queue != "control" and job.max_call_cost and (job.parent or _tasks_left(job) > 1))


def _task_cost(
    job: AnyRow, books: Mapping[str, Account], under_way: Mapping[Nanos, int], *, is_unproven: bool
) -> Nanos:
    if not _is_weighed(job):
        return 0
    payer = books[accounts.scopes_above(job.member, job.lineage)[0]]
    dearest_call = max(job.max_call_cost + payer.allowance, job.uncapped_call if is_unproven else 0)
    return int(max(dearest_call, likely_rests(job, under_way)[0]))


def dispatch(tx: Transaction, requests: Sequence[None]) -> list[list[Delivery]]:
    """Put the shared queues' next tasks on offer."""

    def offer(deliveries: list[Delivery]) -> list[Delivery]:
        if deliveries:
            tx.run(_SEND, ids=[delivery.task for delivery in deliveries], now=tx.now)
            tx.update(tasks, [{"id": one.task, "worker": one.worker} for one in deliveries if one.worker])
        return deliveries

    return [DispatchPass(tx).carry_out(offer) for _ in requests]


def take_share(tx: Transaction, requests: Sequence[ShareRequest]) -> list[list[Claim]]:
    """An embedded worker claims its tasks as it chooses them, so none of its threads waits for a claim."""

    def claim(request: ShareRequest, deliveries: list[Delivery]) -> list[Claim]:
        return claim_at_once(tx, [delivery.task for delivery in deliveries], request.worker, request.token)

    return [DispatchPass(tx, one.share, one.worker).carry_out(partial(claim, one)) for one in requests]
