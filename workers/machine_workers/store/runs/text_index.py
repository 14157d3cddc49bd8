"""The text index is filled after runs are stored, so that no trial waits for it.

Storing a run sets its `unindexed_at`, and indexing clears that. So a search always knows what the index lacks.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, bindparam, select

from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import RunSummary
from machine_core.records.messages import AssistantMessage, Message, ToolResult, UserMessage
from machine_core.records.run import Run
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.database.tables import run_texts, runs
from machine_workers.store.runs.phrases import MOST_TERMS, Phrase, terms_of
from machine_workers.store.runs.runs import scorecards_of, whole

IS_UNINDEXED = runs.c.unindexed_at.is_not(None)
IS_DUE = IS_UNINDEXED & (runs.c.status != "running")  # A run under way changes at every step.

# A long run takes several rows, whose ids follow from its number. They overlap, so that no phrase is cut in two.
_ROWS_OF_A_RUN = 2**20
_TERMS_IN_A_ROW = 3_800
# These bound how long other writers wait.
_RUNS_AT_A_TIME, _CHARACTERS_AT_A_TIME = 200, 500_000

_DUE = select(*runs.c["number", "unindexed_at", "summary"]).where(IS_DUE).order_by(runs.c.number.desc())
_STAMPS = select(*runs.c["number", "unindexed_at"]).where(one_of(runs.c.number, "numbers"))
_DROP_ROWS = run_texts.delete().where(one_of(run_texts.c.rowid, "rowids"))
_MAKE_DUE = runs.update().where(one_of(runs.c.id, "runs")).values(unindexed_at=bindparam("now"))

_indexing = threading.Lock()  # Two threads would only do the same work twice.


@dataclass(frozen=True)
class _Entry:
    number: int
    unindexed_at: float
    rows: list[str]


def catch_up(database: Database, seconds: float) -> bool:
    """Index runs for about so long, newest first. Return whether all that were due have been indexed."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0 and _indexing.acquire(timeout=left):
        try:
            with database.read() as tx:
                due = tx.all(_DUE.limit(_RUNS_AT_A_TIME))
                entries = list(_entries(tx, due))
            if entries:
                with database.write() as tx:
                    _put(tx, entries)
        finally:
            _indexing.release()
        if len(entries) == len(due) < _RUNS_AT_A_TIME:
            return True
    return False


def _entries(tx: Transaction, due: Sequence[AnyRow]) -> Iterator[_Entry]:
    room = _CHARACTERS_AT_A_TIME
    for run in due:
        summary = RunSummary.model_validate_json(run.summary)
        terms = terms_of(text for _, text in texts_of(tx, summary))
        starts = range(0, len(terms), _TERMS_IN_A_ROW)
        rows = [f" {' '.join(terms[start : start + _TERMS_IN_A_ROW + MOST_TERMS])} " for start in starts]
        yield _Entry(run.number, run.unindexed_at, rows)
        if (room := room - sum(map(len, rows))) < 0:
            return
        time.sleep(0)  # A page that is being served gets the interpreter.


def _put(tx: Transaction, entries: Sequence[_Entry]) -> None:
    """A run that has been stored again or pruned since it was read stays due."""
    stamps = {row.number: row.unindexed_at for row in tx.all(_STAMPS, numbers=[one.number for one in entries])}
    current = [one for one in reversed(entries) if stamps[one.number] == one.unindexed_at]
    _drop_rows(tx, [one.number for one in current])
    rows = [(one.number * _ROWS_OF_A_RUN + place, terms) for one in current for place, terms in enumerate(one.rows)]
    tx.insert(run_texts, [{"rowid": rowid, "terms": terms} for rowid, terms in rows])
    tx.update(runs, [{"number": one.number, "unindexed_at": None} for one in current])


def forget(tx: Transaction, ids: Sequence[str]) -> None:
    """Take these runs' text out of the index. Whatever they still hold is indexed anew."""
    _drop_rows(tx, tx.run(_MAKE_DUE.returning(runs.c.number), runs=list(ids), now=tx.now).scalars().all())


def _drop_rows(tx: Transaction, numbers: Sequence[int]) -> None:
    """Drop each run's first row, then each second one, and so on. Given ranges in a join, FTS5 would read every row."""
    place = 0
    while tx.run(_DROP_ROWS, rowids=[number * _ROWS_OF_A_RUN + place for number in numbers]).rowcount:
        place += 1


def holding(tx: Transaction, phrase: Phrase, oldest: int, newest: int) -> Select[int]:
    """Select the numbers of the runs in that range which have the phrase, as far as the index knows."""
    in_range: ColumnElement[bool] = run_texts.c.rowid.between(oldest * _ROWS_OF_A_RUN, (newest + 1) * _ROWS_OF_A_RUN)
    has_it = tx.has_terms(run_texts.c.terms, phrase.terms, ends_in_prefix=phrase.ends_in_prefix)
    rows = select((run_texts.c.rowid // _ROWS_OF_A_RUN).label("number")).where(has_it, in_range)
    # Otherwise PostgreSQL may walk through the runs, and ask the index about each.
    return select(rows.cte("hits").prefix_with("MATERIALIZED", dialect="postgresql").c.number)


def texts_of(tx: Transaction, summary: RunSummary) -> Iterator[tuple[str, str]]:
    """Give all that a search looks in, each text with the name of its place."""
    yield "Error", summary.error or ""
    if run := whole(tx, summary.id):
        yield from _texts_in_run(run)
    else:
        yield from {"Input": summary.input, "Reply": summary.output}.items()
    for age, scorecard in enumerate(scorecards_of(tx, summary.id)):
        yield from _texts_in_scorecard(scorecard, "Earlier grader" if age else "Grader")
    yield from {"Case": summary.case_id or "", "Id": summary.id}.items()


def _texts_in_run(run: Run) -> Iterator[tuple[str, str]]:
    for messages in (run.history, *run.earlier_attempts, run.trajectory):
        for message in messages:
            yield from _texts_in_message(message)
    yield "Input", run.input
    yield from (("Failed request", request.error or "") for request in run.failed_requests)


def _texts_in_message(message: Message) -> Iterator[tuple[str, str]]:
    if isinstance(message, UserMessage):
        yield "Input", message.text
    elif isinstance(message, ToolResult):
        yield f"Result of {message.name}", message.text
    elif isinstance(message, AssistantMessage):
        for sent in message.sent.added if message.sent else ():
            yield from () if isinstance(sent, int) else _texts_in_message(sent)
        yield from {"Reasoning": message.reasoning, "Reply": message.text, "Error": message.loop_fault or ""}.items()
        for call in message.tool_calls:
            values = [call.arguments] if (parsed := call.parsed_arguments) is None else _values_in(parsed)
            yield from ((f"Call of {call.name}", text) for text in (call.name, *values))


def _values_in(arguments: object) -> Iterator[str]:
    """Give them as the tool got them, without JSON's keys and escapes."""
    waiting = [arguments]
    while waiting:
        match value := waiting.pop():
            case dict():
                waiting += reversed(value.values())
            case list():
                waiting += reversed(value)
            case str() | int() | float():
                yield str(value)


def _texts_in_scorecard(scorecard: Scorecard, grader: str) -> Iterator[tuple[str, str]]:
    yield from ((f"{grader}’s reason on {name}", reason) for name, reason in scorecard.reasons.items())
    yield from ((f"{grader}’s error on {name}", fault) for name, fault in scorecard.faults.items())
    yield from ((f"{grader}’s failed request", request.error or "") for request in scorecard.requests)
