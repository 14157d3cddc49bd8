"""These functions create a job, the children of its next stage, and its tasks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import bindparam, select

from machine_core.jobs.replay import NextChildren
from machine_core.jobs.report import RunSummary
from machine_core.jobs.spec import FanOut, JobSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.base import new_id
from machine_core.records.case import Case
from machine_core.records.errors import NotFound
from machine_core.records.money import Nanos
from machine_core.stats.order import Order
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import cases, jobs, runs, tasks
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Account
from machine_workers.store.runs import copies
from machine_workers.store.runs.runs import to_go_by
from machine_workers.store.scheduling import first_version
from machine_workers.store.scheduling.jobs import (
    FRESH_TASK,
    JOB_ROWS,
    JobSettings,
    add_own_tasks,
    announce,
    get,
    latest_wave,
    news,
    spec_of,
)
from machine_workers.store.scheduling.pacing import RUNS_TO_GO_BY
from machine_workers.store.team import events
from machine_workers.store.versions import snapshots

_RUNS_AT_A_TIME = 5_000
_TASKS_AT_A_TIME = 1_000
_AMONG = JOB_ROWS.where(one_of(jobs.c.id, "ids"))
_CASE_IDS = select(*cases.c["position", "id"]).where(
    cases.c.case_set == bindparam("set"), one_of(cases.c.position, "at")
)


@dataclass(frozen=True)
class Submission:
    spec: JobSpec
    settings: JobSettings
    budget: Nanos | None
    idempotency_key: str | None = None
    job: str = field(default_factory=new_id)


def submit(
    tx: Transaction,
    spec: JobSpec,
    job_settings: JobSettings,
    budget: Nanos | None,
    idempotency_key: str | None,
    reuse: copies.MatchedRuns | None = None,
) -> str:
    _add(tx, [submission := Submission(spec, job_settings, budget, idempotency_key)])
    if reuse:
        copies.add_plan(tx, submission.job, reuse)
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
    trial = {**FRESH_TASK, "name": "trial", "position": 0, "trial": 1, "case_position": 0}
    tx.insert(tasks, [{**trial, "job": one.job, "case_set": hash, "case_id": case.id} for one, case, hash in new])
    events.emit(tx, [news(job, "submitted") for job in tx.all(_AMONG, ids=[one.job for one, _, _ in new])])
    return ids


def _add(tx: Transaction, submissions: Sequence[Submission], **columns: object) -> None:
    def place(one: Submission) -> dict[str, Any]:
        return {**dict.fromkeys(("id", "root", "lineage"), one.job), "wave": 0, "idempotency_key": one.idempotency_key}

    _create(tx, [(one.spec, one.settings, place(one) | columns) for one in submissions])
    accounts.save(tx, [Account(accounts.job_scope(one.job), limit_total=one.budget) for one in submissions])


def add_children(tx: Transaction, parent: AnyRow, wanted: NextChildren) -> None:
    job_settings, wave = JobSettings.of(parent), latest_wave(tx, parent) + 1
    if wanted.continues_as:  # its digest stays, since its own parent knows it by that
        carried = {"spec": wanted.continues_as.model_dump_json(), "first_wave": wave, "revision": parent.revision + 1}
        tx.update(jobs, [{"id": parent.id, **carried}])
    for key, spec in wanted.specs.items():
        child = new_id()
        place = {"id": child, "parent": parent.id, "root": parent.root, "lineage": f"{parent.lineage} {child}"}
        halted = {"status": parent.status, "reason": parent.reason, "pausing": parent.pausing}
        halted["reason_code"] = parent.reason_code
        place |= copies.columns_of_child(parent, key)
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
        "planned": fan_out.at_first if fan_out else 0,
        "withheld": fan_out.size - fan_out.at_first if fan_out else 0,
        "seed": fan_out and fan_out.seed,
        "created_at": tx.now,
        "resumed_at": tx.now,
        "worked": 0,
        "queue": fan_out and fan_out.queue,
        # A task reserves nothing for a batch, so none need wait for room to start.
        "max_call_cost": 0
        if job_settings.routing.options.tier == "batch"
        else spec.max_call_cost(job_settings.routing),
        "uncapped_call": spec.uncapped_call(job_settings.routing, like),
        "first_task_cost": spec.first_task_cost(job_settings.routing),
        "run_costs": json.dumps(spec.run_costs(job_settings.routing, like)),
        "models": json.dumps(sorted({route.name for route in spec.routes(job_settings.routing)})),
        "tags": json.dumps(tags) if fan_out and (tags := spec.required_tags) else None,
        "unlisted": fan_out.at_first if fan_out and fan_out.cases else 0,
    }


def _runs_like(tx: Transaction, spec: JobSpec, job_settings: JobSettings) -> list[RunSummary]:
    if not isinstance(spec, SuiteSpec) or spec.planned == 1 or not spec.max_call_cost(job_settings.routing):
        return []
    model = spec.agent_route(job_settings.routing).name
    return to_go_by(tx, job_settings.project, spec.machine.name, model, RUNS_TO_GO_BY)


def list_more_tasks(tx: Transaction, job: AnyRow, wanted: int) -> None:
    """Rows for a suite's trials are made as they come due, so that no writer waits while a million are inserted.

    Every case's first trial comes before any second one, so that a job paused early has covered the most cases.
    A task's position is its place in the job's order, and not its case's in the file.
    """
    fan_out = spec_of(tx, job.id).fan_out
    assert fan_out and fan_out.cases
    size, start = fan_out.cases.size, job.planned - job.unlisted
    end = min(start + max(wanted, _TASKS_AT_A_TIME), job.planned)
    order, case_set = Order(size, job.seed), fan_out.cases.hash
    due = {position: order.case_at(position % size) for position in range(start, end)}
    ids = {row.position: row.id for row in tx.all(_CASE_IDS, set=case_set, at=list(set(due.values())))}
    common = {**FRESH_TASK, "job": job.id, "name": fan_out.task, "case_set": case_set}
    tx.insert(
        tasks,
        [
            {**common, "position": at, "trial": at // size + 1, "case_position": case, "case_id": ids[case]}
            for at, case in due.items()
            if case in ids
        ],
    )
    tx.update(jobs, [{"id": job.id, "unlisted": job.planned - end}])


def _add_run_tasks(tx: Transaction, job: str, fan_out: FanOut) -> None:
    common = {**FRESH_TASK, "job": job, "name": fan_out.task, "trial": 1}
    for start in range(0, fan_out.size, _RUNS_AT_A_TIME):
        wanted = fan_out.runs[start : start + _RUNS_AT_A_TIME]
        query = select(runs.c.id.label("run"), *runs.c["case_set", "case_position", "case_id"])
        found = {row.run: row._mapping for row in tx.all(query.where(runs.c.id.in_(wanted)))}
        if missing := [run for run in wanted if run not in found]:
            raise NotFound(f"There is no run {missing[0]!r}. `machine runs` lists those there are.")
        tx.insert(tasks, [{**common, **found[run], "position": n} for n, run in enumerate(wanted, start)])
