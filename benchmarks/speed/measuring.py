"""Wall time, CPU time and memory."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

MIB = 2**20


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float  # MiB at its peak


def medians(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def measure(command: Sequence[object], folder: Path, **variables: str) -> Cost:
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | variables, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read().decode()[-3000:]}")
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def with_servers(pids: Sequence[int], client: Callable[[], Cost]) -> Cost:
    """The client's cost, and all that the servers and their children used meanwhile."""

    def total(figure: Callable[[psutil.Process], float]) -> float:
        found = 0.0
        for server in map(psutil.Process, pids):
            for process in (server, *server.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    found += figure(process)
        return found

    def cpu() -> float:
        return total(lambda process: sum(process.cpu_times()[:4]))

    def sample_memory() -> None:
        while True:  # proportional sizes, since PostgreSQL's processes share most of theirs
            samples.append(total(lambda process: process.memory_full_info().pss) / MIB)
            if ended.wait(2):
                return

    samples: list[float] = []
    ended, before = threading.Event(), cpu()
    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        own = client()
    finally:
        ended.set()
        sampler.join()
    return Cost(own.wall, own.cpu + cpu() - before, own.memory + max(samples))
