"""The latest events."""

from collections.abc import Collection

from sqlalchemy import select

from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.pages import Page, page_of
from machine_workers.store.database.tables import events
from machine_workers.store.team.events import Event


def latest(tx: Transaction, kinds: Collection[str], root: str | None, before: int | None, limit: int) -> Page[Event]:
    """Newest first. With no `kinds`, every kind."""
    query = select(events).order_by(events.c.id.desc()).limit(limit + 1)
    if kinds:
        query = query.where(events.c.kind.in_(kinds))
    if root:
        query = query.where(events.c.root == root)
    if before is not None:
        query = query.where(events.c.id < before)
    return page_of(tx.all(query), limit, Event.in_row, "id")
