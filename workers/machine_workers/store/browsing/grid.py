"""A job's tasks as cases × trials, and why some of them errored."""

from dataclasses import dataclass

from sqlalchemy import func, select

from machine_workers.store.database import AnyRow, Transaction
from machine_workers.store.states import tasks_of
from machine_workers.store.tables import jobs, runs, tasks

_MOST_CELLS, _MOST_CASES, _MOST_TRIALS = 1_000, 200, 40
_MOST_CAUSES = 20


@dataclass(frozen=True)
class Grid:
    """A window on it. Cases and trials count from 0."""

    all_cases: int
    all_trials: int
    cases: range
    trials: range
    rows: list[list[AnyRow]]

    @property
    def window(self) -> tuple[int, int]:
        return _window(self.all_trials)


def _window(all_trials: int) -> tuple[int, int]:
    trials = min(all_trials, _MOST_TRIALS)
    return min(_MOST_CASES, _MOST_CELLS // trials), trials


def grid(tx: Transaction, job: AnyRow, first_case: int, first_trial: int) -> Grid | None:
    """None for a job that fans out no tasks."""
    last = job.planned and tx.first(select(tasks.c.trial).where(tasks_of(job.id), tasks.c.position == job.planned - 1))
    if not last:
        return None
    size = job.planned // last.trial
    most_cases, most_trials = _window(last.trial)
    cases, trials = range(size)[first_case:][:most_cases], range(last.trial)[first_trial:][:most_trials]
    positions = [[trial * size + case for trial in trials] for case in cases if trials]
    query = (
        select(*tasks.c["position", "state", "case_id", "trial", "run"], runs.c.score)
        .outerjoin_from(tasks, runs, runs.c.id == tasks.c.run)
        .where(tasks_of(job.id), tasks.c.position.in_([position for row in positions for position in row]))
    )
    cells = {cell.position: cell for cell in tx.all(query)}
    return Grid(size, last.trial, cases, trials, [[cells[position] for position in row] for row in positions])


def error_causes(tx: Transaction, job: AnyRow) -> list[AnyRow]:
    """Over the job and all below it, commonest first: `error`, how many `tasks`, and a `run` to look at."""
    below = select(jobs.c.id).where(jobs.c.root == job.root, jobs.c.lineage.contains(job.id))
    count = func.count().label("tasks")
    query = (
        select(tasks.c.error, count, func.min(tasks.c.run).label("run"))
        .where(tasks.c.state == "errored", tasks.c.job.in_(below))
        .group_by(tasks.c.error)
    )
    return list(tx.all(query.order_by(count.desc(), tasks.c.error).limit(_MOST_CAUSES)))
