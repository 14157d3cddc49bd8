"""A function runs in processes that are kept between runs, since importing a framework takes seconds."""

import atexit
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from machine_core.agents.driver import LOOK_SECONDS, ProcessDriver
from machine_core.agents.function import surroundings
from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.definition.agent import AgentFunction, Argument
from machine_core.definition.agent_code import interpreter
from machine_core.definition.machine import Machine
from machine_core.records.errors import SNAPSHOT_PACKAGE
from machine_core.records.faults import PauseJob
from machine_core.records.limits import MAX_ANSWER_BYTES, MAX_REPLY_BYTES
from machine_core.sandbox.scratch import scratch_folder

IDLE_SECONDS = 20.0

_GUEST = str(Path(__file__).with_name("guest.py"))


class AgentProcess(ProcessDriver):
    """It has a gateway of its own, since a client made at import keeps the address and the token that it found.

    After its import and after each task, it posts a report there. The answer to that is its next task.
    """

    def __init__(self, machine: Machine, python: str | None) -> None:
        assert isinstance(machine.agent, AgentFunction) and machine.snapshot
        self.machine, self.python = machine, python
        self.argument: Argument = "text"
        self._report: GatewayRequest | None = None
        own = interpreter(python) if python else None
        if python and not own:
            raise PauseJob(f"There is no interpreter {python} where the workers run. Make it, or give --python PATH.")
        target = machine.agent.target if isinstance(machine.agent.target, str) else ""
        with ExitStack() as undo:
            folder = Path(mkdtemp(prefix=SNAPSHOT_PACKAGE, dir=scratch_folder()))
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
            places, gateway = surroundings.lay_out(machine, folder), Gateway()
            setup = {
                "url": gateway.open_url,
                "machine": machine.name,
                "target": target,
                "snapshot": "" if target else machine.snapshot.model_dump_json(),
                "import_path": [*map(str, places)] if target else [],
                "stand_ins": surroundings.stand_ins(gateway),
                "providers": surroundings.provider_addresses(),
                "other_providers": surroundings.other_providers(),
                "most_bytes": {"answer": MAX_ANSWER_BYTES, "files": MAX_REPLY_BYTES},
            }
            command, variables = [str(own or sys.executable), _GUEST], surroundings.environment(gateway, own)
            try:
                super().__init__(gateway, command, variables, json.dumps(setup), places[0])
            except OSError as error:
                raise PauseJob(f"The agent's interpreter {command[0]} does not start ({error.strerror}).") from None
            self._held.push(undo.pop_all())

    @property
    def is_done(self) -> bool:
        return bool(self._report) or self.ending.done()

    @property
    def is_quiet(self) -> bool:
        """Say whether it lives, and has asked for nothing since its last run ended."""
        return not (self.gateway.take_requests() or self.ending.done())

    @property
    def report(self) -> dict[str, Any]:
        """Give what it said once it was done. If it died first, give its `exit_code`."""
        return self._report.body if self._report else {"exit_code": self.ending.result()}

    def begin(self, given: object) -> None:
        assert self._report
        self._tail = b""
        self._report.answer({"given": given, "is_task": self.argument == "task"})
        self._report = None

    def next_request(
        self, seconds: float, check_in: Callable[[], None] = lambda: None, has_news: Callable[[], bool] = lambda: False
    ) -> GatewayRequest | None:
        request = super().next_request(seconds, check_in, has_news)
        if request and request.path == "/report":
            self._report, request = request, None
        return request


class ProcessPool:
    """No more start at once than there are cores, and a run takes whichever is free first. So it grows only at need."""

    def __init__(self) -> None:
        self._idle: dict[AgentProcess, float] = {}  # since when
        self._starting = 0
        self._changed = threading.Condition()
        self._reaper = threading.Thread(target=self._reap, name="agent pool", daemon=True)
        atexit.register(self.close_idle, 0)

    def take(
        self, suits: Callable[[AgentProcess], bool], start: Callable[[], AgentProcess], check_in: Callable[[], None]
    ) -> AgentProcess:
        while process := self._free_or_turn_to_start(suits, check_in):
            if process.is_quiet:
                return process
            process.close()
        try:
            return start()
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

    def _free_or_turn_to_start(
        self, suits: Callable[[AgentProcess], bool], check_in: Callable[[], None]
    ) -> AgentProcess | None:
        with self._changed:
            while True:
                if free := next(filter(suits, reversed(self._idle)), None):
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
