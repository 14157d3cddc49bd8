"""Every agent, and which one drives a run."""

from dataclasses import replace

from machine_core.agents.context import Agent, RunAgent, RunContext
from machine_core.definition.machine import Machine
from machine_core.models.routing import Route
from machine_core.records.errors import MachineError
from machine_core.records.faults import StopReason
from machine_core.records.registry import Registry
from machine_core.traces import telemetry

AGENTS = Registry[Agent](
    "agent",
    "machine.agents",
    {
        "builtin": "machine_core.agents.builtin:BuiltinLoop",
        "own_loop": "machine_core.agents.own_loop.agent:OwnLoop",
        "pi": "machine_core.agents.programs.shipped:Pi",
        "opencode": "machine_core.agents.programs.shipped:Opencode",
    },
)


def agent_for(route: Route) -> RunAgent:
    def run(context: RunContext) -> StopReason:
        if route.program:
            require_builtin_loop(context.machine, route.program)
        return AGENTS[route.program or ("own_loop" if context.machine.loop else "builtin")].run(context)

    return traced(route, run)


def traced(route: Route, agent: RunAgent) -> RunAgent:
    def run(context: RunContext) -> StopReason:
        def drive(on_message: telemetry.OnMessage) -> StopReason:
            return agent(replace(context, on_message=on_message))

        return telemetry.of_agent(route, context.machine, context.run, context.on_message, drive)

    return run


def require_builtin_loop(machine: Machine, program: str) -> None:
    if machine.loop:
        raise MachineError(f"{machine.name} has its own loop.py, which {program} would replace. Use another --harness.")
