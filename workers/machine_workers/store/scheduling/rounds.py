"""These functions read the scores that a look needs, and carry out what it decides."""

from collections.abc import Sequence

from sqlalchemy import bindparam, exists, func, select

from machine_core.jobs.rounds import NextRound, Scores
from machine_core.jobs.spec import FanOut
from machine_core.records.base import Record
from machine_core.stats.stopping import Span
from machine_workers.store.database import tables
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.database.states import tasks_of
from machine_workers.store.database.tables import batch_calls, tasks
from machine_workers.store.scheduling import jobs
from machine_workers.store.scheduling.jobs import JOB_ROWS
from machine_workers.store.scheduling.results import tasks_at

_CELLS = JOB_ROWS.where(tables.jobs.c.parent == bindparam("race"))


class _Verdict(Record):
    """This is the little of a run's summary that a look reads."""

    status: str
    score: float | None = None


def scores_of(database: Database, job: str, fan_out: FanOut) -> Scores:
    """Read the trials up to the last that was begun. Any before it that has no score is counted as unscored."""
    assert fan_out.cases
    was_sent = exists().where(batch_calls.c.task == tasks.c.id, batch_calls.c.state != "waiting")
    is_begun = (tasks.c.attempt > 0) & ((tasks.c.state != "batched") | was_sent) | (tasks.c.state == "done")
    with database.read() as tx:
        last = tx.run(select(func.max(tasks.c.position)).where(tasks_of(job), is_begun)).scalar()
    runs, size = 0 if last is None else last + 1, fan_out.cases.size
    totals, graded = [0.0] * min(runs, size), [0] * min(runs, size)
    left_out, is_unscaled = set(), False
    for task in tasks_at(database, job, range(runs)):
        if task.state == "done" and task.result:
            verdict, place = _Verdict.model_validate_json(task.result), task.position % size
            if verdict.score is not None:
                totals[place] += verdict.score
                graded[place] += 1
            elif verdict.status == "left_out":
                left_out.add(place)
            elif verdict.status == "graded":
                is_unscaled = True
    trials = {place: len(range(place, runs, size)) for place in range(len(totals)) if place not in left_out}
    spans = {place: Span.of(totals[place], count, count - graded[place]) for place, count in trials.items()}
    return Scores(runs, spans, sum(count - graded[place] for place, count in trials.items()), sum(graded), is_unscaled)


def waiting_cells(tx: Transaction, race: str) -> Sequence[AnyRow]:
    return [cell for cell in tx.all(_CELLS, race=race) if jobs.awaits_a_look(cell)]


def let_out(tx: Transaction, looker: AnyRow, decided: NextRound) -> None:
    tx.update(tables.jobs, [{"id": looker.id, "queue": None, "headline": decided.headline}])
    for job, runs in decided.runs.items():
        row, fan_out = jobs.get(tx, job), jobs.spec_of(tx, job).fan_out
        assert fan_out
        more = runs - row.planned
        counts = {"planned": runs, "unlisted": row.unlisted + more, "withheld": row.withheld - more}
        tx.update(tables.jobs, [{"id": job, **counts, "queue": fan_out.queue}])
    tx.update(tables.jobs, [{"id": job, "dropped": True} for job in decided.dropped])
    jobs.add_own_tasks(tx, dict.fromkeys(decided.ended, "suite"))
