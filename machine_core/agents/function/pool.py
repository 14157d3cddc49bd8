"""Agents' processes, kept between runs, since importing a framework takes seconds."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait

from machine_core.agents.function.process import AgentProcess
from machine_core.definition.machine import Machine
from machine_core.models.registry import without_keys
from machine_core.records.interruptions import PauseJob
from machine_core.records.text import excerpt

IDLE_SECONDS = 20.0
SECONDS_TO_START = 300.0

_LOOK_SECONDS = 0.25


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
            return _started(machine, check_in)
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
                self._changed.wait(_LOOK_SECONDS)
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


def _started(machine: Machine, check_in: Callable[[], None]) -> AgentProcess:
    process, give_up_at = AgentProcess(machine), time.monotonic() + SECONDS_TO_START
    try:
        while not wait([process.started], _LOOK_SECONDS).done:
            check_in()
            if not process.gateway.asks.empty():
                raise cannot_start("It calls a model as it is imported, outside any run. Move that into the function.")
            if time.monotonic() > give_up_at:
                raise cannot_start(f"Importing it took more than {SECONDS_TO_START:g} s.")
        if failure := process.started.result():
            raise cannot_start(
                failure.get("cannot_start") or f"Exit code {failure['exit_code']}: {failure['output_tail'][-400:]}"
            )
    except BaseException:
        process.close()
        raise
    return process
