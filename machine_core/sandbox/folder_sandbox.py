"""This is the base of a sandbox whose files lie in a folder on this computer."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import BinaryIO

from machine_core.records.errors import MachineError
from machine_core.records.files import FileState
from machine_core.records.limits import MAX_CASE_BYTES
from machine_core.records.text import well_formed
from machine_core.sandbox.backend import DEFAULT_LIMITS, CommandSlot, Limits
from machine_core.sandbox.changes import is_cache
from machine_core.sandbox.commands import require_runnable, text_in
from machine_core.sandbox.folder import Folder, restore
from machine_core.sandbox.protocol import CommandResult, FileEntry, InspectableSandbox

BULKY_FOLDERS = (".git", ".venv", "node_modules")


class FolderSandbox(InspectableSandbox, ABC):
    """A subclass writes `run_command`."""

    def __init__(self, folder: Folder, command_slot: CommandSlot, limits: Limits = DEFAULT_LIMITS) -> None:
        self._folder = folder
        self._command_slot = command_slot
        self._limits = limits
        self._in_use = threading.RLock()
        self._closed = False

    def close(self) -> None:
        with self._turn():
            self._closed = True
            self._release()

    def _release(self) -> None:
        self._folder.close()

    def entries(self) -> Iterator[FileEntry]:
        with self._turn():
            return iter([*self._folder.entries()])

    def open(self, path: str) -> BinaryIO:
        with self._turn():
            return self._folder.open(path)

    def restore(self, changes: Mapping[str, FileState | None], blob: Callable[[str], bytes]) -> None:
        with self._turn():
            restore(self._folder, changes, blob)

    def read(self, path: str) -> str:
        with self.open(path) as file:
            return text_in(path, file.read(MAX_CASE_BYTES + 1))

    def write(self, path: str, text: str) -> None:
        with self._turn():
            self._write(path, well_formed(text).encode())

    def exec(self, command: str, args: Sequence[str] = (), *, timeout: float = 60) -> CommandResult:
        require_runnable(command, args, timeout, self._limits.command_seconds)
        with self._turn(), self._command_slot():
            return self.run_command(command, args, timeout)

    def list(self, path: str = ".") -> list[str]:
        with self._turn():
            entries = self._folder.entries(path, skip=lambda name: is_cache(name) or name in BULKY_FOLDERS)
            return sorted(entry.path for entry in entries if entry.kind != "folder")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._in_use:
            if self._closed:
                raise MachineError("This sandbox's run has ended. Use a sandbox only during the call that gives it.")
            yield

    def _write(self, path: str, content: bytes) -> None:
        self._folder.write(path, content)

    @abstractmethod
    def run_command(self, command: str, args: Sequence[str], timeout: float) -> CommandResult: ...
