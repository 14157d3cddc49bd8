"""These functions read a job, and halt, resume and end it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from sqlalchemy import ColumnElement, bindparam, exists, func, select

from machine_core.jobs.spec import JobSpec, StagedSpec
from machine_core.kinds import spec_class
from machine_core.models.routing import Routing
from machine_core.records.errors import Conflict
from machine_core.records.faults import ReasonCode
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import BACK_IN_LINE, ENDED, OWN_TASK, JobStatus, tasks_of
from machine_workers.store.database.tables import batches, cases, jobs, tasks, trajectories
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

# Without the columns that can run to megabytes.
JOB_ROWS = select(*(column for column in jobs.c if column.name not in ("spec", "result")))
_BY_ID = JOB_ROWS.where(jobs.c.id == bindparam("job"))

NO_OUTAGE = {**dict.fromkeys(("outage_model", "outage_since", "outage_cause")), "not_before": 0}

FRESH_TASK = {"state": "pending", "attempt": 0, "strikes": 0}


@dataclass(frozen=True)
class JobSettings:
    """A job's children share these with it."""

    project: str
    member: str
    routing: Routing
    concurrency: int
    runner: str | None
    priority: int = field(default=0, kw_only=True)
    label: str | None = None  # but not this

    @classmethod
    def of(cls, job: AnyRow) -> Self:
        routing = Routing.model_validate_json(job.routing)
        return cls(job.project, job.member, routing, job.concurrency, job.runner, priority=job.priority)


def get(tx: Transaction, job: str) -> AnyRow:
    return tx.run(_BY_ID, job=job).one()


def spec_of(tx: Transaction, job: str) -> JobSpec:
    row = tx.run(select(*jobs.c["kind", "spec"]).where(jobs.c.id == job)).one()
    return spec_class(row.kind).model_validate_json(row.spec)


def with_key(tx: Transaction, member: str, idempotency_key: str) -> AnyRow | None:
    return tx.first(JOB_ROWS.where(jobs.c.member == member, jobs.c.idempotency_key == idempotency_key))


def add_own_tasks(tx: Transaction, kinds: Mapping[str, str]) -> None:
    """`kinds` gives each job's, by its id."""
    own = {**FRESH_TASK, "position": OWN_TASK, "trial": 1}
    tx.insert(tasks, [{**own, "job": job, "name": kind} for job, kind in kinds.items()])
    tx.update(
        jobs, [{"id": job, "queue": spec_class(kind).own_queue, "held_back": None} for job, kind in kinds.items()]
    )


def _is_racing(job: AnyRow) -> bool:
    return bool(job.parent and job.withheld and not job.dropped)


def awaits_a_look(job: AnyRow) -> bool:
    return _is_racing(job) and job.queue is None and job.status not in ENDED


def move_on(tx: Transaction, idle: Sequence[AnyRow]) -> None:
    """These jobs have no task left. Each gets its own, but a cell of a race waits for the others to end the round."""
    add_own_tasks(tx, {job.id: job.kind for job in idle if not _is_racing(job)})
    racing = [job for job in idle if _is_racing(job)]
    tx.update(jobs, [{"id": job.id, "queue": None, "held_back": None} for job in racing])
    for parent in {job.parent for job in racing}:
        _wake_if_due(tx, get(tx, parent))


def _wake_if_due(tx: Transaction, parent: AnyRow) -> None:
    if parent.queue is None and all(child.status in ENDED or awaits_a_look(child) for child in _last_wave(tx, parent)):
        add_own_tasks(tx, {parent.id: parent.kind})


def end(tx: Transaction, job: AnyRow, *, result: str | None = None, failure: str | None = None) -> None:
    status = "done" if failure is None else "failed"
    ended = {"status": status, "result": result, "reason": failure, "ended_at": tx.now, "queue": None, "pausing": None}
    code = None if failure is None else "failed" if _may_fare_better(tx, job) else "failed_for_good"
    _stop_the_clock(tx, jobs.c.id == job.id, tx.now)
    tx.update(jobs, [{"id": job.id, **ended, **NO_OUTAGE, "reason_code": code}])
    announce(tx, job, status, failure)
    if job.parent:
        _wake_if_due(tx, get(tx, job.parent))


