"""This takes back what was lost: messages that never arrived, and the tasks and reservations of dead workers."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, select

from machine_core.records.faults import Interruption
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.states import BACK_IN_LINE, Fence
from machine_workers.store.database.tables import reservations
from machine_workers.store.ledger import ledger
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import jobs, sessions, tasks, workers
from machine_workers.store.scheduling.tasks import Outcome, TaskProgress

UNCLAIMED_SECONDS = 5
STRIKES_TO_ISOLATE = 2
STRIKES_TO_QUARANTINE = 6  # alone, it should harm no worker; this is for one that takes the whole host down
FORGET_WORKERS_AFTER = 3600

_task, _job = tables.tasks.c, tables.jobs.c
_RUNNING = select(*_task["id", "attempt", "strikes", "worker"]).where(_task.state == "running")
_HOLDERS = _RUNNING.with_only_columns(_task.worker).distinct()
_UNCLAIMED = select(_task.id).where(_task.state == "queued", _task.sent_at < bindparam("before"))
_EXPIRED_CALLS = select(reservations.c.call).where(reservations.c.expires_at < bindparam("now"))
_EMBEDDED_JOBS = select(*_job["id", "runner"]).where(_job.status == "running", _job.parent.is_(None), _job.runner != "")


@dataclass(frozen=True)
class Losses:
    unclaimed: list[int]
    orphans: dict[Fence, int]  # with the strikes they had
    expired_calls: list[str]
    abandoned_jobs: list[str]
    abandoned_runs: list[str]

    def __bool__(self) -> bool:
        return any(vars(self).values())


def find_losses(tx: Transaction) -> Losses:
    # Workers are read after what they hold: one that started in between is then not taken for dead.
    holders, embedded = set(tx.run(_HOLDERS).scalars()), tx.all(_EMBEDDED_JOBS)
    alive = {worker.id for worker in workers.alive(tx)}
    running = tx.all(_RUNNING) if (dead := holders - alive) else []
    return Losses(
        unclaimed=list(tx.run(_UNCLAIMED, before=tx.now - UNCLAIMED_SECONDS).scalars()),
        orphans={Fence(row.id, row.attempt): row.strikes for row in running if row.worker in dead},
        expired_calls=list(tx.run(_EXPIRED_CALLS, now=tx.now).scalars()),
        abandoned_jobs=[row.id for row in embedded if row.runner not in alive],
        abandoned_runs=sessions.abandoned_runs(tx),
    )


def isolate(tx: Transaction, suspects: Sequence[int]) -> None:
    """Have these tasks run alone from their next attempt on."""
    struck = _task.id.in_(suspects), _task.strikes < STRIKES_TO_ISOLATE
    tx.run(tables.tasks.update().where(*struck).values(strikes=STRIKES_TO_ISOLATE))


def blame(tx: Transaction, dead_worker: str, culprits: Sequence[int]) -> None:
    """Isolate these of its tasks, and put its others back in line without a strike."""
    isolate(tx, culprits)
    held = (Fence(row.id, row.attempt) for row in tx.all(_RUNNING.where(_task.worker == dead_worker)))
    tasks.finish(tx, [Outcome(TaskProgress(fence), interruption=Interruption()) for fence in held])


def recover(tx: Transaction) -> None:
    losses = find_losses(tx)
    orphans = [fence.task for fence in losses.orphans]
    ledger.charge_what_is_open(tx, tasks=orphans, calls=losses.expired_calls)

    reason = f"Quarantined: {STRIKES_TO_QUARANTINE} workers died while they held this task."
    hopeless = [fence for fence, strikes in losses.orphans.items() if strikes + 1 >= STRIKES_TO_QUARANTINE]
    tasks.finish(tx, [Outcome(TaskProgress(fence), error=reason) for fence in hopeless])
    suspects = tables.tasks.update().where(_task.id.in_(orphans), _task.state == "running")
    left = tx.run(suspects.values(state="suspect", strikes=_task.strikes + 1, worker=None).returning(_task.run))
    runs.mark_stopped(tx, dict.fromkeys(filter(None, left.scalars().all())))
    tx.run(tables.tasks.update().where(_task.id.in_(losses.unclaimed)).values(BACK_IN_LINE))

    for job in losses.abandoned_jobs:
        jobs.halt(tx, job, "paused", "The process that ran it ended.", "process_ended")
    for run in losses.abandoned_runs:
        sessions.give_up(tx, run)
    tx.run(tables.workers.delete().where(tables.workers.c.lease_until < tx.now - FORGET_WORKERS_AFTER))
