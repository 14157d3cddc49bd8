"""Fine-tunes, finished or not."""

import json
from dataclasses import dataclass
from itertools import takewhile

from sqlalchemy import select

from machine_core.improve.train.finetune import FinetuneReport
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.states import OWN_TASK, tasks_of
from machine_workers.store.database.tables import events, jobs, tasks
from machine_workers.store.improve import rl_runs
from machine_workers.store.improve.rl_runs import RlRun
from machine_workers.store.scheduling import progress
from machine_workers.store.scheduling.progress import Job

_MOST_UNSAVED_STEPS = 200


@dataclass(frozen=True)
class Finetune:
    job: Job
    root: str
    report: FinetuneReport | None  # None until its examples have been counted
    measure = "loss"

    @property
    def curve(self) -> list[float]:
        return self.report.losses if self.report else []

    @property
    def steps(self) -> int | None:
        return self.report.steps if self.report else None


def find(tx: Transaction, offset: int, limit: int) -> tuple[list[Finetune | RlRun], int]:
    """Of both methods, newest first, and how many there are in all."""
    trainings = select(*jobs.c["id", "kind"]).where(jobs.c.kind.in_(("finetune", "rl")))
    rows = tx.all(trainings.order_by(jobs.c.created_at.desc()))
    return [(rl_runs.get if row.kind == "rl" else get)(tx, row.id) for row in rows[offset : offset + limit]], len(rows)


def get(tx: Transaction, job: str) -> Finetune:
    row = tx.run(select(*jobs.c["root", "result"]).where(jobs.c.id == job)).one()
    report = FinetuneReport.model_validate_json(row.result) if row.result else _so_far(tx, row.root, job)
    return Finetune(progress.get(tx, job), row.root, report)


def _so_far(tx: Transaction, root: str, job: str) -> FinetuneReport | None:
    """Its task holds the steps up to the last saved state. Later ones are known only from events."""
    saved = tx.run(select(tasks.c.result).where(tasks_of(job), tasks.c.position == OWN_TASK)).scalar()
    told = select(*events.c["kind", "data"]).where(
        events.c.root == root, events.c.job == job, events.c.kind.in_(("finetune.started", "finetune.step"))
    )
    latest = tx.all(told.order_by(events.c.id.desc()).limit(_MOST_UNSAVED_STEPS))
    known = saved or next((event.data for event in latest if event.kind == "finetune.started"), None)
    if known is None:
        return None
    report = FinetuneReport.model_validate_json(known)
    since_start = [json.loads(event.data) for event in takewhile(lambda event: event.kind == "finetune.step", latest)]
    unsaved = [step["loss"] for step in reversed(since_start) if step["step"] > len(report.losses)]
    return report.model_copy(update={"losses": [*report.losses, *unsaved]})
