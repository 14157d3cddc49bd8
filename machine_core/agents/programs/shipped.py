"""pi and opencode as agents."""

import json
from collections.abc import Callable

from machine_core.agents.context import Agent, RunContext
from machine_core.agents.driver import PROCESSES_AT_ONCE
from machine_core.agents.gateway.server import Gateway
from machine_core.agents.programs.agent import ProgramSteps
from machine_core.agents.programs.installed import OPENCODE, PI, Program
from machine_core.agents.programs.launches import opencode, pi_agent
from machine_core.agents.programs.process import Launch, started
from machine_core.definition.machine import Machine
from machine_core.records.faults import StopReason


class _Headless(Agent):
    program: Program
    launch: Callable[[Machine, str, Gateway], Launch]
    usual_concurrency = PROCESSES_AT_ONCE

    def __init__(self) -> None:
        self.summary = f"the agent program {self.program.command}, on the models of --provider"

    def run(self, context: RunContext) -> StopReason:
        gateway = Gateway()
        quoted = json.dumps(context.run.input)  # So it is never empty, and never starts as a command does.
        with started(self.launch(context.machine, quoted, gateway), gateway) as process:
            return ProgramSteps(process, context).run()

    def missing(self) -> str | None:
        return self.program.missing()


class Pi(_Headless):
    program = PI
    launch = staticmethod(lambda machine, text, gateway: pi_agent(machine, "pi_agent.mjs", text))
    has_terminal_ui = True


class Opencode(_Headless):
    program = OPENCODE
    launch = staticmethod(opencode)
