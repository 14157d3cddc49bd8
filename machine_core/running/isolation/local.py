"""The two kinds of sandbox: a run's own folder, and a folder of the person's."""

import os
import shutil
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from machine_core.errors import MachineError, NotFound, TooLarge
from machine_core.limits import MAX_CASE_BYTES
from machine_core.paths import tree_problem
from machine_core.running.changes import is_cache
from machine_core.running.isolation import bubblewrap
from machine_core.running.isolation.disk import Growth, overflow
from machine_core.running.isolation.folder import MOUNT_POINT, Folder
from machine_core.running.isolation.limits import LONGEST_TIMEOUT, Limits, in_mib
from machine_core.running.isolation.probe import require_isolation
from machine_core.running.isolation.process import KILLED, SandboxFault, ready_process
from machine_core.running.isolation.watch import excess
from machine_core.running.sandbox import CommandResult, Entry, InspectableSandbox
from machine_core.scratch import scratch_folder
from machine_core.text import excerpt, well_formed

CommandSlot = Callable[[], AbstractContextManager[object]]

_LIMITS = Limits()


@contextmanager
def open_sandbox(
    files: Mapping[str, str], command_slot: CommandSlot = nullcontext, limits: Limits = _LIMITS
) -> Iterator[InspectableSandbox]:
    """A fresh sandbox holding these files. `command_slot` is held while a command runs, and only then."""
    if problem := tree_problem(files):
        raise MachineError(f"These files cannot go in a sandbox: {problem}.")
    path = tempfile.mkdtemp(prefix="sandbox-", dir=scratch_folder())
    try:
        with suppress(OSError):  # where root cannot give a folder away, it cannot isolate commands either
            os.chown(path, *bubblewrap.sandbox_user())
        folder = Folder(path)
        with closing(_OwnSandbox(folder, command_slot, limits)) as sandbox:
            for name, text in files.items():
                folder.write(name, well_formed(text).encode())
            yield sandbox
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def open_folder(
    path: Path, command_slot: CommandSlot = nullcontext, limits: Limits = _LIMITS
) -> Iterator[InspectableSandbox]:
    """A sandbox whose files are those of an existing folder, changed in place."""
    path = path.resolve()
    if not path.is_dir():
        raise NotFound(f"There is no folder {path}.")
    if Path.home().resolve().is_relative_to(path):
        raise MachineError(f"Tools would see your whole home folder from {path}. Go to a project's folder first.")
    with closing(_SharedSandbox(path, command_slot, limits)) as sandbox:
        yield sandbox


