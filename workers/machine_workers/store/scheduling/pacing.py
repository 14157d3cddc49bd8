"""A budget should buy finished runs. When money gets short, it goes to those that are furthest along."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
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
    select(*jobs.c["run_costs", "first_task_cost", "finished"], _SPENDING)
    .join_from(tasks, jobs, jobs.c.id == tasks.c.job)
    .where(tasks.c.state == "running", tasks.c.position >= 0, jobs.c.root == bindparam("root"))
    .group_by(jobs.c.id)
)


def likely_rests(job: AnyRow, under_way: Mapping[Nanos, int]) -> dict[Nanos, Nanos]:
    """Estimate what a run will still cost, by what it has spent: 0, or any amount that runs `under_way` have.

    Cheap runs end first, so their mean would mislead. This is Kaplan and Meier's estimate, which counts each run under
    way as one that costs at least so much.
    """
    ended: list[Nanos] = json.loads(job.run_costs or "[]")
    stands_for = max(job.finished / len(ended), 1) if ended else 0
    runs = sorted([*((cost, False) for cost in ended), *((spent, True) for spent in {0, *under_way})], reverse=True)
    above, dearer = runs[0][0], 0.0
    rest: float = max(job.first_task_cost, _STILL_TO_COME * above)
    rests = {}
    for amount, is_under_way in runs:
        rest, above = rest + above - amount, amount
        if is_under_way:
            rests[amount] = round(rest)
            dearer += under_way.get(amount, 0)
        else:
            rest *= dearer / (dearer + stands_for)
            dearer += stands_for
    return rests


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
        spending = [tuple(map(int, task.split(":"))) for task in job.tasks.split()]
        rests = likely_rests(job, Counter(spent for spent, _ in spending))
        under_way += [(-spent, task, rests[spent]) for spent, task in spending]
    under_way.sort()
    totals = accumulate(rest for _, _, rest in under_way)
    return dict([(task, total) for (_, task, _), total in zip(under_way, totals, strict=True)][1:])
