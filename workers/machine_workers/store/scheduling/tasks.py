"""A worker claims a task, keeps what it has made so far, and finishes it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from operator import itemgetter
from typing import Any

from sqlalchemy import bindparam, select

from machine_core.jobs.replay import NextChildren
from machine_core.jobs.rounds import NextRound
from machine_core.models.batched import BatchLine
from machine_core.records.faults import AwaitBatch, Defer, Interruption, Outage, OutOfBudget, Park, PauseJob
from machine_core.records.money import Nanos
from machine_workers.store.database import tables
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import OWN_TASK, Fence, still_held
from machine_workers.store.database.tables import cases, scorecards, tasks
from machine_workers.store.ledger import ledger
from machine_workers.store.runs import blobs, runs
from machine_workers.store.runs.runs import RunRows
from machine_workers.store.scheduling import batch_calls, job_faults, jobs, new_jobs, pacing, rounds, workers
from machine_workers.store.team import events

_WITH_ALL_IT_NEEDS = (
    select(
        tasks,
        *tables.jobs.c["revision", "outage_model"],
        cases.c.body.label("case"),
        scorecards.c.body.label("scorecard"),
    )
    .join_from(tasks, tables.jobs, tables.jobs.c.id == tasks.c.job)
    .outerjoin(cases, (cases.c.case_set == tasks.c.case_set) & (cases.c.position == tasks.c.case_position))
    .outerjoin(scorecards, (scorecards.c.run == tasks.c.run) & (scorecards.c.job == tasks.c.job))
)
_BY_ID = _WITH_ALL_IT_NEEDS.where(one_of(tasks.c.id, "ids"))
_CLAIM = (
    tasks.update()
    .where(one_of(tasks.c.id, "ids"))
    .values(state="running", attempt=tasks.c.attempt + 1, worker=bindparam("by"), claim=bindparam("token"))
)
_CLAIMED_WITH = _WITH_ALL_IT_NEEDS.where(tasks.c.state == "running", tasks.c.claim == bindparam("token"))
_COUNT_ENDED = (
    tables.jobs.update()
    .where(tables.jobs.c.id == bindparam("job"))
    .values(
        finished=tables.jobs.c.finished + bindparam("done"),
        errors=tables.jobs.c.errors + bindparam("errored"),
    )
    .returning(*tables.jobs.c["id", "kind", "planned", "finished", "errors", "rejection", "rejections"])
    .returning(*tables.jobs.c["outage_model", "run_costs", "parent", "withheld", "dropped"])
)


@dataclass(frozen=True)
class ClaimRequest:
    task: int
    worker: str
    token: str  # tells this very request, repeated after a lost connection, from a second delivery of the message


@dataclass(frozen=True)
class Claim:
    """A claim holds a task with its case, and with whatever earlier attempts left, as JSON."""

    fence: Fence
    job: str
    revision: int
    outage_model: str | None
    name: str
    trial: int
    strikes: int
    spent: Nanos
    case_set: str | None
    case_position: int | None
    case: str | None
    run: str | None
    scorecard: str | None
    result: str | None

    @classmethod
    def in_row(cls, row: AnyRow, attempt: int) -> "Claim":
        return cls(Fence(row.id, attempt), *_CLAIMED_COLUMNS(row._mapping))


_CLAIMED_COLUMNS = itemgetter(*(field.name for field in fields(Claim)[1:]))


@dataclass(frozen=True)
class TaskProgress:
    """An attempt has made this so far. The next attempt starts from it."""

    fence: Fence
    run: RunRows | None = None
    result: str | None = None

    @classmethod
    def of_run(cls, fence: Fence, run: RunRows) -> "TaskProgress":
        return cls(fence, run, run.row["summary"])


@dataclass(frozen=True)
class NewStep:
    """This is one step of a run under way. A run's first has no `body`, since its progress holds the whole run."""

    progress: TaskProgress
    run: str
    number: int
    body: str | None
    blobs: Mapping[str, bytes]
    unused_blobs: Collection[str]


