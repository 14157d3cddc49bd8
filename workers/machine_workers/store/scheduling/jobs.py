"""These functions create a job, take it from stage to stage, and halt, resume and end it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from sqlalchemy import ColumnElement, bindparam, exists, func, literal, select

from machine_core.jobs.replay import NextChildren
from machine_core.jobs.report import RunSummary
from machine_core.jobs.spec import FanOut, JobSpec, StagedSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.kinds import spec_class
from machine_core.models.routing import Routing
from machine_core.records.base import new_id
from machine_core.records.case import Case
from machine_core.records.errors import Conflict, NotFound
from machine_core.records.faults import ReasonCode
from machine_core.records.money import Nanos
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import BACK_IN_LINE, ENDED, OWN_TASK, JobStatus, tasks_of
from machine_workers.store.database.tables import cases, jobs, runs, tasks, trajectories
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.runs.runs import to_go_by
from machine_workers.store.scheduling import first_version
from machine_workers.store.scheduling.pacing import RUNS_TO_GO_BY
from machine_workers.store.team import events
from machine_workers.store.team.events import Event
from machine_workers.store.versions import snapshots

# Without the columns that can run to megabytes.
JOB_ROWS = select(*(column for column in jobs.c if column.name not in ("spec", "result")))
_BY_ID = JOB_ROWS.where(jobs.c.id == bindparam("job"))
_AMONG = JOB_ROWS.where(one_of(jobs.c.id, "ids"))

NO_OUTAGE = {**dict.fromkeys(("outage_model", "outage_since", "outage_cause")), "not_before": 0}

_FRESH_TASK = {"state": "pending", "attempt": 0, "strikes": 0}
_RUNS_AT_A_TIME = 5_000
_TASKS_AT_A_TIME = 1_000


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


@dataclass(frozen=True)
class Submission:
    spec: JobSpec
    settings: JobSettings
    budget: Nanos | None
    idempotency_key: str | None = None
    job: str = field(default_factory=new_id)


def get(tx: Transaction, job: str) -> AnyRow:
    return tx.run(_BY_ID, job=job).one()


def spec_of(tx: Transaction, job: str) -> JobSpec:
    row = tx.run(select(*jobs.c["kind", "spec"]).where(jobs.c.id == job)).one()
    return spec_class(row.kind).model_validate_json(row.spec)


def with_key(tx: Transaction, member: str, idempotency_key: str) -> AnyRow | None:
    return tx.first(JOB_ROWS.where(jobs.c.member == member, jobs.c.idempotency_key == idempotency_key))


def submit(
    tx: Transaction, spec: JobSpec, job_settings: JobSettings, budget: Nanos | None, idempotency_key: str | None
) -> str:
    _add(tx, [submission := Submission(spec, job_settings, budget, idempotency_key)])
    tx.lock()
    snapshots.require_cases(tx, spec)  # under the lock, since pruning drops the input of a single run that has no job
    announce(tx, get(tx, submission.job), "submitted")
    return submission.job


def submit_with_cases(tx: Transaction, given: Sequence[tuple[Submission, Case]]) -> list[str]:
    """Submit many runs of one case each, in as few statements as one takes."""
    ids = [submission.job for submission, _ in given]
    stored = {job.id for job in tx.all(_AMONG, ids=ids)}
    new = [
        (submission, case, submission.spec.case_sets[0].hash)
        for submission, case in given
        if submission.job not in stored
    ]
    snapshots.put_single_cases(tx, {hash: case for _, case, hash in new})
    _add(tx, [submission for submission, _, _ in new], unlisted=0)
    trial = {**_FRESH_TASK, "name": "trial", "position": 0, "trial": 1, "case_position": 0}
    tx.insert(tasks, [{**trial, "job": one.job, "case_set": hash, "case_id": case.id} for one, case, hash in new])
    events.emit(tx, [_news(job, "submitted") for job in tx.all(_AMONG, ids=[one.job for one, _, _ in new])])
    return ids


def _add(tx: Transaction, submissions: Sequence[Submission], **columns: object) -> None:
    def place(one: Submission) -> dict[str, Any]:
        return {**dict.fromkeys(("id", "root", "lineage"), one.job), "wave": 0, "idempotency_key": one.idempotency_key}

    _create(tx, [(one.spec, one.settings, place(one) | columns) for one in submissions])
    accounts.save(tx, [Account(accounts.job_scope(one.job), limit_total=one.budget) for one in submissions])


def add_children(tx: Transaction, parent: AnyRow, wanted: NextChildren) -> None:
    job_settings, wave = JobSettings.of(parent), _waves(tx, parent) + 1
    if wanted.continues_as:  # its digest stays, since its own parent knows it by that
        carried = {"spec": wanted.continues_as.model_dump_json(), "first_wave": wave, "revision": parent.revision + 1}
        tx.update(jobs, [{"id": parent.id, **carried}])
    for key, spec in wanted.specs.items():
        child = new_id()
        place = {"id": child, "parent": parent.id, "root": parent.root, "lineage": f"{parent.lineage} {child}"}
        halted = {"status": parent.status, "reason": parent.reason, "pausing": parent.pausing}
        halted["reason_code"] = parent.reason_code
        if not spec.manifests:  # It works for its parent's machine.
            place |= {"machine": parent.machine, "version": parent.version}
        _create(tx, [(spec, job_settings, {**place, **halted, "key": key, "wave": wave})])
        announce(tx, get(tx, child), "submitted")
    tx.update(jobs, [{"id": parent.id, "queue": None}])


def _create(tx: Transaction, new: Sequence[tuple[JobSpec, JobSettings, dict[str, Any]]]) -> None:
    """Each job comes with the columns that say where it stands in its tree."""
    label = first_version.labeller(tx)
    rows = [
        {**_row(tx, spec, job_settings), "version": label(job_settings.project, spec, job_settings.routing), **place}
        for spec, job_settings, place in new
    ]
    tx.insert(jobs, rows)
    for spec, _, place in new:
        if (fan_out := spec.fan_out) is None:
            add_own_tasks(tx, {place["id"]: spec.kind})
        elif not fan_out.cases:
            _add_run_tasks(tx, place["id"], fan_out)


def _row(tx: Transaction, spec: JobSpec, job_settings: JobSettings) -> dict[str, Any]:
    subject = next(iter(spec.manifests), None)
    fan_out, like = spec.fan_out, _runs_like(tx, spec, job_settings)
    return {
        **vars(job_settings),
        **dict.fromkeys(("revision", "finished", "errors", "ended_before_resume", "turn", "not_before"), 0),
        "kind": spec.kind,
        "machine": subject.name if subject else "",
        "digest": spec.digest,
        "spec": spec.model_dump_json(),
        "routing": job_settings.routing.model_dump_json(),
        "status": "running",
        "planned": fan_out.size if fan_out else 0,
        "created_at": tx.now,
        "resumed_at": tx.now,
        "worked": 0,
        "queue": fan_out and fan_out.queue,
        "max_call_cost": spec.max_call_cost(job_settings.routing),
        "uncapped_call": spec.uncapped_call(job_settings.routing, like),
        "first_task_cost": spec.first_task_cost(job_settings.routing),
        "run_costs": json.dumps(spec.run_costs(job_settings.routing, like)),
        "models": json.dumps(sorted({route.name for route in spec.routes(job_settings.routing)})),
        "tags": json.dumps(tags) if fan_out and (tags := spec.required_tags) else None,
        "unlisted": fan_out.size if fan_out and fan_out.cases else 0,
    }


def _runs_like(tx: Transaction, spec: JobSpec, job_settings: JobSettings) -> list[RunSummary]:
    if not isinstance(spec, SuiteSpec) or spec.planned == 1 or not spec.max_call_cost(job_settings.routing):
        return []
    model = spec.agent_route(job_settings.routing).name
    return to_go_by(tx, job_settings.project, spec.machine.name, model, RUNS_TO_GO_BY)


def list_more_tasks(tx: Transaction, job: AnyRow, wanted: int) -> None:
    """Rows for a suite's trials are made as they come due, so that no writer waits while a million are inserted.

    Every case's first trial comes before any second one, so that a job paused early has covered the most cases.
    """
    fan_out = spec_of(tx, job.id).fan_out
    assert fan_out and fan_out.cases
    size, start = fan_out.cases.size, job.planned - job.unlisted
    end = min(start + max(wanted, _TASKS_AT_A_TIME), job.planned)
    before = bindparam("before", type_=tasks.c.position.type)  # how many tasks the earlier trials have
    columns = {
        **{name: literal(value) for name, value in {**_FRESH_TASK, "job": job.id, "name": fan_out.task}.items()},
        "position": before + cases.c.position,
        "trial": bindparam("trial", type_=tasks.c.trial.type),
        "case_set": cases.c.case_set,
        "case_position": cases.c.position,
        "case_id": cases.c.id,
    }
    due = (cases.c.case_set == fan_out.cases.hash) & cases.c.position.between(start - before, end - 1 - before)
    statement = tasks.insert().from_select(
        list(columns), select(*columns.values()).where(due).order_by(cases.c.position)
    )
    trials = range(start // size, (end - 1) // size + 1)
    tx.connection.execute(statement, [{"trial": trial + 1, "before": trial * size} for trial in trials])
    tx.update(jobs, [{"id": job.id, "unlisted": job.planned - end}])


def _add_run_tasks(tx: Transaction, job: str, fan_out: FanOut) -> None:
    common = {**_FRESH_TASK, "job": job, "name": fan_out.task, "trial": 1}
    for start in range(0, fan_out.size, _RUNS_AT_A_TIME):
        wanted = fan_out.runs[start : start + _RUNS_AT_A_TIME]
        query = select(runs.c.id.label("run"), *runs.c["case_set", "case_position", "case_id"])
        found = {row.run: row._mapping for row in tx.all(query.where(runs.c.id.in_(wanted)))}
        if missing := [run for run in wanted if run not in found]:
            raise NotFound(f"There is no run {missing[0]!r}. `machine runs` lists those there are.")
        tx.insert(tasks, [{**common, **found[run], "position": n} for n, run in enumerate(wanted, start)])


def add_own_tasks(tx: Transaction, kinds: Mapping[str, str]) -> None:
    """`kinds` gives each job's, by its id."""
    own = {**_FRESH_TASK, "position": OWN_TASK, "trial": 1}
    tx.insert(tasks, [{**own, "job": job, "name": kind} for job, kind in kinds.items()])
    tx.update(
        jobs, [{"id": job, "queue": spec_class(kind).own_queue, "held_back": None} for job, kind in kinds.items()]
    )


