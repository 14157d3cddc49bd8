"""What a worker does for each task, by the task's name. The same functions serve embedded and under Celery.

A handler returns its result, or the children that its job needs next, or None if its progress is its result.
"""

from collections.abc import Callable
from typing import Any

from machine_core.jobs.replay import NextChildren
from machine_core.jobs.spec import StagedSpec
from machine_core.kinds import SPECS
from machine_core.records.base import Record
from machine_workers.handlers.improve import evolve, gate, optimize, specialize, train
from machine_workers.handlers.jobs import agree, check_cases, grade, stages, suite
from machine_workers.runtime.attempt import Attempt

# It is given the attempt and its job's spec.
Handler = Callable[[Attempt, Any], Record | NextChildren | None]

HANDLERS: dict[str, Handler] = {
    **{kind: stages.next_stage for kind, spec in SPECS.items() if issubclass(spec, StagedSpec)},
    **evolve.HANDLERS,
    **specialize.HANDLERS,
    "trial": suite.trial,
    "grading": grade.grade_stored,
    "suite": suite.report,
    "run": suite.report,
    "grade": suite.report,
    "case_check": check_cases.case_check,
    "check_cases": check_cases.conclude,
    "ask": gate.ask,
    "revise": gate.revise,
    "enter": gate.enter,
    "decide": gate.decide,
    "plan_training": train.plan,
    "choose": train.choose,
    "finetune": train.finetune,
    "lessons": optimize.gather,
    "opinion": agree.opinion,
    "agree": agree.conclude,
}
