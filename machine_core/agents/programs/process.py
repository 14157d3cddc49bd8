"""An outside program runs in an empty home, with nothing of ours but a gateway."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from machine_core.agents.driver import ProcessDriver
from machine_core.agents.gateway.server import Gateway, GatewayRequest
from machine_core.records.faults import PauseJob, ProviderFault
from machine_core.records.text import excerpt
from machine_core.sandbox.scratch import scratch_folder

SCRIPTS = Path(__file__).with_name("js")
SILENT_SECONDS = 300.0


@dataclass(frozen=True)
class Program:
    command: str
    package: str
    oldest_node: tuple[int, int] | None = None
    tool_prefix: str = ""  # which it puts before the name of each of our tools

    @property
    def remedy(self) -> str:
        node = " with Node {}.{} or later".format(*self.oldest_node) if self.oldest_node else ""
        return f"Install it{node}: npm install -g {self.package}"

    def missing(self) -> str | None:
        """Say what to do, if it cannot run here."""
        if not (path := shutil.which(self.command)):
            return f"{self.command} is not on PATH. {self.remedy}"
        is_script = Path(path).resolve().suffix == ".js"
        if self.oldest_node and is_script and _node_version(shutil.which("node")) < self.oldest_node:
            return f"{self.command} needs a newer Node than the one on PATH. {self.remedy}"
        return None


@cache
def _node_version(node: str | None) -> tuple[int, ...]:
    said = subprocess.run([node, "--version"], capture_output=True, text=True).stdout if node else ""
    return tuple(map(int, re.findall(r"\d+", said)))


PI = Program("pi", "@earendil-works/pi-coding-agent@1.10", oldest_node=(22, 19))
OPENCODE = Program("opencode", "opencode-ai@1.19", tool_prefix="machine_")  # after its MCP server


@dataclass(frozen=True)
class Launch:
    program: Program
    arguments: Sequence[str]
    setup: Mapping[str, Any]  # for our script inside the program
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)  # JSON, by its path in the home
    input: str | None = None  # None gives it the terminal


class ProgramEnded(ProviderFault):
    """The program ended while it was still wanted."""


class ProgramProcess(ProcessDriver):
    def __init__(self, launch: Launch, gateway: Gateway, home: Path) -> None:
        self.program = launch.program
        self._has_started = False
        path = os.pathsep.join(str(Path(folder).absolute()) for folder in os.get_exec_path())
        variables = {"PATH": path, "HOME": str(home), "TMPDIR": str(home), **launch.variables}
        try:
            super().__init__(gateway, [self.program.command, *launch.arguments], variables, launch.input, home)
        except OSError as error:
            raise PauseJob(f"{self.program.command} does not start ({error.strerror}).") from None

    def next_ask(self, patience: float = SILENT_SECONDS, check_in: Callable[[], None] = lambda: None) -> GatewayRequest:
        if ask := self.next_request(patience, check_in):
            self._has_started = True
            return ask
        if not self.is_done:
            raise ProviderFault("transient", f"{self.program.command} did nothing for {patience:g} s.")
        code = self.ending.result()
        how = f"exit code {code}: {excerpt(self.output_tail()[-300:], 300) or 'no message'}"
        if self._has_started or code < 0:
            raise ProgramEnded("transient", f"{self.program.command} ended before the run did ({how}).")
        raise PauseJob(f"{self.program.command} does not start ({how}). {self.program.remedy}")


@contextmanager
def started(launch: Launch, gateway: Gateway) -> Iterator[ProgramProcess]:
    """This closes the gateway too."""
    with closing(gateway), tempfile.TemporaryDirectory(dir=scratch_folder(), ignore_cleanup_errors=True) as home:
        if remedy := launch.program.missing():
            raise PauseJob(remedy)
        files = {**launch.files, "setup.json": {**launch.setup, "url": gateway.url, "token": gateway.token}}
        for name, content in files.items():
            Path(home, name).parent.mkdir(parents=True, exist_ok=True)
            Path(home, name).write_text(json.dumps(content))
        with closing(ProgramProcess(launch, gateway, Path(home))) as process:
            yield process


def inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
