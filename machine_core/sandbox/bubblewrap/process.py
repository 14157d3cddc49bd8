"""This follows one command from an empty sandbox to the end of its last process."""

import errno
import json
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import SandboxFault, in_mib
from machine_core.sandbox.protocol import CommandResult

KEPT_AT_EACH_END = 32 * 1024

KILLED = 128 + signal.SIGKILL

WATCH_SECONDS = 0.05


class Output:
    def __init__(self) -> None:
        self.size = 0
        self._head = b""
        self._tail = b""

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = KEPT_AT_EACH_END - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-KEPT_AT_EACH_END:]

    def text(self) -> str:
        cut = self.size - len(self._head) - len(self._tail)
        gap = f"\n[{cut:,} bytes were cut]\n".encode() if cut else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class SandboxProcess:
    """This sandbox stands ready, with its command held back until `run`."""

    def __init__(self, bubblewrap: subprocess.Popen[bytes], init: psutil.Process) -> None:
        self.root = Path(f"/proc/{init.pid}/root")
        self.bubblewrap = bubblewrap
        self._init = init

    def run(
        self, timeout: float, most_output: int, excess: Callable[[], str | None], input: bytes | None = None
    ) -> CommandResult:
        """Let the command go, and watch it. `excess` names a limit that it has passed."""
        pipes = self.bubblewrap
        assert pipes.stdin and pipes.stdout and pipes.stderr
        stdout, stderr, reason, timed_out = Output(), Output(), None, False
        started = time.monotonic()
        next_look = started + WATCH_SECONDS
        pipes.stdin.write(b"\n")
        if input is not None:
            threading.Thread(target=_feed, args=[os.dup(pipes.stdin.fileno()), input], daemon=True).start()
            pipes.stdin.close()
        with selectors.DefaultSelector() as selector:
            selector.register(pipes.stdout, selectors.EVENT_READ, stdout)
            selector.register(pipes.stderr, selectors.EVENT_READ, stderr)
            while not reason:
                for key, _ in selector.select(WATCH_SECONDS):
                    if chunk := os.read(key.fd, 65536):
                        key.data.add(chunk)
                    else:
                        selector.unregister(key.fileobj)
                if stdout.size + stderr.size > most_output:
                    reason = f"it printed more than {in_mib(most_output)}"
                elif not selector.get_map():  # bubblewrap itself holds both pipes until the command ends
                    break
                elif pipes.poll() is not None:
                    self.end()  # whatever the command left behind would hold the pipes open
                elif time.monotonic() - started > timeout:
                    reason, timed_out = f"it ran for more than {timeout:g} s", True
                elif time.monotonic() >= next_look:
                    reason, next_look = excess(), time.monotonic() + WATCH_SECONDS
        seconds = time.monotonic() - started
        self.end()
        if reason:
            stderr.add(f"\n[The command was stopped: {reason}.]\n".encode())
        return CommandResult(KILLED if reason else pipes.wait(), stdout.text(), stderr.text(), seconds, timed_out)

    def end(self) -> None:
        """The kernel ends every process in the sandbox before it lets the first one die."""
        with suppress(psutil.NoSuchProcess):
            self._init.kill()
            while self._init.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
                time.sleep(0.001)


def _feed(pipe: int, content: bytes) -> None:
    with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
        file.write(content)


@contextmanager
def ready_process(command_line: Sequence[str]) -> Iterator[SandboxProcess]:
    """The calling thread must outlive the command: bubblewrap dies with the thread that started it."""
    from_bubblewrap, to_us = os.pipe()
    with os.fdopen(from_bubblewrap, "rb") as info:
        try:
            at = next(place for place, word in enumerate(command_line, 1) if Path(word).name == "bwrap")
            bubblewrap = _spawn([*command_line[:at], "--info-fd", str(to_us), *command_line[at:]], to_us)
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


def _spawn(command_line: Sequence[str], info: int) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    try:
        # No environment even for bubblewrap, whose own can be read from inside at /proc/1/environ.
        return subprocess.Popen(
            command_line, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=[info], env={}, process_group=0
        )
    except ValueError:
        raise MachineError("A command and its arguments must be text with no NUL character.") from None
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise MachineError("The command is too long. Put long text in a file.") from None
        raise SandboxFault(f"The command could not start: {error.strerror}.") from None


def run_on_host(command: Sequence[str | Path], failure: str, **how: Any) -> None:
    """Run a helper of ours outside any sandbox. If it fails, that is the set-up's fault."""
    if (done := subprocess.run(command, capture_output=True, **how)).returncode:
        raise SandboxFault(f"{failure}: {excerpt(done.stderr.decode(errors='replace')[-300:], 300)}")
