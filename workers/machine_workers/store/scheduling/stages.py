"""Jobs among other jobs."""

from collections.abc import Sequence

from sqlalchemy import select

from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import candidates, jobs


def ancestors(tx: Transaction, job: AnyRow) -> list[AnyRow]:
    """List them from the root down."""
    above = job.lineage.split()[:-1]
    rows = tx.all(select(*jobs.c["id", "kind", "key"]).where(jobs.c.id.in_(above)))
    return sorted(rows, key=lambda row: above.index(row.id))


def waves(tx: Transaction, job: AnyRow) -> dict[str, int]:
    """Give the stage in which each of its children was made, counting from 1."""
    children = select(*jobs.c["id", "wave"]).where(jobs.c.root == job.root, jobs.c.parent == job.id)
    return {row.id: row.wave for row in tx.all(children)}


def candidates_of(tx: Transaction, job: AnyRow) -> list[str]:
    """A candidate has the id of the job that entered it."""
    entered = select(candidates.c.id).join_from(candidates, jobs, jobs.c.id == candidates.c.id)
    return list(tx.run(entered.where(jobs.c.root == job.root, jobs.c.lineage.contains(job.id))).scalars())


def comparisons_in_waves(tx: Transaction, suites: list[str]) -> Sequence[str]:
    """Give those parents of some suites that dealt their cases into waves."""
    parents = select(jobs.c.parent).where(jobs.c.id.in_(suites)).correlate(None)
    return tx.run(select(jobs.c.parent).where(jobs.c.kind == "deal", jobs.c.parent.in_(parents))).scalars().all()
