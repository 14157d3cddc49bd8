"""Reinforcement-learning jobs, finished or not."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.rl.curve import gaming_warning
from machine_core.improve.train.rl.steps import RlProgress, RlReport, Update
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import jobs
from machine_workers.store.scheduling import progress
from machine_workers.store.scheduling.jobs import spec_of
from machine_workers.store.scheduling.progress import Job


@dataclass(frozen=True)
class RlRun:
    job: Job
    root: str
    report: RlReport
    measure = "reward"

    @property
    def curve(self) -> list[float]:
        return [step.reward for step in self.report.steps]

    @property
    def steps(self) -> int:
        return self.report.settings.steps


def get(tx: Transaction, job: str) -> RlRun:
    return RlRun(progress.get(tx, job), progress.find_row(tx, job).root, so_far(tx, job)[0])


def so_far(tx: Transaction, job: str) -> tuple[RlReport, RlProgress, Manifest]:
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
