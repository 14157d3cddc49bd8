"""The latest events."""

from collections.abc import Collection

from sqlalchemy import select

from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.pages import Page, page_of
from machine_workers.store.database.tables import events
from machine_workers.store.team.events import Event, latest_id

_LATELY = 20_000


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


def last_heard(tx: Transaction, root: str) -> float:
    """When a tree of jobs last did anything, or 0 if that has been pruned."""
    return next((event.at for event in latest(tx, (), root, None, 1).items), 0)


def start_of(tx: Transaction, run: str) -> Event | None:
    """If the run began lately. It has no row of its own until its first step."""
    wanted = events.c.kind == "run.started", events.c.id > latest_id(tx) - _LATELY, events.c.run == run
    row = tx.first(select(events).where(*wanted))
    return Event.in_row(row) if row else None
