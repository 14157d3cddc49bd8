"""A worker process and its supervisor share a pipe, and some memory that can be read when the worker cannot speak."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Literal

from machine_core.records.limits import MAX_CONCURRENCY

# A worker that finishes takes no new task, and ends with its last one.
Order = Literal["finish", "quit"]
WorkerState = Literal["starting", "working", "finishing", "quitting"]

PULSE_SECONDS = 0.2

_ENTRY = struct.Struct("q56s")


class GraderBoard:
    """This lists the tasks that are inside a grader. A forked process shares it with its parent."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _ENTRY.size * 4 * MAX_CONCURRENCY)
        self._places = iter(range(0, len(self._memory), _ENTRY.size))
        self._freed: list[int] = []

    @contextmanager
    def entry(self, task: int, criterion: str) -> Iterator[None]:
        try:
            place = self._freed.pop()
        except IndexError:
            place = next(self._places)
        _ENTRY.pack_into(self._memory, place, task, criterion.encode(errors="replace"))
        try:
            yield
        finally:
            _ENTRY.pack_into(self._memory, place, 0, b"")
            self._freed.append(place)

    def read(self) -> dict[int, str]:
        """Give each task's criterion."""
        entries = _ENTRY.iter_unpack(self._memory)
        return {task: name.rstrip(b"\0").decode(errors="ignore") for task, name in entries if task}


class Link:
    """This is the worker's end."""

    def __init__(self, pipe: Connection, graders: GraderBoard) -> None:
        self._pipe = pipe
        self.graders = graders

    def pulse(self, state: WorkerState) -> Order | None:
        """Show that this interpreter still runs, and then wait a moment for an order."""
        try:
            self._pipe.send(state)
            order: Order | None = self._pipe.recv() if self._pipe.poll(PULSE_SECONDS) else None
            if order == "quit":
                self._pipe.send("quitting")
        except (EOFError, OSError):
            return "quit"
        return order