def _stop_the_clock(tx: Transaction, which: ColumnElement[bool], at: float) -> None:
    running = which, jobs.c.status == "running", jobs.c.resumed_at < at
    tx.run(jobs.update().where(*running).values(worked=jobs.c.worked + (at - jobs.c.resumed_at)))


def _may_fare_better(tx: Transaction, failed: AnyRow) -> bool:
    """A job of stages that is resumed with nothing to retry replays the same results, and fails the same way."""
    if not issubclass(spec_class(failed.kind), StagedSpec):
        return True

    def has_retries(job: AnyRow) -> bool:
        return bool(job.errors or job.reason_code == "failed" or any(map(has_retries, _last_wave(tx, job))))

    return any(map(has_retries, _last_wave(tx, failed)))


def halt(tx: Transaction, root: str, status: JobStatus, reason: str, code: ReasonCode) -> None:
    """Pause or cancel a whole tree of jobs. Attempts under way stop at their next call."""
    still_open = (jobs.c.root == root) & jobs.c.status.in_(
        ("running", "paused") if status == "cancelled" else ["running"]
    )
    halted = tx.all(JOB_ROWS.where(still_open))
    # A process's end may be noticed days later.
    _stop_the_clock(tx, jobs.c.root == root, events.last_heard(tx, root) if code == "process_ended" else tx.now)
    tx.run(
        jobs.update()
        .where(still_open)
        .values(status=status, reason=reason, reason_code=code, pausing=None, held_back=None, paused_at=tx.now)
    )
    queued = (tasks.c.state == "queued") & tasks.c.job.in_([job.id for job in halted])
    tx.run(tasks.update().where(queued).values(BACK_IN_LINE))
    if status == "cancelled":
        _look_at_batches(tx, root)
    for job in halted:
        announce(tx, job, status, reason)


def _look_at_batches(tx: Transaction, root: str) -> None:
    tx.run(batches.update().where(batches.c.root == root, batches.c.state != "ended").values(due_at=0))


def keep_paused(tx: Transaction, root: str, member: str) -> None:
    """One that a shared budget paused would else go on by itself."""
    waiting = jobs.c.root == root, jobs.c.status == "paused", jobs.c.reason_code == "shared_budget"
    reason = f"Paused by {member}."
    events.emit(tx, [news(job, "paused", reason) for job in tx.all(JOB_ROWS.where(*waiting))])
    tx.run(jobs.update().where(*waiting).values(reason=reason, reason_code="requested"))


def pause_when_idle(tx: Transaction, root: str, reason: str, code: ReasonCode) -> None:
    """Start nothing new, but let trials under way go on, since their calls may still fit."""
    tx.run(
        jobs.update().where(jobs.c.root == root, jobs.c.status == "running").values(pausing=reason, reason_code=code)
    )


def release(tx: Transaction, job: str, state: Literal["probed", "parked"]) -> bool:
    """Put such tasks back in line. False if there are none."""
    return bool(tx.run(tasks.update().where(tasks.c.state == state, tasks.c.job == job).values(BACK_IN_LINE)).rowcount)


def resume(tx: Transaction, job: AnyRow, job_settings: JobSettings, reason: str | None = None) -> None:
    if job.status != "running":
        if job.kind == "run" and (job.status != "done" or job.errors) and not _can_go_on(tx, job):
            raise Conflict(f"Job {job.id} has been pruned, with its input. Run that input again.")
        _reopen(tx, job, reason)
    _look_at_batches(tx, job.root)
    tx.run(
        jobs.update()
        .where(jobs.c.root == job.root)
        .values(
            routing=job_settings.routing.model_dump_json(),
            concurrency=job_settings.concurrency,
            runner=job_settings.runner,
            priority=job_settings.priority,
            unfit=None,
            revision=jobs.c.revision + 1,
            pausing=None,
            **NO_OUTAGE,
        )
    )


