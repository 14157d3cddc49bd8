"""What drives a run: the built-in loop, the machine's own, or an outside agent program."""

from functools import partial

from machine_core.agents.builtin import run_agent
from machine_core.agents.context import Agent
from machine_core.definition.machine import Machine
from machine_core.models.routing import Route
from machine_core.records.errors import MachineError
from machine_core.traces import telemetry


def agent_for(route: Route) -> Agent:
    return telemetry.of_agent(route, lambda context: _driver(route, context.machine)(context))


def require_builtin_loop(machine: Machine, program: str) -> None:
    if machine.loop:
        raise MachineError(f"{machine.name} has its own loop.py, which {program} would replace. Use another --harness.")


def _driver(route: Route, machine: Machine) -> Agent:
    if route.program:
        from machine_core.agents.programs.agent import run_through

        require_builtin_loop(machine, route.program)
        return partial(run_through, route.program)
    if machine.loop:
        from machine_core.agents.own_loop.agent import run_own_loop

        return run_own_loop
    return run_agent
