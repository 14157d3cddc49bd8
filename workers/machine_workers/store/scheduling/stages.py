"""Jobs among other jobs."""

from collections import Counter

from sqlalchemy import select

from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import candidates, jobs


def unfinished_counts(tx: Transaction) -> Counter[str]:
    """By status, of the jobs that people submitted."""
    unfinished = jobs.c.status.in_(("running", "paused")), jobs.c.parent.is_(None)
    return Counter(tx.run(select(jobs.c.status).where(*unfinished)).scalars())


def ancestors(tx: Transaction, job: AnyRow) -> list[AnyRow]:
    """From the root down."""
    above = job.lineage.split()[:-1]
    rows = tx.all(select(*jobs.c["id", "kind", "key"]).where(jobs.c.id.in_(above)))
    return sorted(rows, key=lambda row: above.index(row.id))


def waves(tx: Transaction, job: AnyRow) -> dict[str, int]:
    """The stage in which each of its children was made, from 1."""
    children = select(*jobs.c["id", "wave"]).where(jobs.c.root == job.root, jobs.c.parent == job.id)
    return {row.id: row.wave for row in tx.all(children)}


def candidates_of(tx: Transaction, job: AnyRow) -> list[str]:
    """A candidate has the id of the job that entered it."""
    entered = select(candidates.c.id).join_from(candidates, jobs, jobs.c.id == candidates.c.id)
    return list(tx.run(entered.where(jobs.c.root == job.root, jobs.c.lineage.contains(job.id))).scalars())


def sides_of(tx: Transaction, candidate: str) -> dict[str, list[str]]:
    """The suites that measure a candidate, wave by wave, for `live` and for `candidate`."""
    entry = tx.run(select(*jobs.c["root", "parent"]).where(jobs.c.id == candidate)).one()
    beside = jobs.c.root == entry.root, jobs.c.parent == entry.parent, jobs.c.kind == "suite"
    sides: dict[str, list[str]] = {}
    for row in tx.all(select(*jobs.c["key", "id"]).where(*beside).order_by(jobs.c.wave)):
        sides.setdefault(row.key.split()[0], []).append(row.id)
    return sides
