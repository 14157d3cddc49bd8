"""A function runs in processes that are kept between runs, since importing a framework takes seconds."""

import atexit
import os
import threading
import time
from collections.abc import Callable

from machine_core.agents.driver import LOOK_SECONDS
from machine_core.agents.guest_process import IDLE_SECONDS, GuestProcess
from machine_core.definition.agent import AgentFunction, Argument
from machine_core.definition.machine import Machine
from machine_core.records.limits import MAX_ANSWER_BYTES, MAX_REPLY_BYTES


class AgentProcess(GuestProcess):
    """After its import and after each task, it posts a report. The answer to that is its next task."""

    def __init__(self, machine: Machine, python: str | None) -> None:
        assert isinstance(machine.agent, AgentFunction) and machine.snapshot
        self.argument: Argument = "text"
        target = machine.agent.target if isinstance(machine.agent.target, str) else ""
        setup: dict[str, object] = {
            "target": target,
            "most_bytes": {"answer": MAX_ANSWER_BYTES, "files": MAX_REPLY_BYTES},
        }
        if not target:
            setup |= {"machine": machine.name, "snapshot": machine.snapshot.model_dump_json(), "import_path": []}
        super().__init__("function", machine, python, setup)

    @property
    def is_quiet(self) -> bool:
        """Say whether it lives, and has asked for nothing since its last run ended."""
        return not (self.gateway.take_requests() or self.ending.done())

    def begin(self, given: object) -> None:
        self._tail = b""
        self.take_report().answer({"given": given, "is_task": self.argument == "task"})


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