def _can_go_on(tx: Transaction, single_run: AnyRow) -> bool:
    if not single_run.unlisted:
        return tx.first(select(tasks.c.id).where(tasks_of(single_run.id))) is not None
    (case_set,) = spec_of(tx, single_run.id).case_sets
    return tx.first(select(cases.c.id).where(cases.c.case_set == case_set.hash)) is not None


def regrade(tx: Transaction, job: AnyRow, spec: JobSpec) -> None:
    """Give a job a spec with another rubric. Its runs stay, and a resume grades every one of them again."""
    is_whole = exists().where(trajectories.c.run == tasks.c.run)  # a trial without its run would pay for a new one
    done = tasks.update().where(tasks.c.state == "done", tasks.c.job == job.id, is_whole).values(state="errored")
    if tx.run(done).rowcount < job.finished:
        remedy = f"Grade those that are left with: machine grade {job.machine} --job {job.id}"
        raise Conflict(f"Job {job.id} has been pruned, so not all of its runs can be graded again. {remedy}")
    changes = {"spec": spec.model_dump_json(), "finished": 0, "errors": job.finished + job.errors}
    tx.update(jobs, [{"id": job.id, **changes}])


def _reopen(tx: Transaction, job: AnyRow, reason: str | None) -> bool:
    """Put back to work whatever is unfinished or errored. False if there is nothing of the kind."""
    # Later stages were built on what the earlier ones gave, so those stay as they are.
    reopened = [_reopen(tx, child, reason) for child in _last_wave(tx, job)]
    if job.status == "done" and not job.errors and not any(reopened):
        return False

    own_task = tx.first(select(*tasks.c["id", "state"]).where(tasks_of(job.id), tasks.c.position == OWN_TASK))
    tx.run(tasks.update().where(tasks.c.state == "errored", tasks.c.job == job.id).values(**BACK_IN_LINE, error=None))
    release(tx, job.id, "parked" if job.reason_code == "broken_tool" else "probed")
    fan_out = spec_of(tx, job.id).fan_out if job.finished < job.planned else None
    reset = {"status": "running", "errors": 0, "resumed_at": tx.now, "ended_before_resume": job.finished}
    tx.update(jobs, [{"id": job.id, **reset, **dict.fromkeys(("reason", "reason_code", "result", "ended_at"))}])
    if fan_out or any(reopened):
        if own_task:
            tx.run(tasks.delete().where(tasks.c.id == own_task.id))
        tx.update(jobs, [{"id": job.id, "queue": fan_out and fan_out.queue}])
        if not fan_out:  # All the cells of a race may be waiting for its look.
            _wake_if_due(tx, get(tx, job.id))
    elif own_task is None and not _is_racing(job):
        add_own_tasks(tx, {job.id: job.kind})
    announce(tx, job, "resumed", reason)
    return True


def latest_wave(tx: Transaction, parent: AnyRow) -> int:
    return tx.run(select(func.max(jobs.c.wave)).where(jobs.c.parent == parent.id)).scalar() or 0


def _last_wave(tx: Transaction, parent: AnyRow) -> Sequence[AnyRow]:
    return tx.all(JOB_ROWS.where(jobs.c.parent == parent.id, jobs.c.wave == latest_wave(tx, parent)))


def set_headline(tx: Transaction, lineage: str, headline: str | None, caution: str | None = None) -> None:
    """Set it on a job and on those above it, since people watch the root."""
    tx.run(jobs.update().where(jobs.c.id.in_(lineage.split())).values(headline=headline, caution=caution))


def announce(tx: Transaction, job: AnyRow, what: str, reason: str | None = None) -> None:
    events.emit(tx, [news(job, what, reason)])


def news(job: AnyRow, what: str, reason: str | None = None) -> Event:
    data = {"kind": job.kind, "machine": job.machine, "member": job.member, "reason": reason}
    return Event(kind=f"job.{what}", root=job.root, job=job.id, data=data)


def sibling(tx: Transaction, job: str, key: str) -> AnyRow:
    parent = tx.run(select(jobs.c.parent).where(jobs.c.id == job)).scalar_one()
    return tx.run(JOB_ROWS.where(jobs.c.parent == parent, jobs.c.key == key)).one()