def end(tx: Transaction, job: AnyRow, *, result: str | None = None, failure: str | None = None) -> None:
    status = "done" if failure is None else "failed"
    ended = {"status": status, "result": result, "reason": failure, "ended_at": tx.now, "queue": None, "pausing": None}
    code = None if failure is None else "failed" if _may_fare_better(tx, job) else "failed_for_good"
    _stop_the_clock(tx, jobs.c.id == job.id, tx.now)
    tx.update(jobs, [{"id": job.id, **ended, **NO_OUTAGE, "reason_code": code}])
    announce(tx, job, status, failure)
    if job.parent:
        parent = get(tx, job.parent)
        if all(child.status in ENDED for child in _last_wave(tx, parent)):
            add_own_tasks(tx, {parent.id: parent.kind})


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
    for job in halted:
        announce(tx, job, status, reason)


def keep_paused(tx: Transaction, root: str, member: str) -> None:
    """One that a shared budget paused would else go on by itself."""
    waiting = jobs.c.root == root, jobs.c.status == "paused", jobs.c.reason_code == "shared_budget"
    tx.run(jobs.update().where(*waiting).values(reason=f"Paused by {member}.", reason_code="requested"))


def pause_when_idle(tx: Transaction, root: str, reason: str, code: ReasonCode) -> None:
    """Start nothing new, but let trials under way go on, since their calls may still fit."""
    tx.run(
        jobs.update().where(jobs.c.root == root, jobs.c.status == "running").values(pausing=reason, reason_code=code)
    )


