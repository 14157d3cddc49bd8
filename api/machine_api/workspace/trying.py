"""These checks on a machine cost nothing, but they need its code and so fall to the client."""

from machine_core.definition.agent import AgentFunction, takes_task
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import Snapshot, differing_paths
from machine_core.records.errors import MachineError
from machine_core.records.faults import PauseJob


def require_instructions_reach_agent(machine: Machine) -> None:
    """Refuse to pay for a comparison of instructions that the agent is never given."""
    agent = machine.agent
    if agent and not (_takes_task(machine, agent) if isinstance(agent, AgentFunction) else agent.is_given_instructions):
        raise MachineError(
            f"The agent of {machine.name} never sees the instructions, so changing them changes nothing. A function "
            "reads them from an AgentTask, and a command or an endpoint from {{instructions}}."
        )


def require_real_difference(one: Loaded, other: Snapshot) -> None:
    """Two sides that differ only in their instructions are the same side to an agent that is not given them."""
    paths = differing_paths(one.snapshot, other)
    if paths and all(path.endswith(f"/{INSTRUCTIONS_FILE}") for path in paths):
        require_instructions_reach_agent(one.machine)


def require_agent_starts(machine: Machine) -> None:
    if isinstance(machine.agent, AgentFunction):
        _takes_task(machine, machine.agent)


def _takes_task(machine: Machine, agent: AgentFunction) -> bool:
    if not isinstance(agent.target, str):
        return takes_task(agent.target)
    from machine_core.agents.function.agent import FunctionAgent

    try:
        return FunctionAgent().takes_task(machine)
    except PauseJob as cannot_start:
        raise MachineError(str(cannot_start)) from None
