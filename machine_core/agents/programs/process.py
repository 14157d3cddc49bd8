"""An outside program's life, in an empty home, with nothing of ours but a gateway."""

import json
import os
import queue
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.agents.programs.installed import Program
from machine_core.models.registry import without_keys
from machine_core.records.faults import ProviderFault
from machine_core.records.interruptions import PauseJob
from machine_core.records.text import excerpt
from machine_core.sandbox.scratch import scratch_folder

SCRIPTS = Path(__file__).with_name("js")
SILENT_SECONDS = 300.0
PROCESSES_AT_ONCE = 4  # each takes up to 500 MB

_LOG = "output.log"


@dataclass(frozen=True)
class Launch:
    program: Program
    arguments: Sequence[str]
    setup: Mapping[str, Any]  # for our script inside the program
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)  # JSON, by its path in the home
    input: str | None = None  # None gives it the terminal


class ProgramEnded(ProviderFault):
    def __init__(self, message: str) -> None:
        super().__init__("transient", message)


class ProgramProcess:
    def __init__(self, program: Program, child: subprocess.Popen[bytes], gateway: Gateway, home: Path) -> None:
        self.program = program
        self.child = child
        self._gateway = gateway
        self._home = home
        self._has_started = False

    def next_ask(self, patience: float = SILENT_SECONDS) -> GatewayRequest:
        give_up_at = time.monotonic() + patience
        while True:
            has_ended = self.child.poll() is not None
            with suppress(queue.Empty):
                if ask := self._gateway.asks.get(timeout=0.05):
                    self._has_started = True
                    return ask
            if has_ended:
                raise self._ending()
            if time.monotonic() > give_up_at:
                raise ProviderFault("transient", f"{self.program.command} did nothing for {patience:g} s.")

    def _ending(self) -> BaseException:
        log = (self._home / _LOG).read_text(errors="replace").replace(self._gateway.token, "[token]")
        how = f"exit code {self.child.returncode}: {excerpt(without_keys(log)[-300:], 300) or 'no message'}"
        if self._has_started or self.child.returncode < 0:
            return ProgramEnded(f"{self.program.command} ended before the run did ({how}).")
        return PauseJob(f"{self.program.command} does not start ({how}). {self.program.remedy}")


@contextmanager
def started(launch: Launch, gateway: Gateway) -> Iterator[ProgramProcess]:
    """Closes the gateway too. Should we be killed instead, our script in the program sees that, and ends it."""
    with ExitStack() as stack:
        stack.enter_context(closing(gateway))
        if remedy := launch.program.missing():
            raise PauseJob(remedy)
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch_folder(), ignore_cleanup_errors=True)))
        files = {**launch.files, "setup.json": {**launch.setup, "url": gateway.url, "token": gateway.token}}
        for name, content in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(json.dumps(content))
        child = _spawn(launch, home)
        stack.callback(_end_tree, child)
        if launch.input is None:
            stack.callback(_ask_to_end, child)
        yield ProgramProcess(launch.program, child, gateway, home)


def _spawn(launch: Launch, home: Path) -> subprocess.Popen[bytes]:
    command = [launch.program.command, *launch.arguments]
    path = os.pathsep.join(str(Path(folder).absolute()) for folder in os.get_exec_path())
    variables = {"PATH": path, "HOME": str(home), "TMPDIR": str(home), **launch.variables}
    with (home / _LOG).open("wb") as log, tempfile.TemporaryFile() as stdin:
        streams: dict[str, Any] = {}
        if launch.input is not None:
            stdin.write(launch.input.encode())
            stdin.seek(0)
            streams = {"stdin": stdin, "stdout": log, "start_new_session": True}
        try:
            return subprocess.Popen(command, cwd=home, env=variables, stderr=log, **streams)
        except OSError as error:
            raise PauseJob(f"{launch.program.command} does not start ({error.strerror}).") from None


def _ask_to_end(child: subprocess.Popen[bytes]) -> None:
    """So that it puts the terminal back as it was."""
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(2)


def _end_tree(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        for process in psutil.Process(child.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)  # also those whose parent has gone
    child.kill()
    child.wait()


def inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
