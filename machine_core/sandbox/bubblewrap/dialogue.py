"""A command can stay running in its sandbox, while we talk with it a line at a time."""

import os
import selectors
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

from machine_core.records.text import excerpt
from machine_core.sandbox.backend import Dialogue, Limits, NoReply, in_mib
from machine_core.sandbox.bubblewrap.command_line import (
    SCRATCH_MOUNTS,
    command_line,
    empty_folder,
    require_isolation,
    sandbox_user,
)
from machine_core.sandbox.bubblewrap.process import SandboxProcess, ready_process
from machine_core.sandbox.bubblewrap.watch import excess
from machine_core.sandbox.commands import WATCH_SECONDS, Output
from machine_core.sandbox.folder import MOUNT_POINT, Folder

_CHUNK = 65536


class PipedDialogue:
    """`output_bytes` bounds each line on stdout, and all that is written to stderr."""

    def __init__(self, process: SandboxProcess, limits: Limits) -> None:
        pipes = process.pipes
        assert pipes.stdin and pipes.stdout and pipes.stderr
        self._stdin, self._stdout, self._stderr = pipes.stdin.fileno(), pipes.stdout.fileno(), pipes.stderr.fileno()
        self._process = process
        self._limits = limits
        self._unread = bytearray()
        self._error_output = Output()
        os.write(self._stdin, b"\n")  # the word to start
        os.set_blocking(self._stdin, False)

    def exchange(self, said: bytes, timeout: float) -> bytes:
        """Write this, and give the next line. A command that does not read cannot hold us for longer than any other."""
        unsent, has_line = memoryview(said), b"\n" in self._unread
        started = time.monotonic()
        next_look = started + WATCH_SECONDS
        with selectors.DefaultSelector() as selector:
            selector.register(self._stdout, selectors.EVENT_READ)
            selector.register(self._stderr, selectors.EVENT_READ)
            selector.register(self._stdin, selectors.EVENT_WRITE)
            while unsent or not has_line:
                for key, _ in selector.select(WATCH_SECONDS):
                    if key.fd == self._stdin:
                        if not (unsent := self._write(unsent)):
                            selector.unregister(key.fd)
                    elif not (chunk := os.read(key.fd, _CHUNK)):
                        selector.unregister(key.fd)
                    elif key.fd == self._stderr:
                        self._error_output.add(chunk)
                    else:
                        self._unread += chunk
                        has_line = has_line or b"\n" in chunk
                if max(len(self._unread), self._error_output.size) > self._limits.output_bytes:
                    raise NoReply(f"it wrote more than {in_mib(self._limits.output_bytes)}")
                if not selector.get_map() and not has_line:  # bubblewrap holds the pipes until the command ends
                    raise self._ending()
                if time.monotonic() - started > timeout:
                    raise NoReply(f"it said nothing for {timeout:g} s", timed_out=True)
                if time.monotonic() >= next_look:
                    self._require_within_limits()
                    next_look = time.monotonic() + WATCH_SECONDS
        line, _, self._unread = self._unread.partition(b"\n")
        return bytes(line)

    def _write(self, unsent: memoryview) -> memoryview:
        with suppress(BrokenPipeError):
            return unsent[os.write(self._stdin, unsent[:_CHUNK]) :]
        return unsent[:0]

    def _require_within_limits(self) -> None:
        if reason := excess(self._process.root, [MOUNT_POINT, *SCRATCH_MOUNTS], self._limits):
            raise NoReply(reason)

    def _ending(self) -> NoReply:
        code, stderr_tail = self._process.pipes.wait(), excerpt(self._error_output.text()[-300:], 300)
        return NoReply(f"it exited with code {code}{stderr_tail and f' ({stderr_tail})'}", exit_code=code)


@contextmanager
def open_dialogue(files: Mapping[str, str], command: str, args: Sequence[str], limits: Limits) -> Iterator[Dialogue]:
    """Its folder holds these files and no others, and is gone when the command is."""
    require_isolation()
    folder, user = empty_folder(limits), sandbox_user()
    with ready_process(command_line(command, args, folder, user, limits, with_input=True)) as process:
        with closing(Folder(f"{process.root}{MOUNT_POINT}")) as own:
            for path, text in files.items():
                own.write(path, text.encode())
        yield PipedDialogue(process, limits)
