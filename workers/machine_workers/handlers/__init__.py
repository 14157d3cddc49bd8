"""What a worker does for each task, by the task's name. The same functions serve embedded and under Celery.

A handler returns its result, or the children that its job needs next, or None if its progress is its result.
"""

from collections.abc import Callable
from typing import Any

from machine_core.jobs.kinds import SPECS
from machine_core.jobs.replay import NextChildren
from machine_core.jobs.spec import StagedSpec
from machine_core.record import Record
from machine_workers.attempt import Attempt
from machine_workers.handlers import (
    agreeing,
    cases,
    evolving,
    grading,
    improving,
    lessons,
    specializing,
    stages,
    training,
    trials,
)

# It is given the attempt and its job's spec.
Handler = Callable[[Attempt, Any], Record | NextChildren | None]

HANDLERS: dict[str, Handler] = {
    **{kind: stages.next_stage for kind, spec in SPECS.items() if issubclass(spec, StagedSpec)},
    **evolving.HANDLERS,
    **specializing.HANDLERS,
    "trial": trials.trial,
    "grading": grading.grade_stored,
    "suite": trials.report,
    "run": trials.report,
    "grade": trials.report,
    "case_check": cases.case_check,
    "check_cases": cases.conclude,
    "ask": improving.ask,
    "revise": improving.revise,
    "enter": improving.enter,
    "decide": improving.decide,
    "plan_training": training.plan,
    "choose": training.choose,
    "finetune": training.finetune,
    "lessons": lessons.gather,
    "opinion": agreeing.opinion,
    "agree": agreeing.conclude,
}
