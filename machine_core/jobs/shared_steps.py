"""Many jobs share these steps, which make one model call or store a part of a set of cases."""

from hashlib import sha256
from itertools import pairwise
from typing import Any

from machine_core.definition.manifest import Manifest
from machine_core.jobs.step import StepContext, step
from machine_core.models.prompt import Prompt
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.messages import AssistantMessage
from machine_core.records.run import Stopwatch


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
    route = routing.route(model) if model else routing.judge(routing.agent(machine.model))
    return route.model_copy(update={"tier": None})  # It borrows the judges' model, and not their tier.


def described(machine: Manifest) -> dict[str, str]:
    """Give the values of a prompt's {intent}, {tools} and {criteria}."""
    criteria = (f"- {name} (weight {one.weight:g}): {one.description}" for name, one in machine.criteria.items())
    tools = ", ".join(tool.name for tool in machine.tools) or "none"
    return {"intent": machine.intent, "tools": tools, "criteria": "\n".join(criteria)}


class Waves(Record):
    waves: list[CaseSet]


@step()
def pick_cases(context: StepContext, *, cases: CaseSet, positions: list[int]) -> CaseSet:
    return context.put_cases(context.cases_at(cases.hash, positions), cases.held_out)


@step()
def deal(context: StepContext, *, cases: CaseSet, ends: list[int], seed: str) -> Waves:
    """Deal waves that end after so many cases. The order is random, since a file is often sorted by difficulty."""
    shuffled = sorted(context.get_cases(cases.hash), key=lambda case: sha256(ascii((seed, case.id)).encode()).digest())
    return Waves(waves=[context.put_cases(shuffled[start:end], cases.held_out) for start, end in pairwise([0, *ends])])
