"""A reused run is a copy. The runs to copy are listed as a job is submitted, and each trial looks its own up.

A copy counts in its own job. Over all of a machine's runs, an original and its copies count once.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, exists, func, select

from machine_core.jobs.spec import JobInfo
from machine_core.records.savings import ReusePlan
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import jobs, reusable_runs, runs, trajectories

_ROWS_AT_A_TIME = 5_000
_KEY = ("root", "suite", "case_position", "trial")
_IS_THE_TRIALS = [reusable_runs.c[name] == bindparam(f"its_{name}") for name in _KEY]
_RUN = select(reusable_runs.c.run).where(*_IS_THE_TRIALS, reusable_runs.c.refusal.is_(None))
_REFUSE = reusable_runs.update().where(*_IS_THE_TRIALS).values(refusal=bindparam("reason"))

IS_WHOLE = exists().where(trajectories.c.run == runs.c.id)  # It has not been pruned.

_other, _its_trajectory = runs.alias("other"), trajectories.alias("its_trajectory")
_STANDS_FOR_IT = (
    (_other.c.id == runs.c.reused_from) | (_other.c.reused_from == runs.c.reused_from),
    _other.c.number < runs.c.number,
    _other.c.status.in_(("graded", "ungraded")),
    exists().where(_its_trajectory.c.run == _other.c.id),
)

# The original counts, unless it is unfinished or pruned. Then the oldest copy that is neither takes its place.
IS_COUNTED: ColumnElement[bool] = runs.c.reused_from.is_(None) | ~exists().where(*_STANDS_FOR_IT)
# This is the run that counts in a copy's place, and so holds people's marks on it.
_STAND_IN = select(_other.c.id).where(*_STANDS_FOR_IT).order_by(_other.c.number).limit(1).correlate(runs)
COUNTED = func.coalesce(_STAND_IN.scalar_subquery(), runs.c.id)


class Reusable(NamedTuple):
    suite: str  # the key of its job, which is empty for a suite on its own
    case_position: int
    trial: int
    run: str


@dataclass(frozen=True)
class MatchedRuns:
    plan: ReusePlan
    runs: list[Reusable] = field(default_factory=list)


@dataclass(frozen=True)
class DueTrial:
    job: JobInfo
    case_position: int | None
    trial: int

    @property
    def parameters(self) -> dict[str, Any]:
        values = self.job.root, self.job.key or "", self.case_position, self.trial
        return {f"its_{name}": value for name, value in zip(_KEY, values, strict=True)}


def add_plan(tx: Transaction, root: str, match: MatchedRuns) -> None:
    rows = ({"root": root, **one._asdict()} for one in match.runs)
    while batch := list(islice(rows, _ROWS_AT_A_TIME)):
        tx.insert(reusable_runs, batch)
    tx.update(jobs, [{"id": root, **_columns(match.plan)}])


def plan_of(job: AnyRow) -> ReusePlan | None:
    return ReusePlan.model_validate_json(job.reuse) if job.reuse else None


def columns_of_child(parent: AnyRow, key: str) -> dict[str, Any]:
    plan = plan_of(parent)
    return _columns(plan.suites[key]) if plan and key in plan.suites else {}


def _columns(plan: ReusePlan) -> dict[str, Any]:
    """Trials that make no call need not wait for room in the budget."""
    columns = {"reuse": plan.model_dump_json(), "unmapped_names": json.dumps(plan.unmapped_names)}
    return {**columns, "max_call_cost": 0} if plan.makes_no_call else columns


def run_for(tx: Transaction, trial: DueTrial) -> str | None:
    return tx.run(_RUN, **trial.parameters).scalar()


def refuse(tx: Transaction, refusals: Sequence[tuple[DueTrial, str]]) -> list[None]:
    """Note why a worker made a new run after all."""
    for trial, reason in refusals:
        tx.run(_REFUSE, **trial.parameters, reason=reason)
    return [None] * len(refusals)


def not_reused(tx: Transaction, job: JobInfo) -> dict[str, int]:
    """Count a suite's trials that got no stored run, by the reason."""
    if not job.reuse:
        return {}
    own = reusable_runs.c.root == job.root, reusable_runs.c.suite == (job.key or "")
    refusal, reasons = reusable_runs.c.refusal, dict(job.reuse.not_reused)
    for reason, count in tx.all(select(refusal, func.count()).where(*own, refusal.is_not(None)).group_by(refusal)):
        reasons[reason] = reasons.get(reason, 0) + count
    return reasons


def counted(tx: Transaction, run: str) -> str:
    """Give the run that counts for this one, and so holds people's marks on it."""
    return str(tx.run(select(COUNTED).where(runs.c.id == run)).scalar() or run)
