"""A search finds runs by what became of them, and by what was said in them."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal, TypeAlias

from pydantic import Field
from sqlalchemy import ColumnElement, exists, select

from machine_core.jobs.report import RunSummary
from machine_core.records.base import Record
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Page
from machine_workers.store.database.tables import feedback, jobs, runs
from machine_workers.store.runs import copies, sides
from machine_workers.store.runs.marks import IS_LAST_MARK
from machine_workers.store.runs.runs import RunFilter, conditions, newest

Outcome = Literal["passed", "failed", "errored", "ungraded", "good", "bad", "correct"]


class TextMatch(Record):
    place: str
    before: str
    text: str
    after: str


Hit: TypeAlias = tuple[AnyRow, TextMatch | None]


class FoundRun(RunSummary):
    mark: str | None = Field(None, description="The last that a person gave it.")
    match: TextMatch | None = Field(None, description="Where it first has the text that was searched for.")


class FoundRuns(Page[FoundRun]):
    unsearched: int = Field(0, description="So many runs have yet to be indexed, so hits may be missing. Ask again.")


def find(
    tx: Transaction, text: str, wanted: RunFilter, outcome: Outcome | None, before: int | None, limit: int
) -> FoundRuns:
    """List them newest first. With `text`, only those that have it."""
    met = conditions(tx, wanted.model_copy(update={"job": None}), before)
    met += [_made_by(tx, wanted.job)] if wanted.job else []
    met += [_ended_so(outcome, is_of_job=bool(wanted.job or wanted.among))] if outcome else []
    hits: Iterable[Hit]
    if text:
        from machine_workers.store.runs import text_search  # Every command imports this module, and few search.

        hits, unsearched = text_search.hits(tx, text, met, limit + 1)
    else:
        hits, unsearched = ((row, None) for row in newest(tx, met, limit + 1)), 0
    found = list(islice(hits, limit + 1))
    marks = _last_marks(tx, [row.number for row, _ in found])
    items = [
        FoundRun.model_validate_json(row.summary).model_copy(update={"mark": marks.get(row.number), "match": match})
        for row, match in found[:limit]
    ]
    return FoundRuns(items=items, next=found[limit - 1][0].number if found[limit:] else None, unsearched=unsearched)


def _made_by(tx: Transaction, job: str) -> ColumnElement[bool]:
    """A run that a job below it made counts too."""
    if not tx.first(select(jobs.c.id).where(jobs.c.parent == job).limit(1)):
        return runs.c.job.in_(sides.suites(tx, job))
    root = tx.run(select(jobs.c.root).where(jobs.c.id == job)).scalar_one()
    return runs.c.job.in_(select(jobs.c.id).where(jobs.c.root == root, jobs.c.lineage.contains(job)))


def _ended_so(outcome: Outcome, *, is_of_job: bool) -> ColumnElement[bool]:
    if outcome in ("passed", "failed"):
        return runs.c.passed.is_(outcome == "passed")
    if outcome == "ungraded":
        return runs.c.status == outcome
    if outcome == "errored":  # a grader's error counts, as it does among a job's errors
        own = runs.alias("own")
        has_error = exists().where(own.c.number == runs.c.number, own.c.summary.contains('"error":"'))
        return (runs.c.status == "errored") | ((runs.c.status == "ungraded") & has_error)
    marked = select(feedback.c.run).where(IS_LAST_MARK, feedback.c.mark == outcome)
    # A copy shares the marks of its original. It is listed in its own job, and elsewhere the two count once.
    return (copies.COUNTED if is_of_job else runs.c.id).in_(marked)


def _last_marks(tx: Transaction, numbers: list[int]) -> dict[int, str]:
    given = select(runs.c.number, feedback.c.mark).join_from(runs, feedback, feedback.c.run == copies.COUNTED)
    rows = tx.all(given.where(one_of(runs.c.number, "numbers", numbers)).order_by(feedback.c.id))
    return {row.number: row.mark for row in rows}
