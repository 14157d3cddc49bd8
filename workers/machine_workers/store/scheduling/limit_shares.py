"""This module decides how many tasks may run under each rate limit.

A task that waits on a worker for its turn to call is out of the dispatcher's hands, and stands before every later job.
So few more tasks are sent than the limit lets call. How many that is depends on how much of their time they spend in
calls: the number grows while no call waits, and falls when some do.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from machine_core.models.services import respelt
from machine_core.records.text import plural
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.scheduling.workers import WorkerInfo
from machine_workers.store.team import rate_limits
from machine_workers.store.team.rate_limits import LimitInForce

_ADJUST_SECONDS = 1  # workers tell of waiting calls within half that
_FIRST_TASKS = 64


def targets_of(job: AnyRow) -> set[str]:
    """List what a limit on its calls could be set on."""
    models = map(respelt, json.loads(job.models)) if job.models and job.queue in ("model", "sandbox") else ()
    return {target for model in models for target in rate_limits.targets_of(model)}


def why_calls_wait(job: AnyRow, alive: Sequence[WorkerInfo], limits: Mapping[str, LimitInForce]) -> str | None:
    waited_for = {target for worker in alive if worker.serves(job.runner) for target in worker.waiting}
    own = targets_of(job)
    full = (limit for target, limit in limits.items() if target in own and (limit.pause or target in waited_for))
    return next(map(explain, full), None)


def explain(limit: LimitInForce) -> str:
    target = respelt(limit.row.target)
    if limit.pause:
        return f"{target} is answering 429 (too many requests), so its calls wait and try again"
    if limit.in_flight and limit.in_flight != limit.row.in_flight:
        return f"{target} has answered 429 (too many requests), so it gets {plural(limit.in_flight, 'call')} at a time"
    return f"its calls take turns under the rate limit on {target}"


@dataclass
class LimitShare:
    limit: LimitInForce
    waiting_calls: int
    tasks: int = 0
    is_wanted: bool = False  # it has held a task back

    @property
    def most_tasks(self) -> int:
        return int(self.limit.row.most_tasks or self._at_first)

    @property
    def _at_first(self) -> int:
        return int(self.limit.in_flight or min(self.limit.row.requests_per_minute or _FIRST_TASKS, _FIRST_TASKS))

    def adjusted(self) -> int:
        limit = self.limit
        if self.waiting_calls:
            return max(self.tasks - self.waiting_calls, 1 if limit.is_by_the_minute else limit.in_flight or 1)
        if self.is_wanted:
            near_its_limit = limit.in_flight and self.most_tasks >= limit.in_flight
            return self.most_tasks + (max(self.most_tasks // 4, 1) if near_its_limit else self.most_tasks)
        return self.most_tasks if self.tasks else self._at_first


def load(tx: Transaction, serving: Iterable[WorkerInfo]) -> dict[str, LimitShare]:
    waiting = sum((Counter(worker.waiting) for worker in serving), Counter())
    limits = rate_limits.in_force(tx).items()
    return {target: LimitShare(one, waiting[target]) for target, one in limits if one.in_flight or one.is_by_the_minute}


def changes(shares: Iterable[LimitShare], now: float) -> list[dict[str, object]]:
    due = (share for share in shares if now - (share.limit.row.adjusted_at or 0) >= _ADJUST_SECONDS)
    return [
        {"target": share.limit.row.target, "most_tasks": share.adjusted(), "adjusted_at": now}
        for share in due
        if share.adjusted() != share.most_tasks
    ]
