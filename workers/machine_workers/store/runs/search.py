"""Finding runs by what became of them, and by what was said in them."""

import json
from collections.abc import Iterator
from typing import Literal

from sqlalchemy import ColumnElement, func, select

from machine_core.jobs.report import RunSummary
from machine_core.records.messages import AssistantMessage, SystemMessage
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.pages import Page, page_of
from machine_workers.store.database.tables import feedback, runs, trajectories
from machine_workers.store.runs.runs import whole

Outcome = Literal["passed", "failed", "errored", "ungraded", "good", "bad", "correct"]

# Text has no index, so one page of a search looks this far, and the next page goes on from there.
RUNS_SEARCHED = 5_000
_RUNS_READ = 300


def find(
    tx: Transaction, text: str, outcome: Outcome | None, before: int | None, limit: int, **columns: str
) -> Page[RunSummary]:
    """Newest first. A page of a search for `text` may be short, or empty, and still have a next."""
    wanted = [runs.c[name] == value for name, value in columns.items() if value]
    if outcome:
        wanted.append(_ended_so(outcome))
    if before is not None:
        wanted.append(runs.c.number < before)
    newest = select(*runs.c["number", "summary"]).where(*wanted).order_by(runs.c.number.desc())
    if not text:
        return page_of(tx.all(newest.limit(limit + 1)), limit, _summary, "number")

    edge = tx.all(newest.offset(RUNS_SEARCHED - 1).limit(2))
    oldest = edge[0].number if len(edge) == 2 else None
    stored = func.coalesce(trajectories.c.body, runs.c.summary)
    likely = newest.outerjoin_from(runs, trajectories, trajectories.c.run == runs.c.id).where(
        runs.c.number >= (oldest or 0), stored.icontains(json.dumps(text, ensure_ascii=False)[1:-1], autoescape=True)
    )
    rows, found = tx.all(likely.add_columns(runs.c.id).limit(_RUNS_READ)), []
    for read, row in enumerate(rows, 1):
        if any(text.lower() in said.lower() for said in _texts(tx, row)):  # not just in the JSON around them
            found.append(_summary(row))
        if len(found) == limit or read == _RUNS_READ:
            return Page(items=found, next=row.number)
    return Page(items=found, next=oldest)


def _summary(row: AnyRow) -> RunSummary:
    return RunSummary.model_validate_json(row.summary)


def _ended_so(outcome: Outcome) -> ColumnElement[bool]:
    if outcome in ("passed", "failed"):
        return runs.c.passed.is_(outcome == "passed")
    if outcome in ("errored", "ungraded"):
        return runs.c.status == outcome
    return runs.c.id.in_(select(feedback.c.run).where(feedback.c.mark == outcome))


def _texts(tx: Transaction, row: AnyRow) -> Iterator[str]:
    summary = _summary(row)
    yield from (summary.id, summary.case_id or "", summary.error or "", summary.input, summary.output)
    run = whole(tx, row.id)
    for message in run.trajectory if run else []:
        if not isinstance(message, SystemMessage):
            yield message.text
        if isinstance(message, AssistantMessage):
            yield message.reasoning
            yield from (f"{call.name} {call.arguments}" for call in message.tool_calls)


def marks(tx: Transaction, among: list[str]) -> dict[str, str]:
    """The latest on each run that has one."""
    given = select(*feedback.c["run", "mark"]).where(feedback.c.run.in_(among)).order_by(feedback.c.id)
    return {row.run: row.mark for row in tx.all(given)}
