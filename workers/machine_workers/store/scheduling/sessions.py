"""A session's account. It stands in the ledger where a job's would, above its model calls and its grade jobs."""

from sqlalchemy import select

from machine_core.jobs.spec import JobSpec
from machine_core.records.errors import NotFound
from machine_core.records.ids import new_id
from machine_core.records.money import Nanos
from machine_core.records.text import excerpt
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Transaction
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.scheduling import jobs, progress


def begin(tx: Transaction, budget: Nanos | None) -> str:
    session = new_id()
    accounts.save(tx, [Account(accounts.job_scope(session), limit_total=budget, is_session=True)])
    return session


def exists(tx: Transaction, session: str) -> bool:
    scopes = select(tables.accounts.c.scope).where(tables.accounts.c.scope == accounts.job_scope(session))
    return bool(tx.first(scopes)) and not tx.first(select(tables.jobs.c.id).where(tables.jobs.c.id == session))


def job_or_session(tx: Transaction, typed_id: str) -> str:
    """A session by its whole id, or a job by the start of its id."""
    return typed_id if exists(tx, typed_id) else str(progress.find_row(tx, typed_id).id)


def account(tx: Transaction, session: str) -> Account:
    scope = accounts.job_scope(session)
    if not exists(tx, session):
        raise NotFound(f"There is no session {excerpt(session)!r}.")
    return accounts.load(tx, [scope])[scope]


def submit(tx: Transaction, session: str, spec: JobSpec, job_settings: jobs.JobSettings) -> str:
    """A job with no budget but the session's."""
    job = jobs.submit(tx, spec, job_settings, None, None)
    tx.update(tables.jobs, [{"id": job, "lineage": f"{session} {job}"}])
    return job
