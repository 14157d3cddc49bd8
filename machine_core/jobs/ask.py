"""This step makes one model call. Its reply is stored, so a replay does not pay for it again."""

from typing import Any

from machine_core.definition.manifest import Manifest
from machine_core.jobs.step import StepContext, step
from machine_core.models.prompt import Prompt
from machine_core.models.routing import Route, Routing
from machine_core.records.messages import AssistantMessage
from machine_core.records.stopwatch import Stopwatch


def _call(asked: Any, routing: Routing) -> tuple[Route, int, int]:
    route = asked_route(routing, asked.machine, asked.model)
    return route, len(asked.prompt.model_dump_json()), asked.prompt.max_output_tokens


@step("model", wording=["prompt"], calls=[_call])
def ask(context: StepContext, *, machine: Manifest, model: str | None = None, prompt: Prompt) -> AssistantMessage:
    """Call a model on a machine's behalf. By default it is the model of the machine's judges."""
    route = asked_route(context.job.routing, machine, model)
    return context.model(route, Stopwatch(), lambda request: None).complete(prompt)


def asked_route(routing: Routing, machine: Manifest, model: str | None) -> Route:
    """A parent's `routes` must name this before there is a prompt."""
    return routing.route(model) if model else routing.judge(routing.agent(machine.model))


def described(machine: Manifest) -> dict[str, str]:
    """Give the values of a prompt's {intent}, {tools} and {criteria}."""
    criteria = (f"- {name} (weight {one.weight:g}): {one.description}" for name, one in machine.criteria.items())
    tools = ", ".join(tool.name for tool in machine.tools) or "none"
    return {"intent": machine.intent, "tools": tools, "criteria": "\n".join(criteria)}
