"""Events say what happened, in the order in which it was committed."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import bindparam, func, select

from machine_core.records.base import Record
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Page, page_of
from machine_workers.store.database.tables import events

_LATELY = 20_000
_LATEST_ID = select(func.max(events.c.id))
_LAST_HEARD = select(events.c.at).where(events.c.root == bindparam("root")).order_by(events.c.id.desc()).limit(1)


class Event(Record):
    id: int = 0
    at: float = 0
    kind: str
    root: str | None = Field(None, description="The job that a person submitted; `job` may be one of its children.")
    job: str | None = None
    run: str | None = None
    data: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def in_row(cls, row: AnyRow) -> "Event":
        return cls(**{**row._mapping, "data": json.loads(row.data)})


def emit(tx: Transaction, news: Sequence[Event]) -> list[None]:
    rows = [
        {"at": tx.now, "kind": e.kind, "root": e.root, "job": e.job, "run": e.run, "data": json.dumps(e.data)}
        for e in news
    ]
    tx.insert(events, rows)
    return [None] * len(news)


def after(tx: Transaction, cursor: int, limit: int, root: str | None = None) -> Page[Event]:
    query = select(events).where(events.c.id > cursor).order_by(events.c.id).limit(limit + 1)
    rows = tx.all(query.where(events.c.root == root) if root else query)
    return page_of(rows, limit, Event.in_row, "id")


def latest_id(tx: Transaction) -> int:
    return tx.run(_LATEST_ID).scalar() or 0


def latest(tx: Transaction, kinds: Collection[str], root: str | None, before: int | None, limit: int) -> Page[Event]:
    """List them newest first. With no `kinds`, every kind."""
    query = select(events).order_by(events.c.id.desc()).limit(limit + 1)
    if kinds:
        query = query.where(events.c.kind.in_(kinds))
    if root:
        query = query.where(events.c.root == root)
    if before is not None:
        query = query.where(events.c.id < before)
    return page_of(tx.all(query), limit, Event.in_row, "id")


def last_heard(tx: Transaction, root: str) -> float:
    """Say when a tree of jobs last did anything, or 0 if that has been pruned."""
    return tx.run(_LAST_HEARD, root=root).scalar() or 0


def start_of(tx: Transaction, run: str) -> Event | None:
    """It is found only if the run began lately. It has no row of its own until its first step."""
    wanted = events.c.kind == "run.started", events.c.id > latest_id(tx) - _LATELY, events.c.run == run
    row = tx.first(select(events).where(*wanted))
    return Event.in_row(row) if row else None
