"""These queries read the jobs that train a model by either method, finished or not."""

import json
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from sqlalchemy import select

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.finetune import FinetuneReport
from machine_core.improve.train.rl.curve import gaming_warning
from machine_core.improve.train.rl.steps import RlProgress, RlReport, Update
from machine_core.records.errors import NotFound
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.states import OWN_TASK, tasks_of
from machine_workers.store.database.tables import events, jobs, tasks
from machine_workers.store.scheduling import progress
from machine_workers.store.scheduling.jobs import spec_of
from machine_workers.store.scheduling.progress import Job

_MOST_UNSAVED_STEPS = 200
_TRAINS = jobs.c.kind.in_(("finetune", "rl"))


@dataclass(frozen=True)
class TrainingProgress:
    job: Job  # Once it has trained, it has the status of the job above it, whose gate comes next.
    root: str
    report: RlReport | FinetuneReport | None  # A fine-tune has none until its examples have been counted.
    measure: str
    curve: list[float]
    steps: int | None

    @property
    def learned(self) -> str:
        """The last step of reinforcement learning may be far below the checkpoint that it chose."""
        if isinstance(rl := self.report, RlReport) and rl.chosen:
            return f"validation {rl.validations[0].reward:.3f} → {rl.chosen.reward:.3f}"
        return f"{self.measure} {self.curve[0]:.3f} → {self.curve[-1]:.3f}" if self.curve else "–"


def find_trainings(tx: Transaction, offset: int, limit: int) -> tuple[list[TrainingProgress], int]:
    """Give those of both methods, newest first, and how many there are in all."""
    ids = tx.run(select(jobs.c.id).where(_TRAINS).order_by(jobs.c.created_at.desc())).scalars().all()
    return [get_training(tx, job) for job in ids[offset : offset + limit]], len(ids)


def get_training(tx: Transaction, job: str) -> TrainingProgress:
    if not (row := tx.first(select(*jobs.c["kind", "root", "result"]).where(_TRAINS, jobs.c.id == job))):
        raise NotFound(f"Job {job} trains no model. The Training page lists those that do.")
    own = progress.get(tx, job)
    if own.status == "done" and row.root != job:
        own = own.model_copy(update=progress.get(tx, row.root).model_dump(include={"status", "reason", "waiting"}))
    found = partial(TrainingProgress, own, row.root)
    if row.kind == "rl":
        rl = rl_so_far(tx, job)[0]
        return found(rl, "reward", [step.reward for step in rl.steps], rl.settings.steps)
    report = FinetuneReport.model_validate_json(row.result) if row.result else _so_far(tx, row.root, job)
    return found(report, "loss", report.losses, report.steps) if report else found(None, "loss", [], None)


def rl_so_far(tx: Transaction, job: str) -> tuple[RlReport, RlProgress, Manifest]:
    rl: Any = spec_of(tx, job)  # Its fields are the arguments of the step `rl`.
    updates = select(jobs.c.result).where(jobs.c.parent == job, jobs.c.kind == "rl_update", jobs.c.status == "done")
    steps = [Update.model_validate_json(result).step for result in tx.run(updates.order_by(jobs.c.wave)).scalars()]
    report = RlReport(
        base_model=rl.base_model,
        settings=rl.settings,
        steps=steps,
        validations=rl.progress.validations,
        checkpoint=rl.progress.best.model if rl.progress.best else None,
        stop=rl.progress.stop if rl.progress.steps_taken < rl.settings.steps else None,
        warning=gaming_warning(rl.machine, steps),
    )
    return report, rl.progress, rl.machine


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
