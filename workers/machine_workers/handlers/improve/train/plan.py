"""Checking, before anything is spent, that a training job can be finished."""

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.job import PlanSpec, TrainPlan, require_model_file
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.renderer import renderer_for
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, ToolCall, UserMessage
from machine_workers.handlers.improve.train.common import accounts_above, open_session, pausing_on_faults
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.improve import training_plan


def plan(attempt: Attempt, spec: PlanSpec) -> TrainPlan:
    job, machine = attempt.job, spec.train.current
    require_model_file(attempt.loaded(machine.snapshot).snapshot, machine.model)
    above = accounts_above(attempt)
    with attempt.host.database.read() as tx:
        planned = training_plan.plan(tx, job.project, spec.train, job.routing, above)
    with pausing_on_faults(), open_session(attempt, job.routing.agent(machine.model)) as session:
        session.longest_context(planned.base_model)
    renderer, rehearsal = renderer_for(planned.base_model), _rehearsal(machine)
    if spec.train.rl:
        renderer.prompt(Example(rehearsal.messages[:-1], rehearsal.tools))
    else:
        renderer.datum(rehearsal)
    return planned


def _rehearsal(machine: Manifest) -> Example:
    """A conversation like its runs, which shows whether the model's format has a place for all of them."""
    calls = [ToolCall(id="call_0", name=tool.name, arguments="{}") for tool in machine.tools[:1]]
    said: list[Message] = [SystemMessage(text=machine.instructions), UserMessage(text="Hello.")]
    return Example([*said, AssistantMessage(text="Hello.", tool_calls=calls)], list(machine.tools))
