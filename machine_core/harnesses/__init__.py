"""What drives a run: the built-in loop, the machine's own, or an outside agent program."""

from collections.abc import Callable
from typing import Protocol

from machine_core.definition.machine import Machine
from machine_core.errors import MachineError
from machine_core.providers.model import Model
from machine_core.providers.routing import Route
from machine_core.running.loop import run_agent
from machine_core.running.run import Run, StopReason
from machine_core.running.toolbox import Toolbox
from machine_core.running.trajectory import Message
from machine_core.traces import telemetry


class Agent(Protocol):
    def __call__(
        self,
        machine: Machine,
        run: Run,
        model: Model,
        toolbox: Toolbox,
        *,
        on_message: Callable[[Message], None],
        deadline: float,
    ) -> StopReason:
        """Take the run from wherever it stands to its end."""


def agent_for(route: Route) -> Agent:
    def agent(
        machine: Machine,
        run: Run,
        model: Model,
        toolbox: Toolbox,
        *,
        on_message: Callable[[Message], None],
        deadline: float,
    ) -> StopReason:
        return _driver(route, machine)(machine, run, model, toolbox, on_message=on_message, deadline=deadline)

    return telemetry.of_agent(route, agent)


def require_builtin_loop(machine: Machine, program: str) -> None:
    if machine.loop:
        raise MachineError(f"{machine.name} has its own loop.py, which {program} would replace. Use another --harness.")


def _driver(route: Route, machine: Machine) -> Agent:
    if route.program:
        from machine_core.harnesses.outside import OutsideAgent

        require_builtin_loop(machine, route.program)
        return OutsideAgent(route.program)
    if machine.loop:
        from machine_core.running.own_loop.agent import run_own_loop

        return run_own_loop
    return run_agent
