"""Running an agent's program: its variables, its home, its input, and the one port that it can reach."""

import math
import os
import socket
import subprocess
import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from machine_core.sandbox.bubblewrap.command_line import User, as_options
from machine_core.sandbox.bubblewrap.process import SandboxProcess, run_on_host
from machine_core.sandbox.folder import Folder
from machine_core.sandbox.folder_sandbox import FolderSandbox
from machine_core.sandbox.protocol import CommandResult, Hosting

HOME = "/tmp/home"


class HostingSandbox(FolderSandbox):
    """One whose `run_command` can also run an agent's program."""

    def run_hosted(self, command: str, args: Sequence[str], hosting: Hosting) -> CommandResult:
        with self._turn():
            return self.run_command(command, args, math.inf, hosting)

    @abstractmethod
    def run_command(
        self, command: str, args: Sequence[str], timeout: float, hosting: Hosting | None = None
    ) -> CommandResult: ...


def hosting_options(hosting: Hosting | None, home: str = HOME) -> list[str]:
    return as_options({"HOME": home, **hosting.variables} if hosting else {})


def run_watched(
    process: SandboxProcess,
    hosting: Hosting | None,
    user: User,
    timeout: float,
    most_output: int,
    excess: Callable[[], str | None],
    home_inside: str = HOME,
) -> CommandResult:
    if not hosting:
        return process.run(timeout, most_output, excess)
    home = Path(f"{process.root}{home_inside}")
    home.mkdir(exist_ok=True)
    os.chown(home, *user)
    with closing(Folder(str(home))) as folder:
        for path, content in hosting.home.items():
            folder.write(path, content)
    hosting.serve(_listen_inside(process, hosting.port))
    return process.run(
        timeout, most_output, lambda: "its run has ended" if hosting.is_unwanted() else excess(), hosting.input
    )


def allow_low_ports(process: SandboxProcess) -> None:
    """As a container engine does, since an image's services expect port 80."""
    _in_network(process, "low-ports", subprocess.DEVNULL)


def _listen_inside(process: SandboxProcess, port: int) -> socket.socket:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        _in_network(process, str(port), theirs.fileno())
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def _in_network(process: SandboxProcess, task: str, stdin: int) -> None:
    """This takes a process of its own, since one with threads cannot enter a user namespace."""
    script, network = Path(__file__).with_name("listener.py"), process.root.parent / "ns/net"
    command: list[str | Path] = [sys.executable, "-I", "-S", script, network, task]
    run_on_host(command, "A port could not be opened in the sandbox", stdin=stdin)
