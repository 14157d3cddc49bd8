"""This sandbox lies over a person's own project."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.text import excerpt
from machine_core.sandbox.backend import DEFAULT_LIMITS, CommandSlot, Limits, in_mib
from machine_core.sandbox.bubblewrap.command_line import (
    SCRATCH_MOUNTS,
    User,
    command_line,
    host_folder,
    require_isolation,
)
from machine_core.sandbox.bubblewrap.own_folder import HostingSandbox, hosting_options, run_watched
from machine_core.sandbox.bubblewrap.process import ready_process
from machine_core.sandbox.bubblewrap.watch import Growth, excess
from machine_core.sandbox.commands import KILLED
from machine_core.sandbox.folder import Folder
from machine_core.sandbox.protection import REASON, Protection, is_private
from machine_core.sandbox.protocol import CommandResult, Hosting, InspectableSandbox

_SECONDS_BETWEEN_PATROLS = 1.0


@contextmanager
def open_folder(
    path: Path, command_slot: CommandSlot = nullcontext, limits: Limits = DEFAULT_LIMITS
) -> Iterator[InspectableSandbox]:
    """Open a sandbox whose files are those of an existing folder, changed in place."""
    path = path.resolve()
    if not path.is_dir():
        raise NotFound(f"There is no folder {path}.")
    if Path.home().resolve().is_relative_to(path):
        raise MachineError(f"Tools would see your whole home folder from {path}. Go to a project's folder first.")
    with closing(_ExistingSandbox(path, command_slot, limits)) as sandbox:
        yield sandbox


class _ExistingSandbox(HostingSandbox):
    def __init__(self, path: Path, command_slot: CommandSlot, limits: Limits) -> None:
        super().__init__(Folder(path, is_private), command_slot, limits)
        self._path = path
        self._protection = Protection(path)
        self._needs_repair = False  # it stays true if a second Ctrl-C cuts a repair short

    def open(self, path: str) -> BinaryIO:
        with self._turn():
            if self._protection.hides(self._real(path)):
                raise MachineError(f"{path!r} may hold keys, and is kept out of the sandbox.")
            return super().open(path)

    def _write(self, path: str, content: bytes) -> None:
        if len(content) > self._limits.disk_bytes:
            raise TooLarge(f"{path!r:.200} was not written: it is larger than {in_mib(self._limits.disk_bytes)}.")
        with self._protected() as refused:
            if self._protection.forbids_writing(self._real(path)):
                raise MachineError(f"{path!r:.200} is read-only, since {REASON}. Ask the person to change it.")
            self._folder.write(path, content)
        if refused:
            raise MachineError(_refusal(refused))

    def run_command(
        self, command: str, args: Sequence[str], timeout: float, hosting: Hosting | None = None
    ) -> CommandResult:
        require_isolation()
        limits, status = self._limits, self._path.stat()
        with self._protected() as refused:
            options = [*host_folder(self._path, self._protection.mounts()), *hosting_options(hosting)]
            user = User(status.st_uid, status.st_gid)
            line = command_line(command, args, options, user, limits, with_input=bool(hosting))
            growth, patrol = Growth(self._path, limits), _Patrol(self._protection)
            with ready_process(line) as process:
                result = run_watched(
                    process,
                    hosting,
                    user,
                    timeout,
                    limits.output_bytes,
                    lambda: excess(process.root, SCRATCH_MOUNTS, limits) or growth.excess() or patrol.breach(),
                )
        if refused:
            return replace(result, exit_code=KILLED, stderr=f"{result.stderr}\n[{_refusal(refused)}]\n")
        return result

    @contextmanager
    def _protected(self) -> Iterator[list[str]]:
        """The list that it gives is filled at the end, with the paths that had to be set aside."""
        refused = self._repair()
        self._protection, self._needs_repair = Protection(self._path), True
        try:
            yield refused
        finally:
            refused += self._repair()

    def _repair(self) -> list[str]:
        refused = self._protection.repair() if self._needs_repair else []
        self._needs_repair = False
        return refused

    def _release(self) -> None:
        try:
            self._repair()
        finally:
            super()._release()

    def _real(self, path: str) -> Path:
        return self._path / self._folder.plan(path, 0)[-1].path


class _Patrol:
    """An editor may run git in any repository that appears, so a long command cannot leave one there until it ends."""

    def __init__(self, protection: Protection) -> None:
        self._protection = protection
        self._due = time.monotonic() + _SECONDS_BETWEEN_PATROLS

    def breach(self) -> str | None:
        if (started := time.monotonic()) < self._due:
            return None
        found = self._protection.breaches()
        self._due = started + max(_SECONDS_BETWEEN_PATROLS, 5 * (time.monotonic() - started))
        return "it changed a protected path" if found else None


def _refusal(paths: Sequence[str]) -> str:
    return f"No tool may make or replace {excerpt(', '.join(paths), 200)}, since {REASON}. It was renamed to refused-*."
