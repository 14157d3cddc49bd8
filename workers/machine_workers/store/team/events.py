"""What happened, in the order it was committed."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import func, select

from machine_core.records.base import Record
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.pages import Page, page_of
from machine_workers.store.database.tables import events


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
    return tx.run(select(func.max(events.c.id))).scalar() or 0
