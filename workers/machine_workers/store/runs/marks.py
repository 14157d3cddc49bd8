"""A run's last mark counts, and can be taken back. Marked and failed runs are worth a case."""

from typing import Literal

from pydantic import Field
from sqlalchemy import ColumnElement, Table, func, or_, select, true

from machine_core.models.registry import placeholders
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.messages import AssistantMessage, UserMessage
from machine_core.records.run import Run
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.lookup import Page, by_id, page_of
from machine_workers.store.database.tables import cases, feedback, jobs, reviews, runs
from machine_workers.store.runs import copies
from machine_workers.store.runs.runs import whole
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

Reason = Literal["marked", "corrected", "failed"]
Given = Literal["mark", "correction", "review"]

_PAGE = 100  # runs are read whole

IS_LAST_MARK = feedback.c.id.in_(select(func.max(feedback.c.id)).group_by(feedback.c.run).correlate(None))
_LAST = select(feedback).where(feedback.c.run == runs.c.id).order_by(feedback.c.id.desc()).limit(1).correlate(runs)
LAST_MARK = _LAST.with_only_columns(feedback.c.mark).scalar_subquery()
_LAST_CORRECTION = _LAST.with_only_columns(feedback.c.text).where(feedback.c.mark == "correct").scalar_subquery()

_REASONS: dict[Reason, ColumnElement[bool]] = {
    "marked": LAST_MARK.in_(("good", "bad")),
    "corrected": (LAST_MARK != "good") & _LAST_CORRECTION.is_not(None),
    "failed": runs.c.passed.is_(False),
}
_GIVEN: dict[Given, tuple[Table, ColumnElement[bool]]] = {
    "mark": (feedback, feedback.c.mark != "correct"),
    "correction": (feedback, feedback.c.mark == "correct"),
    "review": (reviews, true()),
}


class Cleared(Record):
    run: str
    marks: int = Field(description="Of all kinds.")
    kinds: dict[Given, int] = Field(default_factory=dict)


class CaseSource(Record):
    """This is a run as a case."""

    run: str
    case: Case | None = Field(description="Null once the run has been pruned.")
    is_corrected: bool = False
    held_out: bool | None = Field(description="Which side of the split a suite ran it on. Null if none did.")


def clear(tx: Transaction, typed_id: str, member: str, only: Given | None, *, everyone: bool) -> Cleared:
    run = copies.counted(tx, by_id(tx, select(runs.c.id), runs, typed_id).id)
    counts: dict[Given, int] = {}
    for kind, (table, is_of_kind) in _GIVEN.items():
        if only in (None, kind):
            whose = true() if everyone else table.c.member == member
            counts[kind] = tx.run(table.delete().where(table.c.run == run, is_of_kind, whose)).rowcount
    count = sum(counts.values())
    if count:
        data = {"mark": "cleared", "member": member, "only": only}
        events.emit(tx, [Event(kind="run.feedback", run=run, data=data)])
    return Cleared(run=run, marks=count, kinds=counts)


def case_sources(
    tx: Transaction, project: str, machine: str, only: Reason | None, since: float, before: int | None
) -> Page[CaseSource]:
    """List them newest first."""
    query = (
        select(*runs.c["number", "id", "held_out"], jobs.c.kind, cases.c.body.label("case"))
        .add_columns(LAST_MARK.label("mark"), _LAST_CORRECTION.label("correction"))
        .outerjoin_from(runs, jobs, jobs.c.id == runs.c.job)
        .outerjoin(cases, (cases.c.case_set == runs.c.case_set) & (cases.c.position == runs.c.case_position))
        .where(runs.c.project == project, runs.c.machine == machine, runs.c.started_at >= since, copies.IS_COUNTED)
        .where(runs.c.harness.not_in(placeholders()), _REASONS[only] if only else or_(*_REASONS.values()))
    )
    if before is not None:
        query = query.where(runs.c.number < before)
    rows = tx.all(query.order_by(runs.c.number.desc()).limit(_PAGE + 1))
    return page_of(rows, _PAGE, lambda row: _source(tx, row), "number")


def _source(tx: Transaction, row: AnyRow) -> CaseSource:
    held_out = row.held_out if row.kind == "suite" else None
    if (run := whole(tx, row.id)) is None:
        return CaseSource(run=row.id, case=None, held_out=held_out)
    is_corrected = row.mark != "good" and row.correction is not None
    expected = row.correction if is_corrected else run.expected
    if row.mark == "good" and expected is None:
        expected = run.output
    # A stored case has its tests too.
    given = Case.model_validate_json(row.case) if row.case else _asked(run)
    case = given.model_copy(update={"id": f"run-{row.id}", "expected": expected, "metadata": run.metadata})
    return CaseSource(run=row.id, case=case, is_corrected=is_corrected, held_out=held_out)


def _asked(run: Run) -> Case:
    """A later exchange of a talk comes with the earlier ones, without their reasoning and costs."""
    chat = [
        AssistantMessage(text=said.text, tool_calls=said.tool_calls) if isinstance(said, AssistantMessage) else said
        for said in run.history
    ]
    messages = [*chat, UserMessage(text=run.input)] if chat else []
    return Case(id=run.id, input=run.input, input_messages=messages, files=run.files)
