"""Which machines have an archive of loops."""

from sqlalchemy import func, select

from machine_workers.store.archive_tables import revisions
from machine_workers.store.database import AnyRow, Transaction


def archives(tx: Transaction) -> list[AnyRow]:
    """Each one's `project` and `machine`, and how many `revisions` it holds."""
    whose = revisions.c["project", "machine"]
    return list(tx.all(select(*whose, func.count().label("revisions")).group_by(*whose).order_by(*whose)))
