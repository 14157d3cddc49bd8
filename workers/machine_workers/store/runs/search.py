"""A search finds runs by what became of them, and by what was said in them."""

import json
import re
from collections.abc import Iterator
from typing import Literal

from sqlalchemy import ColumnElement, Select, exists, select

from machine_core.jobs.report import RunSummary
from machine_core.records.base import Record
from machine_core.records.messages import AssistantMessage, ToolResult, UserMessage
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Page, page_of
from machine_workers.store.database.tables import feedback, jobs, run_blobs, runs, scorecards, steps, trajectories
from machine_workers.store.runs import blobs, sides
from machine_workers.store.runs.runs import scorecards_of, whole

Outcome = Literal["passed", "failed", "errored", "ungraded", "good", "bad", "correct"]

# Text has no index, so one page of a search looks this far, and the next page goes on from there.
RUNS_SEARCHED = 2_000
_RUNS_READ = 60
_BEFORE, _AFTER = 40, 120


class TextMatch(Record):
    place: str
    before: str
    text: str
    after: str


class FoundRun(Record):
    run: RunSummary
    match: TextMatch | None = None


def find(
    tx: Transaction,
    text: str,
    outcome: Outcome | None,
    before: int | None,
    limit: int,
    *,
    job: str,
    among: list[str] | None = None,
    **columns: str,
) -> Page[FoundRun]:
    """List them newest first. A page of a search for `text` may be short, or empty, and still have a next."""
    wanted = [runs.c[name] == value for name, value in columns.items() if value]
    if among is not None:
        wanted.append(one_of(runs.c.id, "among", among))
    elif job:
        wanted.append(_made_by(tx, job))
    if outcome:
        wanted.append(_ended_so(outcome))
    if before is not None:
        wanted.append(runs.c.number < before)
    newest = select(runs.c.number).where(*wanted).order_by(runs.c.number.desc()).correlate(None)
    if not text:
        rows = tx.all(_summaries(newest.limit(limit + 1)))
        return page_of(rows, limit, lambda row: FoundRun(run=_summary(row)), "number")

    edge = tx.all(newest.offset(RUNS_SEARCHED - 1).limit(2))
    oldest = edge[0].number if len(edge) == 2 else None
    likely = _summaries(newest.limit(RUNS_SEARCHED)).where(_may_hold(text))
    found = []
    for read, row in enumerate(tx.all(likely.limit(_RUNS_READ)), 1):
        if match := _match(tx, run := _summary(row), text):  # not just in the JSON around what was said
            found.append(FoundRun(run=run, match=match))
        if len(found) == limit or read == _RUNS_READ:
            return Page(items=found, next=row.number)
    return Page(items=found, next=oldest)


def _summaries(numbers: Select[int]) -> Select[int, str]:
    """This takes two steps, so that a filter that matches little is answered from an index alone."""
    return select(runs.c.number, runs.c.summary).where(runs.c.number.in_(numbers)).order_by(runs.c.number.desc())


def _summary(row: AnyRow) -> RunSummary:
    return RunSummary.model_validate_json(row.summary)


def _made_by(tx: Transaction, job: str) -> ColumnElement[bool]:
    """A run that a job below it made counts too."""
    if not tx.first(select(jobs.c.id).where(jobs.c.parent == job).limit(1)):
        return runs.c.job.in_(sides.suites(tx, job))
    root = tx.run(select(jobs.c.root).where(jobs.c.id == job)).scalar_one()
    return runs.c.job.in_(select(jobs.c.id).where(jobs.c.root == root, jobs.c.lineage.contains(job)))


def _ended_so(outcome: Outcome) -> ColumnElement[bool]:
    if outcome in ("passed", "failed"):
        return runs.c.passed.is_(outcome == "passed")
    if outcome == "ungraded":
        return runs.c.status == outcome
    if outcome == "errored":  # a grader's error counts, as it does among a job's errors
        own = runs.alias("own")
        has_error = exists().where(own.c.number == runs.c.number, own.c.summary.contains('"error":"'))
        return (runs.c.status == "errored") | ((runs.c.status == "ungraded") & has_error)
    return runs.c.id.in_(select(feedback.c.run).where(feedback.c.mark == outcome))


def _may_hold(text: str) -> ColumnElement[bool]:
    stored = json.dumps(text, ensure_ascii=False)[1:-1]
    holds = runs.c.summary.icontains(stored, autoescape=True)
    for table in (trajectories, scorecards, steps):
        holds |= exists().where(table.c.run == runs.c.id, table.c.body.icontains(stored, autoescape=True))
    has_parts = exists().where(trajectories.c.run == runs.c.id, trajectories.c.body.contains(blobs.PART_MARK))
    return holds | (exists().where(run_blobs.c.run == runs.c.id) & has_parts)  # a large input is stored elsewhere


def _match(tx: Transaction, run: RunSummary, text: str) -> TextMatch | None:
    pattern = re.compile(re.escape(text), re.IGNORECASE)
    for place, said in _texts(tx, run):
        if found := pattern.search(said):
            start, end = found.span()
            before = "…" * (start > _BEFORE) + said[max(start - _BEFORE, 0) : start]
            after = said[end : end + _AFTER] + "…" * (end + _AFTER < len(said))
            return TextMatch(place=place, before=before, text=found[0], after=after)
    return None


def _texts(tx: Transaction, summary: RunSummary) -> Iterator[tuple[str, str]]:
    """Each comes with the name of its place."""
    yield from {"Id": summary.id, "Case": summary.case_id or "", "Error": summary.error or ""}.items()
    run = whole(tx, summary.id)
    for message in run.trajectory if run else []:
        if isinstance(message, UserMessage):
            yield "Input", message.text
        elif isinstance(message, ToolResult):
            yield f"Result of {message.name}", message.text
        elif isinstance(message, AssistantMessage):
            yield from {"Reply": message.text, "Reasoning": message.reasoning}.items()
            yield from (("Tool call", f"{call.name} {call.arguments}") for call in message.tool_calls)
    yield from {"Input": summary.input, "Reply": summary.output}.items()
    yield from (("Failed request", request.error or "") for request in (run.failed_requests if run else []))
    for age, card in enumerate(scorecards_of(tx, summary.id)):
        grader = "Earlier grader" if age else "Grader"
        yield from ((f"{grader}’s reason on {name}", score.reason) for name, score in card.scores.items())
        yield from ((f"{grader}’s error on {name}", fault) for name, fault in card.faults.items())
        yield from ((f"{grader}’s failed request", request.error or "") for request in card.requests)


def marks(tx: Transaction, among: list[str]) -> dict[str, str]:
    """Give the latest mark on each run that has one."""
    given = select(*feedback.c["run", "mark"]).where(feedback.c.run.in_(among)).order_by(feedback.c.id)
    return {row.run: row.mark for row in tx.all(given)}
