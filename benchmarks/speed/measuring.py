"""Wall time, CPU time and memory."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

MIB = 2**20


class Cost(NamedTuple):
    wall: float
    cpu: float
    memory: float  # MiB at its peak

    def __str__(self) -> str:
        return f"{self.wall:.1f} s, {self.cpu:.1f} s of CPU, {self.memory:.0f} MiB"


def medians(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def measure(command: Sequence[object], folder: Path, **variables: str) -> Cost:
    """Its CPU and its memory include those of all the processes that it starts."""
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | variables, stdout=output, stderr=output
        )
        with sampled(partial(memory_of, [process.pid]), every=1) as sizes:
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.monotonic() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{command} failed:\n{output.read().decode()[-3000:]}")
    # A short peak can fall between two samples, but the largest single process's is known exactly.
    return Cost(wall, usage.ru_utime + usage.ru_stime, max(usage.ru_maxrss / 1024, max(sizes) / MIB))


def total(pids: Iterable[int], figure: Callable[[psutil.Process], float]) -> float:
    """Over these processes and their children."""
    found = 0.0
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    found += figure(process)
    return found


def memory_of(pids: Iterable[int]) -> float:
    """Add up their proportional sizes, since forked processes share much of theirs."""
    return total(pids, lambda process: process.memory_full_info().pss)


def cpu_so_far(pids: Iterable[int]) -> float:
    return total(pids, lambda process: sum(process.cpu_times()[:4]))


@contextmanager
def sampled(figure: Callable[[], float], every: float) -> Iterator[list[float]]:
    def sample() -> None:
        samples.append(figure())
        while not ended.wait(every):
            samples.append(figure())

    samples: list[float] = []
    ended, sampler = threading.Event(), threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        ended.set()
        sampler.join()


def with_servers(pids: Sequence[int], client: Callable[[], Cost]) -> Cost:
    """The client's cost, and all that the servers used meanwhile."""
    before = cpu_so_far(pids)
    with sampled(partial(memory_of, pids), every=2) as sizes:
        own = client()
    return Cost(own.wall, own.cpu + cpu_so_far(pids) - before, own.memory + max(sizes) / MIB)
