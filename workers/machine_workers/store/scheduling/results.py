"""These queries read what a job was asked, and what its tasks and children gave."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, Generic, TypeVar

from sqlalchemy import select

from machine_core.jobs.grade import GradeSpec
from machine_core.jobs.replay import EndedChild
from machine_core.jobs.report import Report, RunSummary, shared_float
from machine_core.jobs.spec import Failure, JobInfo, JobSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.kinds import spec_class
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.database.states import OWN_TASK, TASK_STATES
from machine_workers.store.database.tables import jobs, tasks
from machine_workers.store.scheduling.jobs import spec_of

R = TypeVar("R", bound=Record)

_ROWS_AT_A_TIME = 2_000
_MOST_CAUSES = 20


def job_info(tx: Transaction, job: str) -> JobInfo:
    row = tx.run(select(*jobs.c[("kind", *JobInfo.__annotations__)]).where(jobs.c.id == job)).one()
    columns: dict[str, Any] = {name: getattr(row, name) for name in JobInfo.__annotations__}
    columns |= {
        "spec": spec_class(row.kind).model_validate_json(row.spec),
        "routing": Routing.model_validate_json(row.routing),
    }
    return JobInfo(**columns)


def stored_result(tx: Transaction, job: str) -> Record | None:
    row = tx.run(select(*jobs.c["kind", "result"]).where(jobs.c.id == job)).one()
    return spec_class(row.kind).Result.model_validate_json(row.result) if row.result else None


def stored_as_data(tx: Transaction, job: str) -> dict[str, Any] | None:
    """Read a result to pass it on, without the time and memory that a large report takes to validate."""
    stored = tx.run(select(jobs.c.result).where(jobs.c.id == job)).scalar()
    return json.loads(stored, parse_float=shared_float) if stored else None


def ended_children(database: Database, parent: JobInfo) -> dict[str, EndedChild]:
    def read_spec(job: str) -> JobSpec:
        with database.read() as tx:
            return spec_of(tx, job)

    query = select(*jobs.c["id", "key", "digest", "reason"]).where(
        jobs.c.parent == parent.id, jobs.c.wave >= parent.first_wave
    )
    with database.read() as tx:
        ended = [(row, stored_result(tx, row.id) or Failure(reason=row.reason)) for row in tx.all(query)]
    return {row.key: EndedChild(row.digest, result, partial(read_spec, row.id)) for row, result in ended}


def _task_results(database: Database, job: str) -> Iterator[AnyRow]:
    """List each fanned-out task that has a result or an error, in order, a page at a time."""
    return heapq.merge(*(_in_state(database, job, state) for state in TASK_STATES), key=lambda row: row.position)


def _in_state(database: Database, job: str, state: str) -> Iterator[AnyRow]:
    query = (
        select(*tasks.c["position", "state", "case_id", "trial", "error", "result"])
        .where(tasks.c.state == state, tasks.c.job == job, tasks.c.result.is_not(None) | tasks.c.error.is_not(None))
        .order_by(tasks.c.position)
        .limit(_ROWS_AT_A_TIME)
    )
    position = OWN_TASK
    while True:
        with database.read() as tx:
            rows = tx.all(query.where(tasks.c.position > position))
        yield from rows
        if len(rows) < _ROWS_AT_A_TIME:
            return
        position = rows[-1].position


class Outcomes(Generic[R]):
    """This yields the results of a job's fanned-out tasks once, and counts their errors on the way."""

    def __init__(self, database: Database, job: str, kind: type[R]) -> None:
        self._tasks = _task_results(database, job)
        self._kind = kind
        self._causes: Counter[str] = Counter()

    def __iter__(self) -> Iterator[R]:
        for task in self._tasks:
            if task.state == "errored":
                self._causes[excerpt(task.error, 400)] += 1
            if task.result:
                yield self._kind.model_validate_json(task.result)

    @property
    def errors(self) -> int:
        return self._causes.total()

    @property
    def commonest_causes(self) -> dict[str, int]:
        return dict(self._causes.most_common(_MOST_CAUSES))


def report_so_far(database: Database, job: JobInfo, spec: SuiteSpec | GradeSpec) -> Report:
    outcomes = Outcomes(database, job.id, RunSummary)
    agent = spec.agent_route(job.routing) if isinstance(spec, SuiteSpec) else None  # else the runs tell
    judges = spec.judge_routes(job.routing) if isinstance(spec, SuiteSpec) else spec.routes(job.routing)
    report = Report(
        machine=job.machine,
        version=job.version,
        harness=agent.harness if agent else "",
        model=agent.recorded_name if agent else "",
        judges=list(dict.fromkeys(judge.name for judge in judges)),
        unpriced=list({route.name: None for route in spec.routes(job.routing) if route.price is None}),
        trials=spec.fan_out.trials,
        planned=spec.fan_out.size,
        criteria_cases=dict.fromkeys(spec.graded_by.criteria, 0),
    ).with_runs(outcomes)
    return report.model_copy(update={"errors": outcomes.errors, "error_causes": outcomes.commonest_causes})
