"""A manifest describes a machine as data, so that it can be planned for and shown without running its code."""

import re
from operator import not_
from typing import Annotated

from pydantic import Field

from machine_core.definition.agent import AgentEndpoint
from machine_core.definition.agent_code import installed_code
from machine_core.definition.machine import Machine
from machine_core.definition.rubric import GraderSummary
from machine_core.definition.snapshot import MachineName
from machine_core.models.options import Name
from machine_core.models.prompt import ToolSchema
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Digest, Record
from machine_core.records.errors import SNAPSHOT_PACKAGE, MachineError


class CriterionSummary(Record):
    description: str
    weight: float = Field(gt=0)
    grader: GraderSummary
    added_by: str


class ToolSummary(ToolSchema):
    added_by: str


class CounterpartSummary(Record):
    name: MachineName
    model: Name
    max_output_tokens: int = Field(ge=1, le=10**7)
    models: dict[Name, Name] = Field(default_factory=dict, exclude_if=not_)


class AgentSummary(Record):
    kind: str
    name: str
    installed: str | None = Field(None, description="The version of its code, unless the snapshot holds that.")
    route: Route | None = Field(None, description="An endpoint's, which is paid for in place of a model.")

    @classmethod
    def of(cls, machine: Machine) -> "AgentSummary | None":
        if not (agent := machine.agent):
            return None
        return cls(
            kind=agent.kind,
            name=re.sub(rf"^{SNAPSHOT_PACKAGE}\w+", "machines", agent.name),
            installed=installed_code(agent, machine.snapshot, machine.python) if machine.snapshot else None,
            route=agent.route if isinstance(agent, AgentEndpoint) and not agent.uses_gateway else None,
        )

    @property
    def title(self) -> str:
        return f"{self.name} ({self.installed})" if self.installed else self.name


class Manifest(Record):
    name: MachineName
    snapshot: Digest
    parent: MachineName | None = None
    intent: str
    instructions: str
    model: Name
    max_steps: int = Field(ge=1)
    max_output_tokens: int = Field(ge=1, le=10**7)
    criteria: dict[str, CriterionSummary]
    tools: list[ToolSummary] = Field(default_factory=list)
    runs_commands: bool = False
    counterpart: CounterpartSummary | None = None
    requires: list[str] = Field(default_factory=list, description="The tags that a worker must have to run it.")
    agent: AgentSummary | None = Field(None, exclude_if=lambda agent: agent is None)
    models: dict[Name, Name] = Field(
        default_factory=dict, exclude_if=not_, description="Where each name goes that its agent asks for."
    )
    metrics: list[str] = Field(default_factory=list, exclude_if=not_, description="The names of its own.")
    # These change no grade, so they stand apart from the criteria, by which two rubrics are told to be the same.
    max_losses: dict[str, Annotated[float, Field(gt=0, lt=1)]] = Field(default_factory=dict, exclude_if=not_)

    @classmethod
    def of(cls, machine: Machine, snapshot: str, counterpart: Machine | None = None) -> "Manifest":
        ancestry = [machine]
        while parent := ancestry[0].parent:
            ancestry.insert(0, parent)
        criteria = {
            name: CriterionSummary(
                description=criterion.description,
                weight=criterion.weight,
                grader=machine.evaluator[name].summary,
                added_by=next(owner.name for owner in ancestry if name in owner.rubric),
            )
            for name, criterion in machine.rubric.items()
        }
        return cls(
            name=machine.name,
            snapshot=snapshot,
            parent=machine.parent.name if machine.parent else None,
            intent=machine.intent,
            instructions=machine.instructions,
            model=machine.model,
            max_steps=machine.max_steps,
            max_output_tokens=machine.max_output_tokens,
            criteria=criteria,
            requires=sorted({*machine.requires, *(counterpart.requires if counterpart else ())}),
            tools=[
                ToolSummary(**dict(tool.schema), added_by=next(owner.name for owner in ancestry if tool in owner.tools))
                for tool in machine.tools
            ],
            runs_commands=any(side.uses_files or side.loop for side in (machine, counterpart) if side)
            or any(criterion.grader.runs_commands for criterion in criteria.values()),
            counterpart=CounterpartSummary.model_validate(vars(counterpart)) if counterpart else None,
            agent=AgentSummary.of(machine),
            models=dict(machine.models),
            metrics=list(machine.metrics),
            max_losses={name: one.max_loss for name, one in machine.rubric.items() if one.max_loss},
        )

    @property
    def is_inspect_task(self) -> bool:
        return self.agent is not None and self.agent.kind == "inspect"

    @property
    def speakers(self) -> list["Manifest | CounterpartSummary"]:
        """List whoever calls a model to make one of its runs."""
        return [self, self.counterpart] if self.counterpart else [self]

    def route(self, routing: Routing) -> Route:
        """Give the route of its own model, with those of its agent's other models."""
        options, kind = routing.options, self.agent and self.agent.kind
        if options.map and not kind:
            raise MachineError(f"--map is for an outside agent, and {self.name} has none. Use --model.")
        is_named = kind == "function" and not (self.agent and self.agent.name.startswith("machines."))
        if options.python and not (is_named or self.is_inspect_task):
            raise MachineError(f'--python goes with agent="module:function", which {self.name} does not have.')
        return routing.speaker(self.model, self.models)

    def judge_route(self, routing: Routing, grader: GraderSummary) -> Route:
        """Off Tinker a judge defaults to this machine's model, so whatever is graded by one rubric has one judge."""
        if grader.kind == "jev" and grader.model:
            return routing.jev(grader.model)
        return routing.judge(routing.agent(self.model), grader.model, grader.effort)

    def judge_routes(self, routing: Routing) -> list[Route]:
        graders = (criterion.grader for criterion in self.criteria.values())
        return [self.judge_route(routing, grader) for grader in graders if grader.is_paid]
