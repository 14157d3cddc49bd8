"""What a worker does for each task, by the task's name. The same functions serve embedded and under Celery.

A handler returns its result, or the children that its job needs next, or None if its progress is its result.
"""

from machine_core.jobs.spec import StagedSpec
from machine_core.kinds import SPECS
from machine_workers.handlers.improve import gate, optimize, specialize
from machine_workers.handlers.improve.evolve import building, proposing, scoring
from machine_workers.handlers.improve.train import plan, rl, supervised
from machine_workers.handlers.jobs import agree, ask, check_cases, grade, pick, stages, suite
from machine_workers.runtime.attempt import Handler

HANDLERS: dict[str, Handler] = {
    **{kind: stages.next_stage for kind, spec in SPECS.items() if issubclass(spec, StagedSpec)},
    "trial": suite.trial,
    "grading": grade.grade_stored,
    "suite": suite.report,
    "run": suite.report,
    "grade": suite.report,
    "case_check": check_cases.case_check,
    "check_cases": check_cases.conclude,
    "ask": ask.ask,
    "revise": gate.revise,
    "enter": gate.enter,
    "deal": gate.deal,
    "decide": gate.decide,
    "plan_training": plan.plan,
    "choose": supervised.choose,
    "finetune": supervised.finetune,
    "pick_cases": pick.pick,
    "rollouts": suite.report,
    "rl_update": rl.update,
    "rl_report": rl.conclude,
    "lessons": optimize.gather,
    "opinion": agree.opinion,
    "agree": agree.conclude,
    "study": specialize.study,
    "author": specialize.write,
    "validate_child": specialize.validate,
    "screen_cases": specialize.screen,
    "build_revision": building.build,
    "score_revision": scoring.score,
    "browse_archive": proposing.browse,
    "submit_revision": proposing.submit,
    "outside_proposal": proposing.take_outside_proposal,
}
