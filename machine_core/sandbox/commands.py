"""Every back end checks a command and reads its output in the same way."""

import errno
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.limits import MAX_CASE_BYTES
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import SandboxFault, in_mib
from machine_core.sandbox.protocol import CommandResult

KILLED = 128 + signal.SIGKILL
WATCH_SECONDS = 0.05
KEPT_AT_EACH_END = 32 * 1024

_MOST_ARGUMENTS = 8_000  # bubblewrap takes 9,000, with its own


def require_runnable(command: str, args: Sequence[str], timeout: float, longest: float) -> None:
    if not command or isinstance(args, str) or not all(isinstance(word, str) for word in (command, *args)):
        raise MachineError('Give a program and a list of arguments, as in exec("python", ["main.py"]).')
    if not 0 < timeout <= longest:
        raise MachineError(f"A time-out must be above 0 and at most {longest:g} seconds, not {timeout}.")
    if len(args) > _MOST_ARGUMENTS:
        raise MachineError(f"A command takes at most {_MOST_ARGUMENTS:,} arguments. Put them in a file.")


def text_in(path: str, content: bytes) -> str:
    """Give a file to a tool, from its first `MAX_CASE_BYTES` and one more."""
    if len(content) > MAX_CASE_BYTES:
        raise TooLarge(f"{path!r} is larger than {in_mib(MAX_CASE_BYTES)}. Read a part of it with a command.")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise MachineError(f"{path!r} is not UTF-8 text. Look at it with a command.") from None


def spawn(command_line: Sequence[str], **how: Any) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(command_line, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0, **how)
    except ValueError:
        raise MachineError("A command and its arguments must be text with no NUL character.") from None
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise MachineError("The command is too long. Put long text in a file.") from None
        raise SandboxFault(f"The command could not start: {error.strerror}.") from None


def run_on_host(command: Sequence[str | os.PathLike[str]], failure: str, **how: Any) -> bytes:
    """Run a helper of ours outside any sandbox. If it fails, that is the set-up's fault."""
    if (done := subprocess.run(command, capture_output=True, **how)).returncode:
        raise SandboxFault(f"{failure}: {excerpt(done.stderr.decode(errors='replace')[-300:], 300)}")
    return bytes(done.stdout)


def feed(process: subprocess.Popen[bytes], content: bytes) -> None:
    """Give it the rest of its input, without waiting for it to read."""

    def write(pipe: int) -> None:
        with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
            file.write(content)

    assert process.stdin
    threading.Thread(target=write, args=[os.dup(process.stdin.fileno())], daemon=True).start()
    process.stdin.close()


class Output:
    """This keeps both ends of a stream."""

    def __init__(self, kept_at_each_end: int = KEPT_AT_EACH_END) -> None:
        self.size = 0
        self.has_ended = False
        self._kept = kept_at_each_end
        self._head = bytearray()
        self._tail = b""

    def add(self, chunk: bytes) -> None:
        """An empty chunk is the end of the stream."""
        self.has_ended = not chunk
        self._keep(chunk)

    def _keep(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = self._kept - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:])[-self._kept :]

    def content(self) -> bytes:
        cut = self.size - len(self._head) - len(self._tail)
        return bytes(self._head) + (f"\n[{cut:,} bytes were cut]\n".encode() if cut else b"") + self._tail

    def text(self) -> str:
        return self.content().decode(errors="replace")


class WatchedCommand:
    """A back end says how its command ends."""

    def __init__(self, pipes: subprocess.Popen[bytes], stdout: Output, stderr: Output) -> None:
        self.pipes = pipes
        self.stdout = stdout
        self.stderr = stderr

    def on_exit(self) -> None:
        """Our own child has ended, and its pipes have not."""

    def finish(self, *, by_force: bool) -> int:
        """Give the exit code."""
        raise NotImplementedError

    def watch(self, timeout: float, most_output: int, excess: Callable[[], str | None]) -> CommandResult:
        """Read its output until it ends or passes a limit. `excess` names any other limit that it has passed."""
        pipes, stdout, stderr, reason, timed_out = self.pipes, self.stdout, self.stderr, None, False
        assert pipes.stdout and pipes.stderr
        started = time.monotonic()
        next_look = started + WATCH_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(pipes.stdout, selectors.EVENT_READ, stdout)
            selector.register(pipes.stderr, selectors.EVENT_READ, stderr)
            while not reason:
                for key, _ in selector.select(WATCH_SECONDS):
                    key.data.add(os.read(key.fd, 65536))
                    if key.data.has_ended:
                        selector.unregister(key.fileobj)
                if stdout.size + stderr.size > most_output:
                    reason = f"it printed more than {in_mib(most_output)}"
                elif not selector.get_map():
                    break
                elif pipes.poll() is not None:
                    self.on_exit()
                elif time.monotonic() - started > timeout:
                    reason, timed_out = f"it ran for more than {timeout:g} s", True
                elif time.monotonic() >= next_look:
                    reason, next_look = excess(), time.monotonic() + WATCH_SECONDS
        seconds = time.monotonic() - started
        exit_code = self.finish(by_force=bool(reason))
        note = f"\n[The command was stopped: {reason}.]\n" if reason else ""
        return CommandResult(KILLED if reason else exit_code, stdout.text(), stderr.text() + note, seconds, timed_out)
