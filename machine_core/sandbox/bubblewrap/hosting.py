"""Running an agent's program: its variables, its home, its input, and the one port that it can reach."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from machine_core.records.text import excerpt
from machine_core.sandbox.backend import SandboxFault
from machine_core.sandbox.bubblewrap.command_line import User
from machine_core.sandbox.bubblewrap.process import SandboxProcess
from machine_core.sandbox.folder import Folder
from machine_core.sandbox.protocol import CommandResult, Hosting

HOME = "/tmp/home"


def hosting_options(hosting: Hosting | None) -> list[str]:
    variables = {"HOME": HOME, **hosting.variables} if hosting else {}
    return [part for name, value in variables.items() for part in ("--setenv", name, value)]


def run_watched(
    process: SandboxProcess,
    hosting: Hosting | None,
    user: User,
    timeout: float,
    most_output: int,
    excess: Callable[[], str | None],
) -> CommandResult:
    if not hosting:
        return process.run(timeout, most_output, excess)
    home = Path(f"{process.root}{HOME}")
    home.mkdir()
    os.chown(home, *user)
    with closing(Folder(str(home))) as folder:
        for path, content in hosting.home.items():
            folder.write(path, content)
    hosting.serve(_listen_inside(process, hosting.port))
    return process.run(
        timeout, most_output, lambda: "its run has ended" if hosting.is_unwanted() else excess(), hosting.input
    )


def _listen_inside(process: SandboxProcess, port: int) -> socket.socket:
    """In a process of its own, since one with threads cannot enter a user namespace."""
    script, network = Path(__file__).with_name("listener.py"), process.root.parent / "ns/net"
    ours, theirs = socket.socketpair()
    with ours, theirs:
        made = subprocess.run(
            [sys.executable, "-I", "-S", script, network, str(port)], stdin=theirs.fileno(), capture_output=True
        )
        if made.returncode:
            complaint = excerpt(made.stderr.decode(errors="replace")[-200:], 200)
            raise SandboxFault(f"The gateway could not listen in the sandbox: {complaint}")
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
