"""This counts the tasks in flight, in each way that the dispatcher needs."""

from collections import Counter, defaultdict

from sqlalchemy import Text, cast, func, select

from machine_core.records.money import Nanos
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.states import IN_FLIGHT
from machine_workers.store.database.tables import tasks
from machine_workers.store.scheduling.fair_share import FreeSlots
from machine_workers.store.scheduling.workers import WorkerInfo, slots_for

_job = tables.jobs.c
_HOLDERS = (*tasks.c["job", "strikes", "worker"], *_job["queue", "runner"])
_IN_FLIGHT = (
    select(
        *_HOLDERS, func.count().label("tasks"), func.aggregate_strings(cast(tasks.c.spent, Text), " ").label("spent")
    )
    .join_from(tasks, tables.jobs, _job.id == tasks.c.job)
    .where(tasks.c.state.in_(IN_FLIGHT))
    .group_by(*_HOLDERS)
)


class TasksInFlight:
    def __init__(self, tx: Transaction, worker: str) -> None:
        self._groups = tx.all(_IN_FLIGHT)
        self.by_job, self.suspects, self.of_worker = Counter[str](), Counter[str](), Counter[str]()
        self.spent = defaultdict[str, Counter[Nanos]](Counter)  # For each job, so many tasks have spent each amount.
        for held in self._groups:
            self.by_job[held.job] += held.tasks
            self.suspects[held.job] += held.tasks if held.strikes else 0
            self.of_worker[held.job] += held.tasks if held.worker == worker else 0
            self.spent[held.job].update(map(int, held.spent.split()))

    def free_slots(self, runner: str | None, alive: list[WorkerInfo]) -> FreeSlots:
        serving = (one for one in alive if one.serves(runner))
        by_worker = Counter({(one.id, queue): size for one in serving for queue, size in one.slots.items()})
        taking, busy = {None, *(one.id for one in alive if not one.draining)}, Counter[str]()
        for held in self._groups:
            busy[held.queue] += held.tasks if held.runner == runner and held.worker in taking else 0
            by_worker[held.worker, held.queue] -= held.tasks
        return {**(slots_for(runner, alive) - busy), **by_worker}
