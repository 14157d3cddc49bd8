"""The worker's end of an agent's process."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from machine_core.agents.gateway.server import Gateway
from machine_core.definition.agent import AgentFunction
from machine_core.definition.machine import Machine
from machine_core.models.registry import key_variables

_OUR_SECRETS = ("MACHINE_TOKEN", "MACHINE_DATABASE_URL", "MACHINE_BROKER_URL", "MACHINE_FLOWER_PASSWORD")
_TAIL_BYTES = 2000


class AgentProcess:
    """It has a gateway of its own, since a client made at import keeps the address and the token that it found."""

    def __init__(self, machine: Machine) -> None:
        assert isinstance(machine.agent, AgentFunction) and machine.snapshot
        self.machine = machine
        self.gateway = Gateway()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "machine_core.agents.function.guest", str(theirs.fileno())],
                env=_environment(self.gateway),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._reply: Future[dict[str, Any]] = Future()
        self._ending: dict[str, Any] | None = None
        self._lock = threading.Lock()
        target = machine.agent.target if isinstance(machine.agent.target, str) else None
        self.started = self.ask(snapshot=machine.snapshot.model_dump_json(), machine=machine.name, target=target)
        self._reader = threading.Thread(target=self._read, name="agent process", daemon=True)
        self._reader.start()

    @property
    def is_quiet(self) -> bool:
        """Whether it lives, and has asked for nothing since its last run ended."""
        while not self.gateway.asks.empty():
            if self.gateway.asks.get():
                return False
        return self._child.poll() is None

    def ask(self, **request: Any) -> Future[dict[str, Any]]:
        """What it will say to this. If it dies first, that is its `exit_code` and its `output_tail`."""
        with self._lock:
            reply = self._reply = Future()
            if self._ending:
                reply.set_result(self._ending)
        self._log.truncate(0)
        with suppress(OSError):
            self._channel.sendall(json.dumps(request).encode() + b"\n")
        return reply

    def _read(self) -> None:
        with suppress(OSError, ValueError), self._channel.makefile("rb") as lines:
            for line in lines:
                self._reply.set_result(json.loads(line))
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        output_tail = self._log.read().decode(errors="replace").strip()
        with self._lock:
            self._ending = {"exit_code": self._child.returncode, "output_tail": output_tail}
            if not self._reply.done():
                self._reply.set_result(self._ending)

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self.gateway.close()
        self._child.wait()
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._channel.close()
        self._log.close()


def _environment(gateway: Gateway) -> dict[str, str]:
    """The worker's, less every key with which it could spend behind the ledger's back."""
    hidden = {*key_variables(), *_OUR_SECRETS, "ANTHROPIC_AUTH_TOKEN"}
    variables = {name: value for name, value in os.environ.copy().items() if name not in hidden}
    direct = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), "127.0.0.1"]))
    return variables | gateway.variables | {"NO_PROXY": direct, "no_proxy": direct}
