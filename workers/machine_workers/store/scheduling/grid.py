"""A job's tasks as cases × trials, and why some of them errored."""

from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import func, select

from machine_workers.store.database import tables
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import tasks_of
from machine_workers.store.database.tables import jobs, runs, tasks
from machine_workers.store.scheduling.jobs import spec_of

_MOST_CELLS, _MOST_CASES, _MOST_TRIALS = 1_000, 200, 40
_MOST_CAUSES = 20


class Cell(NamedTuple):
    state: str
    case_id: str | None
    trial: int
    run: str | None = None
    score: float | None = None


@dataclass(frozen=True)
class Grid:
    """This is a window on a job's tasks. Cases and trials count from 0."""

    all_cases: int
    all_trials: int
    cases: range
    trials: range
    rows: list[list[Cell]]

    @property
    def window(self) -> tuple[int, int]:
        return _window(self.all_trials)


def _window(all_trials: int) -> tuple[int, int]:
    trials = min(all_trials, _MOST_TRIALS)
    return min(_MOST_CASES, _MOST_CELLS // trials), trials


def grid(tx: Transaction, job: AnyRow, first_case: int, first_trial: int) -> Grid | None:
    """This gives None for a job that fans out no tasks, or whose tasks have been pruned."""
    is_pruned = job.finished and not tx.first(select(tasks.c.id).where(tasks_of(job.id)).limit(1))
    if is_pruned or not (fan_out := job.planned and spec_of(tx, job.id).fan_out):
        return None
    size = job.planned // fan_out.trials
    most_cases, most_trials = _window(fan_out.trials)
    cases, trials = range(size)[first_case:][:most_cases], range(fan_out.trials)[first_trial:][:most_trials]
    query = (
        select(tasks.c.position, *tasks.c["state", "case_id", "trial", "run"], runs.c.score)
        .outerjoin_from(tasks, runs, runs.c.id == tasks.c.run)
        .where(tasks_of(job.id), tasks.c.position.in_([trial * size + case for trial in trials for case in cases]))
    )
    listed = {position: Cell(*rest) for position, *rest in tx.all(query)}
    in_view = (tables.cases.c.case_set == (fan_out.cases and fan_out.cases.hash)) & tables.cases.c.position.in_(cases)
    ids = {row.position: row.id for row in tx.all(select(*tables.cases.c["position", "id"]).where(in_view))}

    def cell(case: int, trial: int) -> Cell:
        return listed.get(trial * size + case) or Cell("pending", ids.get(case), trial + 1)

    return Grid(
        size, fan_out.trials, cases, trials, [[cell(case, trial) for trial in trials] for case in cases if trials]
    )


def error_causes(tx: Transaction, job: AnyRow) -> list[AnyRow]:
    """List each `error` in the job and below it, commonest first, with how many `tasks` had it and a `run` to see."""
    below = select(jobs.c.id).where(jobs.c.root == job.root, jobs.c.lineage.contains(job.id))
    count = func.count().label("tasks")
    query = (
        select(tasks.c.error, count, func.min(tasks.c.run).label("run"))
        .where(tasks.c.state == "errored", tasks.c.job.in_(below))
        .group_by(tasks.c.error)
    )
    return list(tx.all(query.order_by(count.desc(), tasks.c.error).limit(_MOST_CAUSES)))
