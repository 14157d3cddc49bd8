"""A budget should buy finished runs. When money gets short, it goes to those that are furthest along."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from sqlalchemy import Text, bindparam, cast, func, select

from machine_core.records.money import Nanos
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import jobs, tasks

RUNS_TO_GO_BY = 64

# A run that has outspent all known ones is taken to be a tenth done. So a job spends a tenth of its money unhindered.
_STILL_TO_COME = 9

# Each job's tasks come as one text, since SQLite's driver lets go of the interpreter at every row.
_SPENDING = func.aggregate_strings(cast(tasks.c.spent, Text) + ":" + cast(tasks.c.id, Text), " ").label("tasks")
_UNDER_WAY = (
    select(*jobs.c["run_costs", "first_task_cost"], _SPENDING)
    .join_from(tasks, jobs, jobs.c.id == tasks.c.job)
    .where(tasks.c.state == "running", tasks.c.position >= 0, jobs.c.root == bindparam("root"))
    .group_by(jobs.c.id)
)


class RunCosts:
    """These are the costs of a job's latest runs or, until one has ended, of its machine's stored runs."""

    def __init__(self, job: AnyRow) -> None:
        self._costs: list[Nanos] = sorted(json.loads(job.run_costs or "[]"))
        self._sums = [0, *accumulate(self._costs)]
        self._guess: Nanos = 0 if self._costs else job.first_task_cost

    def likely_rest(self, spent: Nanos) -> Nanos:
        """Go by the runs that cost more than this one has so far. Cheap runs end first, and say nothing about it."""
        cheaper = bisect_right(self._costs, spent)
        if dearer := len(self._costs) - cheaper:
            return (self._sums[-1] - self._sums[cheaper]) // dearer - spent
        return max(self._guess, _STILL_TO_COME * (spent - max(self._costs, default=0)))


def with_ended_runs(job: AnyRow, costs: Sequence[Nanos]) -> str:
    """Give a job's new `run_costs`. Its count of finished runs includes these already."""
    own = json.loads(job.run_costs or "[]") if job.finished > len(costs) else []
    return json.dumps([*own, *costs][-RUNS_TO_GO_BY:])


def is_short(spent: Nanos, unspent: Nanos) -> bool:
    return _STILL_TO_COME * spent > unspent


def needs(tx: Transaction, root: str) -> dict[int, Nanos]:
    """Say for each task under way what it and all those ahead of it may yet cost. The very first needs no proof."""
    under_way = []
    for job in tx.all(_UNDER_WAY, root=root):
        costs = RunCosts(job)
        spending = (map(int, task.split(":")) for task in job.tasks.split())
        under_way += [(-spent, task, costs.likely_rest(spent)) for spent, task in spending]
    under_way.sort()
    totals = accumulate(rest for _, _, rest in under_way)
    return dict([(task, total) for (_, task, _), total in zip(under_way, totals, strict=True)][1:])
