"""Pruning drops old events, trajectories and finished tasks. Scores, feedback and the ledger stay."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Select, exists, func, select

from machine_core.records.base import Record
from machine_workers.store.database.connection import Database, Transaction
from machine_workers.store.database.states import IN_FLIGHT
from machine_workers.store.database.tables import (
    batch_calls,
    case_sets,
    cases,
    events,
    feedback,
    jobs,
    reusable_runs,
    reviews,
    run_texts,
    runs,
    sample_cases,
    schedules,
    scorecards,
    steps,
    tasks,
    trajectories,
)
from machine_workers.store.runs import blobs
from machine_workers.store.runs.copies import IS_WHOLE

ERASED = "(pruned)"

# These fields of a stored record can quote a run.
_QUOTING = {"input", "output", "ending", "reason", "error", "quote", "cause"}
_QUOTING_LISTS = {"exceptions", "error_causes", "tracebacks"}
_BY_CRITERION = {"faults": "error", "scores": "score"}  # a user names their keys, so this says what the values are
_OF_ONE_CASE = '"size":1,'  # as in the JSON of a `CaseSet`
_SETS_AT_A_TIME = 2_000
_LONGEST_SUBMISSION = 60  # seconds from a job's `created_at` to its commit

_IS_SINGLE = runs.c.job.is_(None) | exists().where(jobs.c.id == runs.c.job, jobs.c.kind == "run")

# A suite's runs keep their beginnings and their reasons, since its cases stay in any event.
RUNS_WITH_TEXT = select(runs.c.id).where(_IS_SINGLE, ~IS_WHOLE, ~runs.c.summary.contains(f'"input":"{ERASED}"'))


_ROWS_AT_A_TIME = 2_000  # so that other writers get their turn


def erase_runs(tx: Transaction, ids: Sequence[str]) -> None:
    """Their text is erased in their own records, and in the results of the jobs that made or graded them."""
    found = tx.all(select(*runs.c["id", "job", "case_id"]).where(runs.c.id.in_(ids)))
    _rewrite(tx, runs.c.summary, runs.c.id.in_(ids), _erased)
    _rewrite(tx, scorecards.c.body, scorecards.c.run.in_(ids), _erased)
    _rewrite(tx, tasks.c.result, tasks.c.run.in_(ids), _erased)
    made_them = jobs.c.id.in_([run.job for run in found if run.job])
    _rewrite(tx, jobs.c.result, made_them, _erased)
    tx.run(jobs.update().where(made_them).values(rejection=None))
    _forget_texts(tx, ids)
    names = {name for run in found for name in (run.id, run.case_id) if name}

    def without_these(report: dict[str, Any]) -> dict[str, Any]:
        field, key = ("cases", "id") if "cases" in report else ("differences", "run")
        entries = [_erased(one) if one[key] in names else one for one in report[field]]
        return report if entries == report[field] else _erased(report) | {field: entries}

    graded_in = select(scorecards.c.job).where(scorecards.c.run.in_(ids))
    read_them = (jobs.c.kind == "agree") | ((jobs.c.kind == "grade") & jobs.c.id.in_(graded_in))
    _rewrite(tx, jobs.c.result, read_them, without_these)


def _forget_texts(tx: Transaction, ids: Sequence[str]) -> None:
    from machine_workers.store.runs import text_index  # Every command imports this module, and few need the index.

    text_index.forget(tx, ids)


def _rewrite(tx: Transaction, column: Column[Any], wanted: ColumnElement[bool], change: Callable[[Any], Any]) -> None:
    keys = column.table.primary_key.columns
    for *key, body in tx.all(select(*keys, column).where(wanted, column.is_not(None))):
        changed = json.dumps(change(json.loads(body)), ensure_ascii=False, separators=(",", ":"))
        if changed != body:
            is_this_row = (one == value for one, value in zip(keys, key, strict=True))
            tx.run(column.table.update().where(*is_this_row).values({column: changed}))


def _erased(value: Any, name: str = "") -> Any:
    match value:
        case str() if name in _QUOTING:
            return ERASED
        case dict() if name in _QUOTING_LISTS:
            return {}
        case dict():
            return {key: _erased(part, _BY_CRITERION.get(name) or key) for key, part in value.items()}
        case list():
            return list(map(_erased, value))
    return value


def drop_single_inputs(database: Database, abandoned: Select[Any]) -> None:
    """A served request or a `machine run` stores its input as a set of one case, even if it is then refused."""
    singles = select(case_sets.c.hash).join_from(case_sets, cases, cases.c.case_set == case_sets.c.hash)
    with database.read() as tx:
        began = tx.now
        unused = set(tx.run(singles.where(case_sets.c.size == 1, cases.c.id == "input")).scalars())
        if not unused:
            return
        unused -= _singles_in(tx, jobs.c.spec, jobs.c.id.not_in(abandoned)) | _singles_in(tx, schedules.c.body)
        unused.difference_update(tx.run(select(runs.c.case_set).where(IS_WHOLE).distinct()).scalars())
    is_recent = jobs.c.resumed_at > began - _LONGEST_SUBMISSION, jobs.c.id.not_in(abandoned)
    hashes = sorted(unused)
    for start in range(0, len(hashes), _SETS_AT_A_TIME):
        with database.write() as tx:
            named = _singles_in(tx, jobs.c.spec, *is_recent)
            batch = [hash for hash in hashes[start : start + _SETS_AT_A_TIME] if hash not in named]
            tx.run(cases.delete().where(cases.c.case_set.in_(batch)))
            tx.run(case_sets.delete().where(case_sets.c.hash.in_(batch)))


def _singles_in(tx: Transaction, column: Column[Any], *wanted: ColumnElement[bool]) -> set[str]:
    """Find the hashes of the sets of one case that some stored specs name."""
    bodies = tx.run(select(column).where(column.contains(_OF_ONE_CASE), *wanted)).scalars()
    return {hash for body in bodies for hash in re.findall(f'"hash":"([0-9a-f]+)",{_OF_ONE_CASE}', body)}


class Pruned(Record):
    events: int
    trajectories: int
    tasks: int = 0


def prune(database: Database, older_than: float, *, dry_run: bool) -> Pruned:
    with database.read() as tx:
        cutoff = tx.now - older_than
    # Nobody comes back for a served request that failed or timed out, so it goes although it is unfinished.
    # A request is answered before its job has a report, and the process may have ended in between.
    in_flight, has_failed = tasks.alias("in_flight"), jobs.c.errors == jobs.c.planned
    abandoned = select(jobs.c.id).where(
        jobs.c.kind == "run",
        jobs.c.status.in_(("done", "failed", "cancelled")) | ((jobs.c.status == "paused") & has_failed),
        func.coalesce(jobs.c.ended_at, jobs.c.paused_at) < cutoff,
        ~exists().where(in_flight.c.state.in_(IN_FLIGHT), in_flight.c.job == jobs.c.id),
    )
    old = {
        "events": (events.c.id, select(events.c.id).where(events.c.at < cutoff)),
        "tasks": (tasks.c.id, _old_tasks(cutoff, abandoned)),  # first, or a resume could make a dropped run again
        "trajectories": (trajectories.c.run, _old_runs(cutoff, abandoned)),
    }
    if dry_run:
        return Pruned(**{name: _count(database, rows) for name, (_, rows) in old.items()})
    pruned = Pruned(**{name: _in_batches(database, key, rows, _drop) for name, (key, rows) in old.items()})
    with database.write() as tx:
        tx.run(reusable_runs.delete().where(reusable_runs.c.root.in_(_settled_roots(cutoff))))
    _in_batches(database, runs.c.id, RUNS_WITH_TEXT, lambda tx, _, ids: erase_runs(tx, ids))
    _purge_text_index(database)
    # One that succeeded keeps its tasks, so that a resume can still write its report.
    is_answered = (jobs.c.kind == "run") & (jobs.c.finished == jobs.c.planned) & (jobs.c.paused_at < cutoff)
    drop_single_inputs(database, select(jobs.c.id).where(is_answered | jobs.c.id.in_(abandoned.correlate(None))))
    return pruned


def _purge_text_index(database: Database) -> None:
    has_more = True
    while has_more:
        with database.write() as tx:
            has_more = tx.purge_text_index(run_texts)


def _settled_roots(cutoff: float) -> Select[Any]:
    with_errors = select(jobs.c.root).where(jobs.c.errors > 0).correlate(None)
    is_old = jobs.c.reuse.is_not(None), jobs.c.status == "done", jobs.c.ended_at < cutoff
    return select(jobs.c.id).where(*is_old, jobs.c.id.not_in(with_errors))


def _old_tasks(cutoff: float, abandoned: Select[Any]) -> Select[Any]:
    """A job that a resume would change keeps its tasks."""
    relatives = jobs.alias("relatives")
    unsettled = (relatives.c.status != "done") | (relatives.c.errors > 0) | (relatives.c.ended_at >= cutoff)
    settled = select(jobs.c.id).where(~exists().where(relatives.c.root == jobs.c.root, unsettled))
    is_settled = (tasks.c.state == "done") & exists(settled.where(jobs.c.id == tasks.c.job))
    return select(tasks.c.id).where(is_settled | exists(abandoned.where(jobs.c.id == tasks.c.job)))


def _old_runs(cutoff: float, abandoned: Select[Any]) -> Select[Any]:
    """An unfinished trial goes on from its run, a later stage may read an earlier one's, and people need context."""
    is_open = tasks.c.state != "done", tasks.c.run.is_not(None), ~exists(abandoned.where(jobs.c.id == tasks.c.job))
    root = jobs.alias("root")
    may_go_on = (root.c.status != "done") & root.c.reason_code.is_distinct_from("failed_for_good")
    is_needed = (root.c.status == "running") | (jobs.c.parent.is_not(None) & may_go_on)
    taker = jobs.alias("taker")
    to_be_reused = select(reusable_runs.c.run).where(taker.c.id == reusable_runs.c.root, taker.c.status != "done")
    return (
        select(trajectories.c.run)
        .join_from(trajectories, runs, runs.c.id == trajectories.c.run)
        .where(runs.c.job.is_not(None) | (runs.c.status != "running"))
        .where(runs.c.started_at < cutoff, runs.c.id.not_in(select(tasks.c.run).where(*is_open)))
        .where(~exists().where(feedback.c.run == runs.c.id), ~exists().where(reviews.c.run == runs.c.id))
        .where(~exists().where(sample_cases.c.run == runs.c.id, sample_cases.c.drawn_at.is_not(None)))
        .where(runs.c.id.not_in(to_be_reused))
        .where(~exists().where(jobs.c.id == runs.c.job, root.c.id == jobs.c.root, is_needed))
    )


