"""A job may run on the workers that have its tags, less any that have found that they lack something for it."""

import json
from collections.abc import Sequence

from sqlalchemy import select

from machine_core.records.interruptions import PauseJob
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import jobs
from machine_workers.store.scheduling import workers
from machine_workers.store.scheduling.workers import WorkerInfo

_MAY_DIFFER_BY_WORKER = ("key", "no_sandbox", "setup")


def fit_workers(job: AnyRow, alive: Sequence[WorkerInfo]) -> list[WorkerInfo] | None:
    """This gives None if any worker of its queue will do. An embedded job runs where it is, whatever its tags."""
    tags, unfit = _tags(job), _unfit(job)
    if job.runner or not (tags or unfit):
        return None
    return [worker for worker in _serving(job, alive) if tags <= set(worker.tags) and worker.id not in unfit]


def why_none_fits(job: AnyRow, alive: Sequence[WorkerInfo]) -> str | None:
    if fit_workers(job, alive) != []:
        return None
    unfit = _unfit(job)
    if lacking := [worker for worker in _serving(job, alive) if worker.id in unfit]:
        return f"no worker can run it. On {lacking[0].name}: {unfit[lacking[0].id].removesuffix('.')}"
    options = " ".join(f"--tag {tag}" for tag in sorted(_tags(job)))
    return f"no worker of the {job.queue} queue has its tags; start one with `machine worker {options}`"


def pass_on(tx: Transaction, task: AnyRow, fault: PauseJob) -> bool:
    """Keep the job from the worker that met this fault, if another is left to try. Else the job must pause."""
    if fault.code not in _MAY_DIFFER_BY_WORKER:
        return False
    job = tx.run(select(*jobs.c["runner", "queue", "tags", "unfit"]).where(jobs.c.id == task.job)).one()
    if task.worker in (unfit := _unfit(job)):
        return True
    alive = workers.alive(tx)
    fit = fit_workers(job, alive)
    if not any(worker.id != task.worker for worker in (_serving(job, alive) if fit is None else fit)):
        return False
    tx.update(jobs, [{"id": task.job, "unfit": json.dumps({**unfit, task.worker: excerpt(str(fault), 300)})}])
    return True


def _serving(job: AnyRow, alive: Sequence[WorkerInfo]) -> list[WorkerInfo]:
    return [worker for worker in alive if worker.serves(job.runner) and job.queue in worker.slots]


def _tags(job: AnyRow) -> set[str]:
    """A report needs none of what the trials did."""
    return set(json.loads(job.tags)) if job.tags and job.queue != "control" else set()


def _unfit(job: AnyRow) -> dict[str, str]:
    return json.loads(job.unfit) if job.unfit else {}
