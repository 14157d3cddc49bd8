"""These queries read what a job was asked, and what its tasks and children gave."""

import json
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count, takewhile
from typing import Any, Generic, TypeVar

from sqlalchemy import bindparam, select

from machine_core.jobs.replay import EndedChild
from machine_core.jobs.report import CaseResult, Report, shared_float
from machine_core.jobs.spec import Failure, JobInfo, JobSpec
from machine_core.jobs.tally import LONGEST_ERROR, commonest_causes
from machine_core.kinds import spec_class
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.text import excerpt
from machine_core.stats.order import Order
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.database.states import TASK_STATES
from machine_workers.store.database.tables import jobs, report_pages, tasks
from machine_workers.store.runs.copies import plan_of
from machine_workers.store.scheduling.jobs import get, spec_of

R = TypeVar("R", bound=Record)

_ROWS_AT_A_TIME = 2_000
_INFO = select(*jobs.c[("kind", *JobInfo.__annotations__)]).where(jobs.c.id == bindparam("job"))
_ENDED = select(*tasks.c["position", "state", "error", "result"]).where(
    tasks.c.state.in_(TASK_STATES),
    tasks.c.job == bindparam("job"),
    one_of(tasks.c.position, "positions"),
)
_PAGE = select(report_pages.c.cases).where(
    report_pages.c.job == bindparam("job"), report_pages.c.number == bindparam("n")
)


def job_info(tx: Transaction, job: str) -> JobInfo:
    row = tx.run(_INFO, job=job).one()
    columns: dict[str, Any] = {name: getattr(row, name) for name in JobInfo.__annotations__}
    columns |= {
        "spec": spec_class(row.kind).model_validate_json(row.spec),
        "routing": Routing.model_validate_json(row.routing),
        "reuse": plan_of(row),
    }
    return JobInfo(**columns)


def stored_result(tx: Transaction, job: str) -> Record | None:
    row = tx.run(select(*jobs.c["kind", "result"]).where(jobs.c.id == job)).one()
    result = spec_class(row.kind).Result.model_validate_json(row.result) if row.result else None
    if isinstance(result, Report):
        result.cases.extend(CaseResult(**case) for case in later_cases(tx, job))
    return result


def newest_starting(tx: Transaction, kind: str, start: str) -> Record | None:
    """Give the newest result of this kind of job whose JSON starts so."""
    wanted = jobs.c.kind == kind, jobs.c.result.startswith(start, autoescape=True)
    row = tx.first(select(jobs.c.id).where(*wanted).order_by(jobs.c.created_at.desc()).limit(1))
    return stored_result(tx, row.id) if row else None


def stored_as_data(tx: Transaction, job: str) -> dict[str, Any] | None:
    """Read a result to pass it on, without the time and memory that a large report takes to validate."""
    stored = tx.run(select(jobs.c.result).where(jobs.c.id == job)).scalar()
    return json.loads(stored, parse_float=shared_float) if stored else None


def page_of_cases(tx: Transaction, job: str, number: int) -> list[dict[str, Any]]:
    """Give the cases on a later page of a stored report, counting from 1. Past the last there are none."""
    cases: list[dict[str, Any]] = json.loads(
        tx.run(_PAGE, job=job, n=number).scalar() or "[]", parse_float=shared_float
    )
    return cases


def later_cases(tx: Transaction, job: str) -> Iterator[dict[str, Any]]:
    return chain.from_iterable(takewhile(bool, (page_of_cases(tx, job, number) for number in count(1))))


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


def tasks_at(database: Database, job: str, positions: Sequence[int]) -> Iterator[AnyRow]:
    """They come in the order of `positions`."""
    for start in range(0, len(positions), _ROWS_AT_A_TIME):
        wanted = list(positions[start : start + _ROWS_AT_A_TIME])
        with database.read() as tx:
            found = {row.position: row for row in tx.all(_ENDED, job=job, positions=wanted)}
        yield from (found[position] for position in wanted if position in found)


class Outcomes(Generic[R]):
    """This yields the results of a job's fanned-out tasks once, and counts their errors on the way.

    They come trial by trial, with the cases in the order of their file.
    """

    def __init__(self, database: Database, job: str, kind: type[R]) -> None:
        self._database = database
        self._job = job
        self._kind = kind
        self._causes: Counter[str] = Counter()
        with database.read() as tx:
            row, fan_out = get(tx, job), spec_of(tx, job).fan_out
        assert fan_out
        self._listed = row.planned - row.unlisted
        self._order = Order(fan_out.size // fan_out.trials, row.seed)

    def __iter__(self) -> Iterator[R]:
        return self.of_cases(range(self._order.size))

    def of_cases(self, cases: range) -> Iterator[R]:
        places, listed = array("q", map(self._order.place_of, cases)), self._listed
        firsts = range(0, listed, self._order.size or 1)
        positions = array("q", (first + place for first in firsts for place in places if first + place < listed))
        for task in tasks_at(self._database, self._job, positions):
            if task.state == "errored":
                self._causes[excerpt(task.error, LONGEST_ERROR)] += 1
            if task.result:
                yield self._kind.model_validate_json(task.result)

    @property
    def errors(self) -> int:
        return self._causes.total()

    @property
    def commonest_causes(self) -> dict[str, int]:
        return commonest_causes(self._causes)
