"""We work inside a sandbox's network from the outside, so the sandbox needs no program of ours."""

import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from machine_core.sandbox.commands import run_on_host


def listen_inside(process: int, port: int) -> socket.socket:
    """A socket stays in the network in which it was made, so the sandbox needs no route out to reach this one."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        in_network(process, ["listen", str(port)], "A port could not be opened in the sandbox", stdin=theirs.fileno())
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def allow_low_ports(process: int) -> None:
    """An engine does the same, since an image's services expect port 80."""
    in_network(process, ["low-ports"], "A port could not be opened in the sandbox", input=b"")


def in_network(process: int, task: Sequence[str], failure: str, **how: Any) -> None:
    """This takes a process of its own, since one with threads cannot enter a user namespace."""
    script = Path(__file__).with_name("enter_network.py")
    run_on_host([sys.executable, "-I", "-S", script, f"/proc/{process}/ns/net", *task], failure, **how)