def _count(database: Database, rows: Select[Any]) -> int:
    with database.read() as tx:
        return int(tx.run(select(func.count()).select_from(rows.subquery())).scalar_one())


def _in_batches(
    database: Database,
    key: Column[Any],
    rows: Select[Any],
    change: Callable[[Transaction, Column[Any], Sequence[Any]], None],
) -> int:
    """Return how many rows were changed. Each batch is checked again under the lock, since a job may have resumed."""
    changed, rest = 0, rows
    while True:
        with database.read() as tx:
            keys = tx.run(rest.order_by(key).limit(_ROWS_AT_A_TIME)).scalars().all()
        if not keys:
            return changed
        with database.write() as tx:
            still_old = tx.run(rows.where(key.in_(keys))).scalars().all()
            change(tx, key, still_old)
        changed, rest = changed + len(still_old), rows.where(key > keys[-1])


def _drop(tx: Transaction, key: Column[Any], keys: Sequence[Any]) -> None:
    tx.run(key.table.delete().where(key.in_(keys)))
    if key.table is tasks:
        tx.run(batch_calls.delete().where(batch_calls.c.task.in_(keys), batch_calls.c.state != "held"))
    if key.table is trajectories:
        tx.run(steps.delete().where(steps.c.run.in_(keys)))
        blobs.release_all(tx, keys)
        _forget_texts(tx, keys)