def release(tx: Transaction, job: str, state: Literal["probed", "parked"]) -> bool:
    """Put such tasks back in line. False if there are none."""
    return bool(tx.run(tasks.update().where(tasks.c.state == state, tasks.c.job == job).values(BACK_IN_LINE)).rowcount)


def resume(tx: Transaction, job: AnyRow, job_settings: JobSettings) -> None:
    if job.status != "running":
        if job.kind == "run" and (job.status != "done" or job.errors) and not _can_go_on(tx, job):
            raise Conflict(f"Job {job.id} has been pruned, with its input. Run that input again.")
        _reopen(tx, job)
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


def _reopen(tx: Transaction, job: AnyRow) -> bool:
    """Put back to work whatever is unfinished or errored. False if there is nothing of the kind."""
    # Later stages were built on what the earlier ones gave, so those stay as they are.
    reopened = [_reopen(tx, child) for child in _last_wave(tx, job)]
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
    elif own_task is None:
        add_own_tasks(tx, {job.id: job.kind})
    announce(tx, job, "resumed")
    return True


def _waves(tx: Transaction, parent: AnyRow) -> int:
    return tx.run(select(func.max(jobs.c.wave)).where(jobs.c.parent == parent.id)).scalar() or 0


def _last_wave(tx: Transaction, parent: AnyRow) -> Sequence[AnyRow]:
    return tx.all(JOB_ROWS.where(jobs.c.parent == parent.id, jobs.c.wave == _waves(tx, parent)))


def set_headline(tx: Transaction, lineage: str, headline: str | None, caution: str | None = None) -> None:
    """Set it on a job and on those above it, since people watch the root."""
    tx.run(jobs.update().where(jobs.c.id.in_(lineage.split())).values(headline=headline, caution=caution))


def announce(tx: Transaction, job: AnyRow, what: str, reason: str | None = None) -> None:
    events.emit(tx, [_news(job, what, reason)])


def _news(job: AnyRow, what: str, reason: str | None = None) -> Event:
    data = {"kind": job.kind, "machine": job.machine, "member": job.member, "reason": reason}
    return Event(kind=f"job.{what}", root=job.root, job=job.id, data=data)


def sibling(tx: Transaction, job: str, key: str) -> AnyRow:
    parent = tx.run(select(jobs.c.parent).where(jobs.c.id == job)).scalar_one()
    return tx.run(JOB_ROWS.where(jobs.c.parent == parent, jobs.c.key == key)).one()
