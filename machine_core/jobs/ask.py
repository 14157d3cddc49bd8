"""One model call as a job, so that its reply is stored and a replay does not pay for it again."""

from typing import ClassVar, Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.jobs.spec import JobSpec, Queue
from machine_core.models.prompt import Prompt
from machine_core.models.routing import Name, Route, Routing
from machine_core.records.messages import AssistantMessage
from machine_core.records.money import Nanos


class AskSpec(JobSpec):
    Result = AssistantMessage
    own_queue: ClassVar[Queue] = "model"
    wording: ClassVar[set[str]] = {"prompt"}
    kind: Literal["ask"] = "ask"

    machine: Manifest = Field(description="On whose behalf.")
    model: Name | None = Field(None, description="By default, the model of the machine's judges.")
    prompt: Prompt

    @property
    def manifests(self) -> list[Manifest]:
        return [self.machine]

    def routes(self, routing: Routing) -> list[Route]:
        return [asked_route(routing, self.machine, self.model)]

    def max_call_cost(self, routing: Routing) -> Nanos:
        (route,) = self.routes(routing)
        return route.worst_case(len(self.prompt.model_dump_json()), self.prompt.max_output_tokens) or 0


def asked_route(routing: Routing, machine: Manifest, model: str | None) -> Route:
    """For a parent's `routes`, which must name it before there is a prompt."""
    return routing.route(model) if model else routing.judge(routing.agent(machine.model))


def described(machine: Manifest) -> dict[str, str]:
    """For a prompt's {intent}, {tools} and {criteria}."""
    criteria = (f"- {name} (weight {one.weight:g}): {one.description}" for name, one in machine.criteria.items())
    tools = ", ".join(tool.name for tool in machine.tools) or "none"
    return {"intent": machine.intent, "tools": tools, "criteria": "\n".join(criteria)}
