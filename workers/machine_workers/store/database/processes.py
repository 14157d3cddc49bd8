"""This tells what can be seen, from this host, of the other processes that use the store."""

import os
import socket
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import psutil

from machine_core.records.text import excerpt


@cache
def this_host() -> str:
    """Give its name, then what tells it from a namesake or a container whose process ids mean something else."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}/{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()


def known_dead(worker: Any) -> bool:
    """On its own host we can see that a process is gone, and need not wait for its lease."""
    if worker.host != this_host() or worker.pid == os.getpid():
        return False
    if not psutil.pid_exists(worker.pid):
        return True
    with suppress(psutil.Error):
        return psutil.Process(worker.pid).status() == psutil.STATUS_ZOMBIE
    return False


def name_process(pid: int) -> str:
    """Give its id and the start of its command. A URL or an option's value may hold a password, so those end it."""
    with suppress(psutil.Error):
        words = takewhile(lambda word: not {":", "="} & set(word), psutil.Process(pid).cmdline()[:6])
        return f"process {pid} ({excerpt(' '.join(Path(word).name for word in words), 120)})"
    return f"process {pid}"


def others_with_open_file(path: Path) -> list[int]:
    wanted = str(path.resolve())
    return [
        process.pid
        for process in psutil.process_iter(["open_files"], ad_value=[])
        if process.pid != os.getpid() and any(file.path == wanted for file in process.info["open_files"])
    ]


def pids_by_address() -> dict[tuple[str, int], int]:
    """Find the process behind this host's end of each TCP connection."""
    with suppress(psutil.Error):
        return {(one.laddr[0], one.laddr[1]): one.pid for one in psutil.net_connections("tcp") if one.pid and one.laddr}
    return {}
