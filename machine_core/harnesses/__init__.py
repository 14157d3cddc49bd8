"""What drives a run: our own loop, or an outside agent program."""

from collections.abc import Callable
from typing import Protocol

from machine_core.definition.machine import Machine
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
    if route.program is None:
        return telemetry.of_agent(route, run_agent)

    from machine_core.harnesses.outside import OutsideAgent

    return telemetry.of_agent(route, OutsideAgent(route.program))
