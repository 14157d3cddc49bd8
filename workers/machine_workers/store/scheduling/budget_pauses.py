"""A job on the shared workers that a team's or a member's limit has paused goes on once there is room again."""

from collections.abc import Iterable, Sequence

from machine_workers.store.database import tables
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.ledger import accounts
from machine_workers.store.scheduling import jobs
from machine_workers.store.scheduling.jobs import JOB_ROWS, JobSettings

_job = tables.jobs.c
_STOPPED = JOB_ROWS.where(
    _job.status.in_(("paused", "running")),
    (_job.status == "paused") | _job.pausing.is_not(None),
    _job.reason_code == "shared_budget",
    _job.parent.is_(None),
    _job.runner.is_(None),
)


def under(tx: Transaction, scope: str) -> list[AnyRow]:
    return [job for job in tx.all(_STOPPED) if scope in accounts.scopes_above(job.member, "")]


def in_a_new_period(tx: Transaction) -> list[AnyRow]:
    def has_renewed(job: AnyRow) -> bool:
        above = accounts.load(tx, accounts.scopes_above(job.member, "")).values()
        return any(account.has_renewed_since(job.paused_at) for account in above)

    paused: Sequence[AnyRow] = tx.all(_STOPPED.where(_job.status == "paused", _job.paused_at.is_not(None)))
    return [job for job in paused if has_renewed(job)]


def resume(tx: Transaction, stopped: Iterable[AnyRow]) -> None:
    """If there is still too little, it only pauses again."""
    for job in stopped:
        jobs.resume(tx, job, JobSettings.of(job), "It went on by itself, since its budget has room again.")
