"""A function can be the agent. Its processes are kept between runs, since importing a framework takes seconds."""

import atexit
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from machine_core.agents.context import Agent, RunContext
from machine_core.agents.driver import LOOK_SECONDS, ProcessDriver
from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.agents.gateway.serving import AgentEnding, serve, task_of
from machine_core.definition.agent import AgentFunction, AgentTask
from machine_core.definition.machine import Machine
from machine_core.models.registry import key_variables, without_keys
from machine_core.records.errors import MachineError
from machine_core.records.faults import PauseJob, ProviderFault, StopReason
from machine_core.records.files import tree_problem
from machine_core.records.run import Run
from machine_core.records.text import excerpt

IDLE_SECONDS = 20.0
SECONDS_TO_START = 300.0

_OUR_SECRETS = ("MACHINE_TOKEN", "MACHINE_DATABASE_URL", "MACHINE_BROKER_URL", "MACHINE_FLOWER_PASSWORD")


class AgentProcess(ProcessDriver):
    """It has a gateway of its own, since a client made at import keeps the address and the token that it found.

    After its import and after each task, it posts a report there. The answer to that is its next task.
    """

    def __init__(self, machine: Machine) -> None:
        assert isinstance(machine.agent, AgentFunction) and machine.snapshot
        self.machine = machine
        self._report: GatewayRequest | None = None
        gateway, target = Gateway(), machine.agent.target
        setup = {"url": gateway.url, "token": gateway.token, "machine": machine.name}
        setup |= {"snapshot": machine.snapshot.model_dump_json(), "target": target if isinstance(target, str) else ""}
        command = [sys.executable, "-P", "-m", "machine_core.agents.function.guest"]
        super().__init__(gateway, command, _environment(gateway), json.dumps(setup))

    @property
    def is_done(self) -> bool:
        return bool(self._report) or self.ending.done()

    @property
    def is_quiet(self) -> bool:
        """Say whether it lives, and has asked for nothing since its last run ended."""
        return self.gateway.asks.empty() and not self.ending.done()

    @property
    def report(self) -> dict[str, Any]:
        """Give what it said once it was done. If it died first, give its `exit_code`."""
        return self._report.body if self._report else {"exit_code": self.ending.result()}

    def begin(self, task: AgentTask) -> None:
        assert self._report
        self._log.truncate(0)
        self._report.answer(vars(task))
        self._report = None

    def next_request(self, seconds: float, check_in: Callable[[], None] = lambda: None) -> GatewayRequest | None:
        request = super().next_request(seconds, check_in)
        if request and request.path == "/report":
            self._report, request = request, None
        return request


def _environment(gateway: Gateway) -> dict[str, str]:
    """It gets the worker's variables, less every key with which it could spend behind the ledger's back."""
    hidden = {*key_variables(), *_OUR_SECRETS, "ANTHROPIC_AUTH_TOKEN"}
    variables = {name: value for name, value in os.environ.copy().items() if name not in hidden}
    direct = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), "127.0.0.1"]))
    return variables | gateway.variables | {"NO_PROXY": direct, "no_proxy": direct}


class ProcessPool:
    """No more start at once than there are cores, and a run takes whichever is free first. So it grows only at need."""

    def __init__(self) -> None:
        self._idle: dict[AgentProcess, float] = {}  # since when
        self._starting = 0
        self._changed = threading.Condition()
        self._reaper = threading.Thread(target=self._reap, name="agent pool", daemon=True)
        atexit.register(self.close_idle, 0)

    def take(self, machine: Machine, check_in: Callable[[], None]) -> AgentProcess:
        while process := self._free_or_turn_to_start(machine, check_in):
            if process.is_quiet:
                return process
            process.close()
        try:
            return started(machine, check_in)
        finally:
            with self._changed:
                self._starting -= 1
                self._changed.notify()

    def give_back(self, process: AgentProcess) -> None:
        with self._changed:
            self._idle[process] = time.monotonic()
            if not self._reaper.ident:
                self._reaper.start()
            self._changed.notify()

    def _free_or_turn_to_start(self, machine: Machine, check_in: Callable[[], None]) -> AgentProcess | None:
        with self._changed:
            while True:
                if free := next((one for one in reversed(self._idle) if one.machine is machine), None):
                    del self._idle[free]
                    return free
                if self._starting < (os.cpu_count() or 1):
                    self._starting += 1
                    return None
                self._changed.wait(LOOK_SECONDS)
                check_in()

    def _reap(self) -> None:
        while True:
            time.sleep(IDLE_SECONDS / 4)
            self.close_idle(IDLE_SECONDS)

    def close_idle(self, seconds: float) -> None:
        with self._changed:
            old = [process for process, since in self._idle.items() if time.monotonic() - since >= seconds]
            for process in old:
                del self._idle[process]
        for process in old:
            process.close()


def cannot_start(cause: str) -> PauseJob:
    return PauseJob(f"The agent cannot start. {excerpt(without_keys(cause), 600)}")


def started(machine: Machine, check_in: Callable[[], None] = lambda: None) -> AgentProcess:
    process = AgentProcess(machine)
    try:
        if process.next_request(SECONDS_TO_START, check_in):
            raise cannot_start("It calls a model as it is imported, outside any run. Move that into the function.")
        if not process.is_done:
            raise cannot_start(f"Importing it took more than {SECONDS_TO_START:g} s.")
        if "exit_code" in (report := process.report):
            raise cannot_start(f"Exit code {report['exit_code']}: {process.output_tail()[-400:]}")
        if "cannot_start" in report:
            raise cannot_start(report["cannot_start"])
    except BaseException:
        process.close()
        raise
    return process


class FunctionAgent(Agent):
    is_harness = False
    usual_concurrency = 16  # each is a process

    def __init__(self) -> None:
        self._pool = ProcessPool()

    def run(self, context: RunContext) -> StopReason:
        task, pool = task_of(context), self._pool
        process, is_reusable = pool.take(context.machine, context.check_in), False
        try:
            process.begin(task)
            stop = serve(context, process, lambda: _ending(process, context.run))
            is_reusable = process.is_done and process.report.get("is_busy") is False
            return stop
        finally:
            if is_reusable:
                pool.give_back(process)
            else:
                process.close()

    def takes_task(self, machine: Machine) -> bool:
        """Ask one of the function's own processes, since no other may import it."""
        with closing(started(machine)) as process:
            return process.report.get("takes_task") is True

    def close(self) -> None:
        self._pool.close_idle(0)


def _ending(process: AgentProcess, run: Run) -> AgentEnding:
    reply = process.report
    if "cannot_start" in reply:
        raise cannot_start(reply["cannot_start"])
    if "unfit" in reply:
        raise MachineError(reply["unfit"])
    if reply.get("exit_code") in (-signal.SIGKILL, -signal.SIGTERM):
        raise ProviderFault("transient", "The agent's process was killed, perhaps for want of memory.")
    if "exit_code" in reply:
        return AgentEnding(
            fault=f"{process.output_tail()}\nIts process ended with exit code {reply['exit_code']}.".strip()
        )
    if (files := reply.get("files")) is not None:
        if problem := tree_problem(files):
            return AgentEnding(fault=f"It left files that no folder could hold: {problem}.")
        run.file_changes.clear()  # in place, since a turn's run is a shallow copy of the whole
        run.file_changes.update(dict.fromkeys(run.files.keys() - files.keys()))
        run.file_changes.update({path: new for path, new in files.items() if new != run.files.get(path)})
    return AgentEnding(reply.get("output", ""), reply.get("fault"))