class _LocalSandbox(ABC):
    def __init__(self, folder: Folder, command_slot: CommandSlot, limits: Limits) -> None:
        self._folder = folder
        self._command_slot = command_slot
        self._limits = limits
        self._in_use = threading.RLock()
        self._closed = False

    def close(self) -> None:
        with self._turn():
            self._closed = True
            self._folder.close()

    def entries(self) -> Iterator[Entry]:
        with self._turn():
            return iter([*self._folder.entries()])

    def open(self, path: str) -> BinaryIO:
        with self._turn():
            return self._folder.open(path)

    def read(self, path: str) -> str:
        with self.open(path) as file:
            content = file.read(MAX_CASE_BYTES + 1)
        if len(content) > MAX_CASE_BYTES:
            raise TooLarge(f"{path!r} is larger than {in_mib(MAX_CASE_BYTES)}. Read a part of it with a command.")
        try:
            return content.decode()
        except UnicodeDecodeError:
            raise MachineError(f"{path!r} is not UTF-8 text. Look at it with a command.") from None

    def write(self, path: str, text: str) -> None:
        with self._turn():
            self._write(path, well_formed(text).encode())

    def exec(self, command: str, args: Sequence[str] = (), *, timeout: float = 60) -> CommandResult:
        if not command or isinstance(args, str) or not all(isinstance(word, str) for word in (command, *args)):
            raise MachineError('Give a program and a list of arguments, as in exec("python", ["main.py"]).')
        if not 0 < timeout <= LONGEST_TIMEOUT:
            raise MachineError(f"A time-out must be above 0 and at most {LONGEST_TIMEOUT:g} seconds, not {timeout}.")
        require_isolation()
        with self._turn(), self._command_slot():
            return self._run(command, args, timeout)

    def list(self, path: str = ".") -> list[str]:
        with self._turn():
            entries = self._folder.entries(path, skip=lambda name: is_cache(name) or name == ".git")
            return sorted(entry.path for entry in entries if entry.kind != "folder")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._in_use:
            if self._closed:
                raise MachineError("This sandbox's run has ended. Use a sandbox only during the call that gives it.")
            yield

    @abstractmethod
    def _write(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    def _run(self, command: str, args: Sequence[str], timeout: float) -> CommandResult: ...


class _OwnSandbox(_LocalSandbox):
    """Each command gets a copy of the folder in a tmpfs, the one quota open to an ordinary user.

    Our descriptor keeps that tmpfs alive after the command, and it becomes the folder.
    """

    def _write(self, path: str, content: bytes) -> None:
        planned = {entry.path: entry for entry in self._folder.entries()}
        planned |= {entry.path: entry for entry in self._folder.plan(path, len(content))}
        if reason := overflow(planned.values(), self._limits):
            raise TooLarge(f"{path!r:.200} was not written: the folder would hold {reason}.")
        self._folder.write(path, content)

    def _run(self, command: str, args: Sequence[str], timeout: float) -> CommandResult:
        limits, mounts = self._limits, [MOUNT_POINT, *bubblewrap.SCRATCH_MOUNTS]
        line = bubblewrap.command_line(
            command, args, bubblewrap.empty_folder(limits), bubblewrap.sandbox_user(), limits
        )
        with ready_process(line) as process:
            spare = Folder(f"{process.root}{MOUNT_POINT}")
            try:
                _copy(self._folder, spare)
                result = process.run(timeout, limits.output_bytes, lambda: excess(process.root, mounts, limits))
                if reason := overflow(spare.entries_made_readable(), limits):
                    note = f"\n[The command's changes were undone: it left {reason}.]\n"
                    return replace(result, exit_code=KILLED, stderr=result.stderr + note)
                self._folder, spare = spare, self._folder
                return result
            finally:
                spare.close()


def _copy(source: Folder, target: Folder) -> None:
    descriptors = [source.descriptor, target.descriptor]
    copying = subprocess.run(
        [
            "cp",
            "-R",
            "-P",
            "--preserve=mode,ownership,timestamps,links",
            *(f"/proc/self/fd/{n}/." for n in descriptors),
        ],
        pass_fds=descriptors,
        capture_output=True,
        env={"PATH": os.defpath},
    )
    if copying.returncode:
        complaint = excerpt(copying.stderr.decode(errors="replace"), 200)
        raise SandboxFault(f"The files could not be put in the sandbox: {complaint}")


class _SharedSandbox(_LocalSandbox):
    def __init__(self, path: Path, command_slot: CommandSlot, limits: Limits) -> None:
        super().__init__(Folder(path, _is_private), command_slot, limits)
        self._path = path

    def _write(self, path: str, content: bytes) -> None:
        if len(content) > self._limits.disk_bytes:
            raise TooLarge(f"{path!r:.200} was not written: it is larger than {in_mib(self._limits.disk_bytes)}.")
        self._folder.write(path, content)

    def _run(self, command: str, args: Sequence[str], timeout: float) -> CommandResult:
        limits, status = self._limits, self._path.stat()
        options = bubblewrap.host_folder(self._path, [*self._private_paths()])
        line = bubblewrap.command_line(command, args, options, bubblewrap.User(status.st_uid, status.st_gid), limits)
        growth = Growth(self._path, limits)
        with ready_process(line) as process:
            return process.run(
                timeout,
                limits.output_bytes,
                lambda: excess(process.root, bubblewrap.SCRATCH_MOUNTS, limits) or growth.excess(),
            )

    def _private_paths(self) -> Iterator[str]:
        for folder, subfolders, files in os.walk(self._path):
            for name in filter(_is_private, subfolders + files):
                real = Path(folder, name).resolve()
                if real.exists() and self._path in real.parents:
                    yield str(real.relative_to(self._path))
            subfolders[:] = [name for name in subfolders if not _is_private(name) and name not in _NOT_SEARCHED]


_NOT_SEARCHED = (".git", ".venv", "node_modules")


def _is_private(name: str) -> bool:
    return name in (".env", ".machine")
