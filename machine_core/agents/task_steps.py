"""A Harbor task of several steps: each is a turn, and is graded on the files as that turn left them."""

from typing import cast

from machine_core.agents.conversation import Side
from machine_core.records.case import Case
from machine_core.records.faults import StopReason
from machine_core.records.messages import UserMessage
from machine_core.sandbox.protocol import EnvironmentSandbox
from machine_core.sandbox.test_runners.harbor import begin_step


def work_through_steps(side: Side, case: Case) -> StopReason:
    """Go on from where the run stands. A turn's end is stored with the next request, so none is taken twice."""
    assert case.harbor and case.environment
    run, context, steps, seconds = side.run, side.context, case.harbor.steps, case.environment.test_seconds
    sandbox = cast(EnvironmentSandbox, context.toolbox.sandbox)
    if not run.trajectory:
        begin_step(steps[0], sandbox, seconds)
        context.begin()
        context.save_files()
    while True:
        if len(run.step_changes) < side.heard - 1:  # this step was asked for, but is not set up yet
            begin_step(steps[side.heard - 1], sandbox, seconds)
            run.step_changes.append(dict(run.sandbox_changes or {}))
            context.save_files()
        stop = side.take_turn("agent")
        if stop not in ("finished", "cut_off", "step_limit") or side.heard >= len(steps):
            return stop
        run.trajectory.append(UserMessage(text=case.follow_ups[side.heard - 1]))
        context.save_files()
