"""This follows one command from an empty sandbox to the end of its last process."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from machine_core.records.text import excerpt
from machine_core.sandbox.backend import SandboxFault
from machine_core.sandbox.commands import KILLED, Output, WatchedCommand, feed, spawn
from machine_core.sandbox.protocol import CommandResult


class SandboxProcess(WatchedCommand):
    """This sandbox stands ready, with its command held back until `run`."""

    def __init__(self, bubblewrap: subprocess.Popen[bytes], init: psutil.Process) -> None:
        super().__init__(bubblewrap, Output(), Output())
        self.id = init.pid
        self.root = Path(f"/proc/{init.pid}/root")
        self._init = init

    def run(
        self, timeout: float, most_output: int, excess: Callable[[], str | None], input: bytes | None = None
    ) -> CommandResult:
        """Let the command go, and watch it. bubblewrap itself holds both pipes until the command ends."""
        assert self.pipes.stdin
        self.pipes.stdin.write(b"\n")
        if input is not None:
            feed(self.pipes, input)
        return self.watch(timeout, most_output, excess)

    def on_exit(self) -> None:
        self.end()  # Whatever the command left behind would hold the pipes open.

    def finish(self, *, by_force: bool) -> int:
        self.end()
        return KILLED if by_force else self.pipes.wait()

    def end(self) -> None:
        """The kernel ends every process in the sandbox before it lets the first one die."""
        with suppress(psutil.NoSuchProcess):
            self._init.kill()
            while self._init.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
                time.sleep(0.001)


@contextmanager
def ready_process(command_line: Sequence[str]) -> Iterator[SandboxProcess]:
    """The calling thread must outlive the command: bubblewrap dies with the thread that started it."""
    from_bubblewrap, to_us = os.pipe()
    with os.fdopen(from_bubblewrap, "rb") as info:
        try:
            at = next(place for place, word in enumerate(command_line, 1) if Path(word).name == "bwrap")
            # No environment even for bubblewrap, whose own can be read from inside at /proc/1/environ.
            bubblewrap = spawn(
                [*command_line[:at], "--info-fd", str(to_us), *command_line[at:]], pass_fds=[to_us], env={}
            )
        finally:
            os.close(to_us)
        with bubblewrap:
            try:
                assert bubblewrap.stdout and bubblewrap.stderr
                if not bubblewrap.stdout.read(1):
                    complaint = bubblewrap.stderr.read().decode(errors="replace")
                    raise SandboxFault(f"The sandbox could not start: {excerpt(complaint, 300)}")
                process = SandboxProcess(bubblewrap, psutil.Process(json.load(info)["child-pid"]))
                try:
                    yield process
                finally:
                    process.end()
            finally:
                bubblewrap.kill()
