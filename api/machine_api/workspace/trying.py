"""These checks on a machine cost nothing, but they need its code and so fall to the client."""

from dataclasses import dataclass

from machine_core.definition.agent import AgentFunction, argument_of
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.definition.snapshot import Snapshot, differing_paths
from machine_core.models.variables import Keys
from machine_core.records.errors import MachineError
from machine_core.records.faults import PauseJob


@dataclass(frozen=True)
class AgentChecks:
    """They start a function as its job would: in this workspace, and under the job's interpreter if it names one."""

    keys: Keys
    python: str | None = None

    def require_instructions_reach(self, machine: Machine) -> None:
        """Refuse to pay for a comparison of instructions that the agent is never given."""
        if not (agent := machine.agent):
            return
        if machine.inspect_task:
            raise MachineError(
                f"{machine.name} is an Inspect task, which writes its own prompts. Edit those in the task."
            )
        if not (self._takes_task(machine, agent) if isinstance(agent, AgentFunction) else agent.is_given_instructions):
            raise MachineError(
                f"The agent of {machine.name} never sees the instructions, so changing them changes nothing. "
                "A function reads them from an AgentTask, and a command or an endpoint from {{instructions}}."
            )

    def require_real_difference(self, one: Loaded, other: Snapshot) -> None:
        """Two sides that differ only in their instructions are the same side to an agent that is not given them."""
        paths = differing_paths(one.snapshot, other)
        if paths and all(path.endswith(f"/{INSTRUCTIONS_FILE}") for path in paths):
            self.require_instructions_reach(one.machine)

    def require_start(self, machine: Machine) -> None:
        if isinstance(machine.agent, AgentFunction):
            self._takes_task(machine, machine.agent)

    def _takes_task(self, machine: Machine, agent: AgentFunction) -> bool:
        if not isinstance(agent.target, str):
            return argument_of(agent.target) == "task"
        from machine_core.agents.function.agent import FunctionAgent

        try:
            with self.keys.in_use():
                argument = FunctionAgent().argument_of(machine, self.python)
        except PauseJob as cannot_start:
            raise MachineError(str(cannot_start)) from None
        # Only a run can import an agent that calls a model as it starts, so its source must tell.
        sources = machine.snapshot.files.values() if machine.snapshot else ()
        return argument == "task" if argument else any(b"AgentTask" in source for source in sources)
