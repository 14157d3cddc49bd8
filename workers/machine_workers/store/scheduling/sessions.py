"""The store keeps a session's account, and its runs while they are under way.

The account stands in the ledger where a job's would, above the session's model calls and its grade jobs.
"""

import os

from pydantic import Field
from sqlalchemy import select

from machine_core.jobs.spec import JobSpec
from machine_core.records.base import Record, new_id
from machine_core.records.errors import NotFound
from machine_core.records.money import Nanos
from machine_core.records.steps import RunStep
from machine_core.records.text import excerpt
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.processes import known_dead, this_host
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.runs import blobs, runs
from machine_workers.store.runs.runs import RunRows
from machine_workers.store.scheduling import jobs, new_jobs, progress
from machine_workers.store.team import events

ABANDONED = "The process that made it ended, or was silent for too long."

# No task covers a session's run, so its lease is kept as its step 0. Storing the run whole drops that with the rest.
_LEASES = select(*tables.steps.c["run", "body"]).where(tables.steps.c.number == 0)


class Process(Record):
    """This process makes a run. On its own host we can see at once that it is gone."""

    host: str = Field(max_length=500)
    pid: int = Field(ge=1, lt=2**31)

    @classmethod
    def this(cls) -> "Process":
        return cls(host=this_host(), pid=os.getpid())


class _Lease(Process):
    until: float


def begin(tx: Transaction, budget: Nanos | None) -> str:
    session = new_id()
    accounts.save(tx, [Account(accounts.job_scope(session), limit_total=budget, is_session=True)])
    return session


def exists(tx: Transaction, session: str) -> bool:
    scopes = select(tables.accounts.c.scope).where(tables.accounts.c.scope == accounts.job_scope(session))
    return bool(tx.first(scopes)) and not tx.first(select(tables.jobs.c.id).where(tables.jobs.c.id == session))


def job_or_session(tx: Transaction, typed_id: str) -> str:
    """Find a session by its whole id, or a job by the start of its id."""
    return typed_id if exists(tx, typed_id) else str(progress.find_row(tx, typed_id).id)


def account(tx: Transaction, session: str) -> Account:
    scope = accounts.job_scope(session)
    if not exists(tx, session):
        raise NotFound(f"There is no session {excerpt(session)!r}.")
    return accounts.load(tx, [scope])[scope]


def submit(tx: Transaction, session: str, spec: JobSpec, job_settings: jobs.JobSettings) -> str:
    """Submit a job with no budget but the session's."""
    job = new_jobs.submit(tx, spec, job_settings, None, None)
    tx.update(tables.jobs, [{"id": job, "lineage": f"{session} {job}"}])
    return job


def renew_lease(tx: Transaction, run: str, process: Process, seconds: float) -> None:
    lease = _Lease(**dict(process), until=tx.now + seconds)
    tx.upsert(tables.steps, [{"run": run, "number": 0, "body": lease.model_dump_json()}], "run", "number")


def add_step(tx: Transaction, run: str, number: int, step: RunStep) -> bool:
    """Return False if the run is not under way, as when it was given up for dead."""
    if not tx.first(_LEASES.where(tables.steps.c.run == run)):
        return False
    body, parts = blobs.split_off(step.model_dump_json())
    tx.upsert(tables.steps, [{"run": run, "number": number, "body": body}], "run", "number")
    blobs.put(tx, run, parts)
    return True


def abandoned_runs(tx: Transaction) -> list[str]:
    leases = {row.run: _Lease.model_validate_json(row.body) for row in tx.all(_LEASES)}
    return [run for run, lease in leases.items() if lease.until < tx.now or known_dead(lease)]


def give_up(tx: Transaction, abandoned: str) -> None:
    """Store the run as errored, with the steps that it took."""
    run, origin = runs.whole(tx, abandoned), runs.origin_of(tx, abandoned)
    assert run and origin
    run.error = ABANDONED
    runs.save(tx, [rows := RunRows.of(run, origin, None, graded_in="")])
    events.emit(tx, [runs.news(rows.summary)])
