"""A driver starts an outside agent, waits for its requests at a gateway, and ends it.

A function, a command, an endpoint, an Inspect task, pi and opencode are all driven this way.
"""

import os
import queue
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

import psutil

from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.records.faults import StopReason

LOOK_SECONDS = 0.25

_TAIL_BYTES = 2000


class Driver:
    """`ending` gets the agent's result."""

    def __init__(self, gateway: Gateway, ending: Future[Any]) -> None:
        self.gateway = gateway
        self.ending = ending
        self._check_in_at = 0.0

    @property
    def is_done(self) -> bool:
        return self.ending.done()

    def wind_up(self, limit: StopReason) -> float:
        """An agent that scores its own work is told to stop and do so. Return the seconds that it has for that."""
        return 0

    def next_request(
        self, seconds: float, check_in: Callable[[], None] = lambda: None, has_news: Callable[[], bool] = lambda: False
    ) -> GatewayRequest | None:
        """Return None if the agent is done, if there is other news, or if it has asked for nothing in so long."""
        give_up_at = time.monotonic() + seconds
        while not (self.is_done or has_news()) and (left := give_up_at - time.monotonic()) > 0:
            if time.monotonic() >= self._check_in_at:
                check_in()
                self._check_in_at = time.monotonic() + LOOK_SECONDS
            with suppress(queue.Empty):
                if request := self.gateway.asks.get(timeout=min(LOOK_SECONDS, left)):
                    return request
        return None


class ProcessDriver(Driver):
    """The agent is a child process, and `ending` gets its exit code. Without `input`, it is given the terminal.

    The child must hold a silent connection to the gateway, and end when that closes. Then it cannot outlive us.
    """

    def __init__(
        self,
        gateway: Gateway,
        command: Sequence[str],
        variables: Mapping[str, str],
        input: str | None,
        folder: Path | None = None,
    ) -> None:
        self._has_terminal = input is None
        self._tail = b""
        with ExitStack() as undo, tempfile.TemporaryFile() as stdin:
            undo.callback(gateway.close)
            stdin.write((input or "").encode())
            stdin.seek(0)
            apart: dict[str, Any] = {"stdin": stdin, "stdout": PIPE, "stderr": STDOUT, "start_new_session": True}
            self._child = subprocess.Popen(
                command, cwd=folder, env=variables, **({"stderr": PIPE} if self._has_terminal else apart)
            )
            self._held = undo.pop_all()
        self._printing = gateway.in_background(self._keep_tail)
        super().__init__(gateway, gateway.in_background(self._child.wait))

    def _keep_tail(self) -> None:
        """However much it prints, only the end is kept."""
        pipe = self._child.stdout or self._child.stderr
        assert pipe
        with pipe:
            while printed := os.read(pipe.fileno(), 65_536):
                self._tail = (self._tail + printed)[-2 * _TAIL_BYTES :]

    def output_tail(self) -> str:
        """It is masked before it is cut, so that the cut leaves no part of a key."""
        wait([self._printing], LOOK_SECONDS)
        return self.gateway.masked(self._tail.decode(errors="replace"))[-_TAIL_BYTES:].strip()

    def close(self) -> None:
        """End the child with all that it started, and close its gateway."""
        if self._has_terminal:  # It gets the time to put the terminal back as it was.
            self._child.terminate()
            wait([self.ending], 2)
        with suppress(psutil.NoSuchProcess):
            for process in () if self.ending.done() else psutil.Process(self._child.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)  # This also ends those whose parent has gone.
        self._child.kill()
        self._child.wait()
        self._held.close()
