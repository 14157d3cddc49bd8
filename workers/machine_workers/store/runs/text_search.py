"""The index says which runs have a phrase, and each run itself says where. Those that the index lacks are read."""

from collections.abc import Iterator
from heapq import merge

from sqlalchemy import ColumnElement, func, select, true

from machine_core.jobs.report import RunSummary
from machine_core.records.text import well_formed
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import runs
from machine_workers.store.runs import text_index
from machine_workers.store.runs.phrases import Phrase
from machine_workers.store.runs.runs import newest
from machine_workers.store.runs.search import Hit, TextMatch
from machine_workers.store.runs.text_index import IS_DUE, IS_UNINDEXED

# A common phrase fills its page from the newest runs, so the index need not list all of its hits.
_NEWEST_FIRST = 2_000
_MOST_DUE_TO_READ = 200  # A job goes on storing runs while the index catches up.
_BEFORE, _AFTER = 40, 120


def hits(tx: Transaction, text: str, wanted: list[ColumnElement[bool]], at_a_time: int) -> tuple[Iterator[Hit], int]:
    """Give the hits, newest first, and the number of runs that could not be searched yet."""
    phrase = Phrase(text)
    due = tx.run(select(func.count()).where(IS_DUE, *wanted)).scalar_one()
    unsearched = due if due > _MOST_DUE_TO_READ else 0
    # These are listed before the index is asked, so none is missed if another process indexes it meanwhile.
    unindexed = newest(tx, [*wanted, IS_UNINDEXED, ~IS_DUE if unsearched else true()], None)
    rows = merge(unindexed, _indexed(tx, phrase, wanted, at_a_time), key=lambda row: -row.number)
    return _located(tx, phrase, rows), unsearched


def _indexed(tx: Transaction, phrase: Phrase, wanted: list[ColumnElement[bool]], at_a_time: int) -> Iterator[AnyRow]:
    last = next((row.number for row in newest(tx, wanted, 1)), 0)
    for floor in (max(last - _NEWEST_FIRST, 0), 0):
        while last > floor:
            rows = newest(tx, [*wanted, runs.c.number.in_(text_index.holding(tx, phrase, floor + 1, last))], at_a_time)
            yield from rows
            last = rows[-1].number - 1 if len(rows) == at_a_time else floor


def _located(tx: Transaction, phrase: Phrase, rows: Iterator[AnyRow]) -> Iterator[Hit]:
    seen = None
    for row in rows:
        if row.number != seen and (match := match_in(tx, RunSummary.model_validate_json(row.summary), phrase)):
            yield row, match
        seen = row.number


def match_in(tx: Transaction, run: RunSummary, phrase: Phrase) -> TextMatch | None:
    for place, said in text_index.texts_of(tx, run):
        if span := phrase.span_in(said):
            return _with_its_line(place, said, *span)
    return None


def _with_its_line(place: str, said: str, start: int, end: int) -> TextMatch:
    before = said[max(start - _BEFORE, 0) : start].rpartition("\n")[2]
    after = said[end : end + _AFTER].partition("\n")[0]
    before, after = "…" * (len(before) < start) + before, after + "…" * (end + len(after) < len(said))
    return TextMatch(
        place=place, before=well_formed(before), text=well_formed(said[start:end]), after=well_formed(after)
    )