@dataclass(frozen=True)
class Outcome:
    """The task is done, unless this has an error or an interruption."""

    progress: TaskProgress
    error: str | None = None
    interruption: Interruption | None = None
    children: NextChildren | None = None
    next_round: NextRound | None = None
    is_rejection: bool = False  # the error is the provider's, and trying again would not mend it
    line: BatchLine | None = None

    @property
    def is_reused(self) -> bool:
        """Such a trial says nothing of what a new run costs, or of whether its model answers."""
        return bool(self.error is None and self.progress.run and self.progress.run.summary.reused_from)


def claim(tx: Transaction, requests: Sequence[ClaimRequest]) -> list[Claim | None]:
    """The answer is None for a task that is not on offer: taken already, withdrawn, or gone."""
    rows = {row.id: row for row in tx.all(_BY_ID, ids=[request.task for request in requests])}
    taken: dict[int, dict[str, Any]] = {}

    def answer(request: ClaimRequest) -> Claim | None:
        row = rows.get(request.task)
        if row is None or row.id in taken:
            return None
        if row.state == "running" and row.claim == request.token:
            return Claim.in_row(row, row.attempt)
        if row.state != "queued" or row.worker not in (None, request.worker):
            return None
        attempt = row.attempt + 1
        taken[row.id] = {
            "id": row.id,
            "state": "running",
            "attempt": attempt,
            "worker": request.worker,
            "claim": request.token,
        }
        return Claim.in_row(row, attempt)

    claims = [answer(request) for request in requests]
    tx.update(tasks, list(taken.values()))
    return claims


def claim_at_once(tx: Transaction, chosen: Sequence[int], worker: str, token: str) -> list[Claim]:
    """Claim tasks that were never on offer. The answer includes any that this token has claimed before."""
    if chosen:
        tx.run(_CLAIM, ids=list(chosen), by=worker, token=token)
    return [Claim.in_row(row, row.attempt) for row in tx.all(_CLAIMED_WITH, token=token)]


def claimed(tx: Transaction, fence: Fence) -> Claim:
    return Claim.in_row(tx.run(_BY_ID, ids=[fence.task]).one(), fence.attempt)


def keep(tx: Transaction, batch: Sequence[TaskProgress]) -> list[bool]:
    """The answer is False for a stale attempt, whose work is refused."""
    held = still_held(tx, (progress.fence for progress in batch))
    _save(tx, [progress for progress in batch if progress.fence in held])
    return [progress.fence in held for progress in batch]


def add_steps(tx: Transaction, batch: Sequence[NewStep]) -> list[bool]:
    held = still_held(tx, (step.progress.fence for step in batch))
    accepted = [step for step in batch if step.progress.fence in held]
    _save(tx, [step.progress for step in accepted])
    rows = [{"run": step.run, "number": step.number, "body": step.body} for step in accepted if step.body]
    tx.upsert(tables.steps, rows, "run", "number")
    for step in accepted:
        blobs.put(tx, step.run, step.blobs)
        blobs.release(tx, step.run, step.unused_blobs)
    return [step.progress.fence in held for step in batch]


def _save(tx: Transaction, batch: Sequence[TaskProgress]) -> None:
    runs.save(tx, [progress.run for progress in batch if progress.run])
    made = [progress for progress in batch if progress.result is not None]
    tx.update(tasks, [{"id": p.fence.task, "result": p.result, "run": p.run and p.run.summary.id} for p in made])


def finish(tx: Transaction, outcomes: Sequence[Outcome]) -> list[None]:
    held = still_held(tx, (outcome.progress.fence for outcome in outcomes))
    accepted = [(task, outcome) for outcome in outcomes if (task := held.pop(outcome.progress.fence, None))]

    _save(tx, [_worth_keeping(task, outcome) for task, outcome in accepted])
    tx.update(tasks, [_ended(task, outcome) for task, outcome in accepted])
    batch_calls.keep(tx, [(task, _state(task, one), one.line) for task, one in accepted if one.line])
    made = [(task, outcome.progress.run.summary) for task, outcome in accepted if outcome.progress.run]
    events.emit(tx, [runs.news(run, task.root, task.job) for task, run in made])
    runs.mark_stopped(tx, {task.run: one.error for task, one in accepted if task.run and not one.progress.run})
    ledger.charge_what_is_open(tx, tasks=[task.id for task, _ in accepted])

    fanned_out: dict[str, list[tuple[AnyRow, Outcome]]] = {}
    for task, outcome in accepted:
        if outcome.interruption:
            _pass_on(tx, task, outcome.interruption)
        elif task.position == OWN_TASK:
            _conclude(tx, task, outcome)
        else:
            fanned_out.setdefault(task.job, []).append((task, outcome))
    counted = [_count_ended(tx, job, ended) for job, ended in fanned_out.items()]
    jobs.move_on(tx, [job for job in counted if _has_no_task_left(job)])
    return [None] * len(outcomes)


