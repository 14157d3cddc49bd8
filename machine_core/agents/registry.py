"""The registry lists every agent, and chooses the one that drives a run."""

from dataclasses import replace

from machine_core.agents.context import Agent, RunAgent, RunContext
from machine_core.definition.agent import AgentEndpoint
from machine_core.definition.machine import Machine
from machine_core.grading.material import fixed_pieces
from machine_core.models.registry import ENDPOINT
from machine_core.models.route import Route
from machine_core.records.errors import MachineError
from machine_core.records.faults import StopReason
from machine_core.records.messages import SystemMessage
from machine_core.records.registry import Registry
from machine_core.records.run import Run
from machine_core.traces import telemetry

AGENTS = Registry[Agent](
    "agent",
    "machine.agents",
    {
        "builtin": "machine_core.agents.builtin:BuiltinLoop",
        "own_loop": "machine_core.agents.own_loop.agent:OwnLoop",
        "function": "machine_core.agents.function.agent:FunctionAgent",
        "command": "machine_core.agents.command:CommandAgent",
        "endpoint": "machine_core.agents.endpoint:EndpointAgent",
        "inspect": "machine_core.agents.inspect_task.agent:InspectAgent",
        "pi": "machine_core.agents.programs.shipped:Pi",
        "opencode": "machine_core.agents.programs.shipped:Opencode",
    },
)


def agent_for(route: Route, chosen: RunAgent | None = None) -> RunAgent:
    def drive(context: RunContext) -> StopReason:
        machine = context.machine
        if route.program:
            require_builtin_loop(machine, route.program)
        if isinstance(agent := machine.agent, AgentEndpoint) and not agent.uses_gateway and route.provider != ENDPOINT:
            raise MachineError(f"{machine.name} is an endpoint, which only a job can pay for. Use `run` or `suite`.")
        own = machine.agent.kind if machine.agent else "own_loop" if machine.loop else "builtin"
        stop = (chosen or AGENTS[route.program or own].run)(context)
        if machine.agent and not _has_sent_instructions(machine, context.run):
            context.run.trajectory[0] = SystemMessage()  # The record must not show what no model was told.
        return stop

    return lambda context: telemetry.of_agent(
        route, context.machine, context.run, context.on_message, lambda hear: drive(replace(context, on_message=hear))
    )


def _has_sent_instructions(machine: Machine, run: Run) -> bool:
    if isinstance(agent := machine.agent, AgentEndpoint) and not agent.uses_gateway:
        return agent.is_given_instructions
    sent = (message for reply in run.replies if reply.sent for message in reply.sent.added)
    texts = (message.text for message in sent if not isinstance(message, int))
    return any(all(piece in text for piece in fixed_pieces(machine.instructions)) for text in texts)


def require_builtin_loop(machine: Machine, program: str) -> None:
    if own := "agent" if machine.agent else machine.loop and "loop.py":
        raise MachineError(f"{machine.name} has its own {own}, which {program} would replace. Use another --harness.")
