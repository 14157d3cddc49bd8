"""A session lends its folder to each exchange, and records what the exchange did to it."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from machine_core.records.errors import MachineError
from machine_core.records.evidence import final_files, tool_calls
from machine_core.records.files import path_problem
from machine_core.records.limits import MIB
from machine_core.records.run import Run
from machine_core.sandbox.changes import MAX_CHANGED_BYTES, MAX_NEW_FILES, changes_in
from machine_core.sandbox.protocol import InspectableSandbox

_LARGEST_FILE = 1 * MIB
_MOST_REMEMBERED_BYTES = 128 * MIB


class SandboxFiles:
    """This sandbox is made for the session. Each run holds all of its files."""

    def __init__(self, sandbox: InspectableSandbox, files: Mapping[str, str]) -> None:
        self.sandbox = sandbox
        self._files = dict(files)

    @contextmanager
    def lend(self, run: Run) -> Iterator[InspectableSandbox]:
        run.files = self._files
        try:
            yield self.sandbox
        finally:
            run.file_changes = changes_in(self.sandbox, run.files)
            self._files = final_files(run)


class _Seen(NamedTuple):
    stamp: tuple[int, int]
    text: str


class FolderFiles:
    """This is a person's own folder. A run holds only the files that it changed, or that a tool call named."""

    def __init__(self, sandbox: InspectableSandbox, folder: Path) -> None:
        self.sandbox = sandbox
        self._folder = folder
        self._seen: dict[str, _Seen] = {}

    @contextmanager
    def lend(self, run: Run) -> Iterator[InspectableSandbox]:
        before, run.has_all_files = self._look(), False
        try:
            yield self.sandbox
        finally:
            if tool_calls(run):
                _record(run, before, self._look())

    def _look(self) -> dict[str, str]:
        """Give every file's text. Only those that changed since the last look are read again."""
        seen, room = {}, _MOST_REMEMBERED_BYTES
        for path in self.sandbox.list():
            with suppress(OSError):
                status = (self._folder / path).lstat()
                stamp, known = (status.st_ctime_ns, status.st_size), self._seen.get(path)
                fits = status.st_size <= min(room, _LARGEST_FILE)
                room -= status.st_size if fits else 0
                if not known or known.stamp != stamp:
                    known = self._read(path, stamp, fits)
                seen[path] = known
        self._seen = seen
        return {path: file.text for path, file in seen.items() if not path_problem(path)}

    def _read(self, path: str, stamp: tuple[int, int], fits: bool) -> _Seen:
        with suppress(MachineError):
            if fits and "\0" not in (text := self.sandbox.read(path)):
                return _Seen(stamp, text)
        return _Seen(stamp, f"[a binary or large file of {stamp[1]:,} bytes, as of {stamp[0]}]\n")


def _record(run: Run, before: dict[str, str], after: dict[str, str]) -> None:
    changed = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
    arguments = (value for call in tool_calls(run) for value in call.arguments.values() if isinstance(value, str))
    named = [path for value in arguments if (path := value.removeprefix("./")) in before]
    room = MAX_CHANGED_BYTES
    for path in dict.fromkeys([*changed[:MAX_NEW_FILES], *named]):
        old, new = before.get(path), after.get(path)
        if (size := len(old or "") + len(new or "")) > room:
            old, new = (text and _note_on(text) for text in (old, new))
        else:
            room -= size
        if old is not None:
            run.files[path] = old
        if new != old:
            run.file_changes[path] = new


def _note_on(text: str) -> str:
    return f"[{len(text):,} characters, not recorded, SHA-256 {hashlib.sha256(text.encode()).hexdigest()}]\n"
