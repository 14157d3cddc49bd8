"""These queries find the runs that may be learned from."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, case, func, select

from machine_core.improve.train.examples import ScoredRun
from machine_core.models.registry import placeholders
from machine_core.records.run import Run
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.lookup import Page, page_of
from machine_workers.store.database.tables import checkpoints, runs, trajectories
from machine_workers.store.runs import blobs
from machine_workers.store.runs.copies import IS_COUNTED
from machine_workers.store.runs.marks import LAST_MARK

PAGE = 100  # runs come whole

_SCORE = case((LAST_MARK == "good", 1.0), else_=runs.c.score)  # a person's word outranks the rubric's


@dataclass(frozen=True)
class GoodRunFilter:
    project: str
    machine: str
    min_score: float = 1
    since: float = 0
    base_model: str | None = None  # only its runs, and those of its checkpoints


def find_good_runs(tx: Transaction, wanted: GoodRunFilter, before: int | None) -> Page[ScoredRun]:
    """The newest comes first."""
    query = _good(select(runs.c.number, _SCORE.label("score"), trajectories.c.body), wanted)
    if before is not None:
        query = query.where(runs.c.number < before)
    rows = tx.all(query.order_by(runs.c.number.desc()).limit(PAGE + 1))

    def scored(row: Any) -> ScoredRun:
        return ScoredRun(run=Run.model_validate_json(blobs.joined(tx, row.body)), score=row.score)

    return page_of(rows, PAGE, scored, "number")


def count_good_runs(tx: Transaction, wanted: GoodRunFilter) -> int:
    return int(tx.run(_good(select(func.count()), wanted)).scalar_one())


def _good(query: Select[*tuple[Any, ...]], wanted: GoodRunFilter) -> Select[*tuple[Any, ...]]:
    query = query.join_from(runs, trajectories, trajectories.c.run == runs.c.id).where(
        runs.c.project == wanted.project,
        runs.c.machine == wanted.machine,
        (runs.c.status == "graded") | ((runs.c.status == "ungraded") & (LAST_MARK == "good")),
        wanted.min_score <= _SCORE,
        runs.c.started_at >= wanted.since,
        runs.c.held_out.is_(False),
        IS_COUNTED,
        runs.c.harness.not_in(placeholders()),
        func.coalesce(LAST_MARK, "good") == "good",  # a corrected reply was wrong too
    )
    if wanted.base_model is None:
        return query
    descendants = select(checkpoints.c.path).where(checkpoints.c.base_model == wanted.base_model)
    model = func.substr(runs.c.model, func.length(runs.c.model) - len(wanted.base_model))  # with the colon before it
    is_base = (runs.c.model == wanted.base_model) | (model == f":{wanted.base_model}")  # on whichever provider
    return query.where(is_base | runs.c.model.in_(descendants))
