"""A shell in the container runs each command, and marks on both streams where its output ends."""

import secrets
import shlex
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from machine_core.records.errors import MachineError
from machine_core.sandbox.commands import KILLED, Output, WatchedCommand, spawn
from machine_core.sandbox.protocol import CommandResult

_START = "echo $$; end_mark=$1; shift"  # A shell's own complaints begin with $0, so that cannot hold the mark.
_MARK_THE_END = 'ending=$(printf %03d $?)$end_mark; printf "$ending"; printf "$ending" >&2'
# The engine closes a command's pipes when it ends, and a server that it left would die at its next line of log.
# So the output passes through relays, which outlast the command.
ONE_COMMAND = f"""\
{_START}; cd "$1" 2>/dev/null; shift
relay() {{ cat || cat >/dev/null; }}
{{ {{ "$@" 3>&-; {_MARK_THE_END}; }} 2>&1 >&3 | relay >&2; }} 3>&1 | relay"""
# The engine takes a fifth of a second to start a command, and a tool may read thousands of files.
MANY_COMMANDS = f"""\
{_START}; newline='
'
while IFS= read -r words; do eval "$words" </dev/null; {_MARK_THE_END}; done"""

_CODE_DIGITS = 3


class NoShell(Exception):
    """The engine could not start the shell, and this is what it said."""


class _MarkedOutput(Output):
    def __init__(self, mark: str, kept_at_each_end: int) -> None:
        super().__init__(kept_at_each_end)
        self.exit_code: int | None = None
        self._mark = mark.encode()
        self._held = b""  # It may be the start of the ending.

    def add(self, chunk: bytes) -> None:
        text, mark, _ = (self._held + chunk).partition(self._mark)
        self.has_ended = bool(mark) or not chunk
        if mark and (code := text[-_CODE_DIGITS:]).isdigit():
            text, self.exit_code = text[:-_CODE_DIGITS], int(code)
        sure = len(text) if self.has_ended else max(0, len(text) - len(self._mark) - _CODE_DIGITS)
        self._keep(text[:sure])
        self._held = text[sure:]

    def content(self) -> bytes:
        return super().content() + self._held


class ContainerShell(WatchedCommand):
    """`engine_exec` starts a program in the container, and `kill` ends a process group there."""

    stdout: _MarkedOutput

    def __init__(self, engine_exec: Sequence[str], script: str, args: Sequence[str], kill: Callable[[int], None]):
        self._mark = secrets.token_hex(16)
        self._kill = kill
        super().__init__(spawn([*engine_exec, "/bin/sh", "-c", script, "sh", self._mark, *args]), Output(), Output())
        assert self.pipes.stdout and self.pipes.stderr
        if not (group := self.pipes.stdout.readline()).strip().isdigit():
            with self.pipes:
                raise NoShell((group + self.pipes.stderr.read()).decode(errors="replace"))
        self._group = int(group)

    @property
    def is_sound(self) -> bool:
        """Say whether the last command ended by itself, and the shell outlived it."""
        return self.stdout.exit_code is not None

    def send(self, words: Sequence[str]) -> None:
        assert self.pipes.stdin
        if "\0" in (line := shlex.join(words).replace("\n", "'\"$newline\"'")):
            raise MachineError("A path must be text with no NUL character.")
        with suppress(BrokenPipeError):
            self.pipes.stdin.write(line.encode(errors="replace") + b"\n")

    def result(self, timeout: float, most_output: int, kept: int, excess: Callable[[], str | None]) -> CommandResult:
        self.stdout, self.stderr = _MarkedOutput(self._mark, kept), _MarkedOutput(self._mark, kept)
        return self.watch(timeout, most_output, excess)

    def finish(self, *, by_force: bool) -> int:
        if by_force:
            self.stdout.exit_code = None
            self.pipes.kill()  # While output waits to be read, Docker ends no other command in the container.
            self._kill(self._group)
        return KILLED if self.stdout.exit_code is None else self.stdout.exit_code

    def close(self) -> None:
        """The engine's client would stay for as long as a server that the command left."""
        assert self.pipes.stdin
        with self.pipes, suppress(subprocess.TimeoutExpired):
            self.pipes.stdin.close()
            try:
                self.pipes.wait(0.5)
            finally:
                self.pipes.kill()
