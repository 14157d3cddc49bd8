"""This module decides how many tasks may run under each rate limit.

A task that waits on a worker for its turn to call is out of the dispatcher's hands, and stands before every later job.
So few more tasks are sent than the limit lets call. How many that is depends on how much of their time they spend in
calls: the number grows while no call waits, and falls when some do.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from machine_core.models.services import respelt
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import rate_limits
from machine_workers.store.scheduling.workers import WorkerInfo

_LIMITS = select(rate_limits)
_ADJUST_SECONDS = 1  # workers tell of waiting calls within half that
_FIRST_TASKS = 64


def targets_of(job: AnyRow) -> set[str]:
    """List what a limit on its calls could be set on."""
    models = [*map(respelt, json.loads(job.models))] if job.models and job.queue in ("model", "sandbox") else []
    return {*models, *(model.partition(":")[0] for model in models)}


def why_calls_wait(job: AnyRow, alive: Sequence[WorkerInfo]) -> str | None:
    targets, serving = targets_of(job), [worker for worker in alive if worker.serves(job.runner)]
    if refused := [model for worker in serving for model in worker.refused if model in targets]:
        return f"{refused[0]} is answering 429 (too many requests), so its calls wait and try again"
    limited = (target for worker in serving for target in worker.waiting if target in targets)
    return next(map(explain, limited), None)


def explain(target: str) -> str:
    return f"its calls take turns under the rate limit on {respelt(target)}"


@dataclass
class LimitShare:
    limit: AnyRow
    waiting_calls: int
    tasks: int = 0
    is_wanted: bool = False  # it has held a task back

    @property
    def most_tasks(self) -> int:
        return int(self.limit.most_tasks or self._at_first)

    @property
    def _at_first(self) -> int:
        return int(self.limit.in_flight or min(self.limit.requests_per_minute or _FIRST_TASKS, _FIRST_TASKS))

    def adjusted(self) -> int:
        limit = self.limit
        if self.waiting_calls:
            has_rate = limit.requests_per_minute or limit.tokens_per_minute
            return max(self.tasks - self.waiting_calls, 1 if has_rate else int(limit.in_flight))
        if self.is_wanted:
            near_its_limit = limit.in_flight and self.most_tasks >= limit.in_flight
            return self.most_tasks + (max(self.most_tasks // 4, 1) if near_its_limit else self.most_tasks)
        return self.most_tasks if self.tasks else self._at_first


def load(tx: Transaction, serving: Iterable[WorkerInfo]) -> dict[str, LimitShare]:
    waiting = sum((Counter(worker.waiting) for worker in serving), Counter())
    return {respelt(limit.target): LimitShare(limit, waiting[respelt(limit.target)]) for limit in tx.all(_LIMITS)}


def changes(shares: Iterable[LimitShare], now: float) -> list[dict[str, object]]:
    due = (share for share in shares if now - (share.limit.adjusted_at or 0) >= _ADJUST_SECONDS)
    return [
        {"target": share.limit.target, "most_tasks": share.adjusted(), "adjusted_at": now}
        for share in due
        if share.adjusted() != share.most_tasks
    ]
