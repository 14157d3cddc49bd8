"""A worker looks up each task's handler by the task's name. The same functions serve embedded and under Celery.

A handler returns its result, or the children or the round that come next, or None if its progress is its result.
"""

import pkgutil
from collections import defaultdict

from machine_core.jobs.replay import NextChildren, replay
from machine_core.jobs.spec import StagedSpec
from machine_core.jobs.step import TaskSpec
from machine_core.records.base import Record
from machine_workers.handlers import grade, looks, suite
from machine_workers.runtime.attempt import Attempt, Handler
from machine_workers.store.scheduling import results


def _own_task(attempt: Attempt, spec: StagedSpec | TaskSpec) -> Record | NextChildren:
    """A job that fans nothing out says in its spec what is to be done."""
    if isinstance(spec, StagedSpec):
        return replay(spec, results.ended_children(attempt.host.database, attempt.job))
    from machine_workers.handlers.steps import AttemptContext  # It imports every way to improve.

    return spec.carry_out(AttemptContext(attempt))


def _when_needed(name: str) -> Handler:
    """Few jobs have these tasks, so a suite does not import them."""
    return lambda attempt, spec: pkgutil.resolve_name(f"{__name__}.{name}")(attempt, spec)


HANDLERS: dict[str, Handler] = defaultdict(
    lambda: _own_task,
    trial=suite.trial,
    suite=lambda attempt, spec: looks.at_suite(attempt, spec) or suite.report(attempt, spec),
    matrix=lambda attempt, spec: looks.at_race(attempt, spec) or _own_task(attempt, spec),
    run=suite.report,
    rollouts=suite.report,
    grading=grade.grade_stored,
    grade=suite.report,
    case_check=suite.case_check,
    check_cases=suite.checked_cases,
    opinion=grade.opinion,
    agree=grade.agreement,
    reading=_when_needed("reading:read"),
    read_runs=_when_needed("reading:collect"),
    pick_better=_when_needed("reading:collect"),
)