def _count_ended(tx: Transaction, job_id: str, ended: list[tuple[AnyRow, Outcome]]) -> AnyRow:
    done = [task for task, outcome in ended if outcome.error is None]
    job = tx.run(_COUNT_ENDED, job=job_id, done=len(done), errored=len(ended) - len(done)).one()
    new = [(task, outcome) for task, outcome in ended if not outcome.is_reused]
    made = [task for task, outcome in new if outcome.error is None]
    if any(costs := [task.spent for task in made]) and job.planned > 1:
        tx.update(tables.jobs, [{"id": job.id, "run_costs": pacing.with_ended_runs(job, costs)}])
    job_faults.count_rejections(tx, job, [outcome.error if outcome.is_rejection else None for _, outcome in new])
    if job.outage_model and (made or _has_no_task_left(job)):
        job_faults.end_outages(tx, [job.id])
    return job


def _has_no_task_left(job: AnyRow) -> bool:
    return bool(job.finished + job.errors == job.planned)


def _worth_keeping(task: AnyRow, outcome: Outcome) -> TaskProgress:
    """A job's own task is deleted as it ends. Its result, which can run to megabytes, goes on the job."""
    is_concluding = task.position == OWN_TASK and not outcome.interruption
    return replace(outcome.progress, result=None) if is_concluding else outcome.progress


def _state(task: AnyRow, outcome: Outcome) -> str:
    if isinstance(outcome.interruption, AwaitBatch):
        return "batched"
    if isinstance(outcome.interruption, Park):
        return "parked"
    if isinstance(outcome.interruption, Outage) and outcome.interruption.was_probe:
        return "probed"  # it may fail for its own sake, so the next probe is another task
    if outcome.interruption:
        return "suspect" if task.strikes else "pending"
    return "done" if outcome.error is None else "errored"


def _ended(task: AnyRow, outcome: Outcome) -> dict[str, Any]:
    """A task that has got as far as its next batch killed no worker on the way, so it is no longer a suspect."""
    state = _state(task, outcome)
    strikes = 0 if state == "batched" else task.strikes
    return {"id": task.id, "state": state, "strikes": strikes, "error": outcome.error, "claim": None}


def _pass_on(tx: Transaction, task: AnyRow, interruption: Interruption) -> None:
    """Do what an interruption of one task means for its job."""
    if isinstance(interruption, OutOfBudget):
        jobs.pause_when_idle(tx, task.root, str(interruption), interruption.code)
    elif isinstance(interruption, PauseJob):
        if not workers.pass_on(tx, task, interruption):
            jobs.halt(tx, task.root, "paused", str(interruption), interruption.code)
    elif isinstance(interruption, Outage):
        job_faults.wait_out(tx, task, interruption)
    elif isinstance(interruption, Defer):
        tx.update(tables.jobs, [{"id": task.job, "not_before": tx.now + interruption.seconds}])


def _conclude(tx: Transaction, task: AnyRow, outcome: Outcome) -> None:
    tx.run(tasks.delete().where(tasks.c.id == task.id))
    job = jobs.get(tx, task.job)
    if outcome.children:
        new_jobs.add_children(tx, job, outcome.children)
    elif outcome.next_round:
        rounds.let_out(tx, job, outcome.next_round)
    else:
        jobs.end(tx, job, result=outcome.progress.result if outcome.error is None else None, failure=outcome.error)
