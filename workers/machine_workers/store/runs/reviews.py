"""People give verdicts on one criterion of a run, and take the runs that await one from a queue."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field
from sqlalchemy import exists, func, select

from machine_core.jobs.report import RunSummary
from machine_core.models.registry import placeholders
from machine_core.records.base import Record
from machine_core.records.errors import NotFound
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.lookup import by_id
from machine_workers.store.database.tables import reviews, runs
from machine_workers.store.runs import copies
from machine_workers.store.runs.copies import IS_WHOLE
from machine_workers.store.team import events
from machine_workers.store.team.events import Event


class CriterionVerdict(Record):
    criterion: str = Field(max_length=1000)
    passed: bool | None = Field(description="Null takes your verdict back.")


class CriterionReview(CriterionVerdict):
    run: str
    member: str
    at: float


def put(tx: Transaction, typed_id: str, member: str, verdict: CriterionVerdict) -> CriterionReview:
    """It replaces the member's earlier one."""
    run = RunSummary.model_validate_json(by_id(tx, select(*runs.c["id", "summary"]), runs, typed_id).summary)
    review = CriterionReview(**dict(verdict), run=copies.counted(tx, run.id), member=member, at=tx.now)
    if verdict.passed is None:
        own = (reviews.c[name] == getattr(review, name) for name in ("run", "criterion", "member"))
        tx.run(reviews.delete().where(*own))
        events.emit(tx, [_news(review)])
    elif verdict.criterion in run.scores:
        put_all(tx, [review])
    else:
        raise NotFound(f"Run {run.id} has no score on {excerpt(verdict.criterion)!r}. Run `machine grade` first.")
    return review


def put_all(tx: Transaction, given: Sequence[CriterionReview]) -> None:
    tx.upsert(reviews, list(map(dict, given)), "run", "criterion", "member")
    events.emit(tx, list(map(_news, given)))


def _news(review: CriterionReview) -> Event:
    mark = {True: "good", False: "bad", None: "cleared"}[review.passed]
    data = {"mark": mark, "member": review.member, "criterion": review.criterion}
    return Event(kind="run.feedback", run=review.run, data=data)


def of_run(tx: Transaction, run: str) -> list[CriterionReview]:
    """List them newest first."""
    rows = tx.all(select(reviews).where(reviews.c.run == run).order_by(reviews.c.at.desc()))
    return [CriterionReview(**row._mapping) for row in rows]


@dataclass(frozen=True)
class Queue:
    """This says where one member stands, on one criterion of one machine or one suite."""

    run: str | None  # the next to review
    number: int | None  # its place, from which a skip goes on
    reviewed: int
    last: CriterionReview | None
    last_number: int | None


def queue(tx: Transaction, member: str, criterion: str, before: int | None, **columns: str) -> Queue:
    """Go through the graded runs that are still whole, newest first. Echo's say nothing of a grader."""
    wanted = [runs.c[name] == value for name, value in columns.items() if value]
    own = reviews.c.run == runs.c.id, reviews.c.criterion == criterion, reviews.c.member == member
    waiting = select(*runs.c["id", "number", "summary"]).where(
        *wanted,
        runs.c.status == "graded",
        runs.c.harness.not_in(placeholders()),
        runs.c.summary.contains(f"{json.dumps(criterion, ensure_ascii=False)}:", autoescape=True),
        IS_WHOLE,
        ~exists().where(*own),
        copies.IS_COUNTED,
    )
    # A criterion may be named as one of a summary's own fields is.
    while head := tx.first(waiting.where(runs.c.number < (before or 2**62)).order_by(runs.c.number.desc()).limit(1)):
        if criterion in RunSummary.model_validate_json(head.summary).scores:
            break
        before = head.number
    done = select(reviews, runs.c.number, func.count().over().label("reviewed")).where(*own, *wanted)
    last = tx.first(done.order_by(reviews.c.at.desc()).limit(1))
    return Queue(
        run=head.id if head else None,
        number=head.number if head else None,
        reviewed=last.reviewed if last else 0,
        last=CriterionReview(**last._mapping) if last else None,
        last_number=last.number if last else None,
    )
