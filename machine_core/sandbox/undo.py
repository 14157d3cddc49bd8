"""What tools did to a person's folder is taken back one turn at a time, from copies of its entries."""

import hashlib
import os
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from machine_core.records.errors import Conflict, MachineError, TooLarge
from machine_core.records.files import FileState
from machine_core.records.limits import MIB
from machine_core.records.text import printable, well_formed
from machine_core.sandbox.backend import in_mib
from machine_core.sandbox.changes import BLOB_BYTES, encoded, is_cache
from machine_core.sandbox.folder import Folder, restore
from machine_core.sandbox.protection import is_private
from machine_core.sandbox.protocol import CommandResult, FileEntry, Hosting, InspectableSandbox

MOST_BYTES = 2048 * MIB
MOST_ENTRIES = 200_000

_CLOCK_TICK = 2 * 10**9  # within so many nanoseconds, a file can change again and keep its time

_MOST_NAMED = 10

_Paths = Sequence[str] | None  # None stands for the whole folder


class Copy(NamedTuple):
    mode: int
    content: tuple[str, ...] | str | None  # a file's pieces by their hashes, or a link's target; None if unread
    size: int = 0
    modified: int = 0
    inode: int = 0


def is_alike(one: Copy | None, other: Copy | None) -> bool:
    if one is None or other is None or one.content is None:
        return one == other
    return (one.mode, one.content) == (other.mode, other.content)


def _bytes_in(status: os.stat_result) -> int:
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


class Copies:
    """Each piece of content is kept once, in a temporary file that has no name and so ends with this process."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._size = 0
        self._known: dict[str, tuple[int, Copy]] = {}  # each with the time of the file's last change

    def close(self) -> None:
        self._file.close()

    def piece(self, digest: str) -> bytes:
        return os.pread(self._file.fileno(), *self._places[digest])

    def before_a_change(self, paths: Iterable[str] | None) -> dict[str, Copy]:
        """Copy these paths, or with None the whole folder. Raise `TooLarge` or `OSError` unless all are copied."""
        found = self._statuses(paths, MOST_ENTRIES)
        if len(found) > MOST_ENTRIES:
            raise TooLarge(f"the folder holds more than {MOST_ENTRIES:,} files")
        if sum(map(_bytes_in, found.values())) > MOST_BYTES:
            raise TooLarge(f"the files hold more than {in_mib(MOST_BYTES)}")
        return {path: self._copy(path, status) for path, status in found.items()}

    def as_they_are(self, paths: Iterable[str] | None) -> dict[str, Copy]:
        """This never fails. A file that cannot be copied is known by its size and time instead."""
        copies, room = {}, 2 * MOST_BYTES
        for path, status in self._statuses(paths, sys.maxsize).items():
            copies[path] = Copy(status.st_mode, None, status.st_size, status.st_mtime_ns, status.st_ino)
            if (size := _bytes_in(status)) <= room:
                room -= size
                with suppress(OSError):
                    copies[path] = self._copy(path, status)
        return copies

    def _statuses(self, paths: Iterable[str] | None, most: int) -> dict[str, os.stat_result]:
        """A whole folder is taken without the bulky or secret parts that no tool can change."""
        found: dict[str, os.stat_result] = {}
        pending, own_python = ["."] if paths is None else list(paths), os.path.relpath(sys.prefix, self._root)
        while pending and len(found) <= most:
            path = pending.pop()
            with suppress(OSError):
                found[path] = status = os.lstat(place := f"{self._root}/{path}")
                if paths is None and stat.S_ISDIR(status.st_mode) and path != own_python:
                    names = (name for name in os.listdir(place) if name != ".git" and not is_private(name))  # noqa: PTH208
                    pending += names if path == "." else (f"{path}/{name}" for name in names)
        return found

    def _copy(self, path: str, status: os.stat_result) -> Copy:
        changed, known = self._known.get(path, (None, None))
        if known and (changed, known.inode, known.size) == (status.st_ctime_ns, status.st_ino, status.st_size):
            return known
        is_settled = status.st_ctime_ns < time.time_ns() - _CLOCK_TICK
        content: tuple[str, ...] | str = ""
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(f"{self._root}/{path}")  # noqa: PTH115 (pathlib would tidy the target)
        elif stat.S_ISREG(status.st_mode):
            with os.fdopen(os.open(f"{self._root}/{path}", os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
                content = tuple(map(self._keep, iter(partial(file.read, BLOB_BYTES), b"")))
        copy = Copy(status.st_mode, content, status.st_size, status.st_mtime_ns, status.st_ino)
        if is_settled:
            self._known[path] = status.st_ctime_ns, copy
        return copy

    def _keep(self, piece: bytes) -> str:
        if (digest := hashlib.sha256(piece).hexdigest()) not in self._places:
            written = 0
            while written < len(piece):
                written += os.pwrite(self._file.fileno(), piece[written:], self._size + written)
            start, self._size = self._size, self._size + written
            self._places[digest] = written, start
        return digest


@dataclass(frozen=True)
class Undone:
    turn: str  # the start of what the person said
    restored: list[str]
    removed: list[str]

    def __str__(self) -> str:
        parts = {"Restored": self.restored, "Removed": self.removed}
        told = "".join(f" {verb} {_named(paths)}." for verb, paths in parts.items() if paths)
        return f'The changes to files in the turn "{self.turn}" were undone.{told}'


@dataclass
class _Turn:
    """A path maps to None where it did not exist."""

    name: str
    before: dict[str, Copy | None] = field(default_factory=dict)
    after: dict[str, Copy | None] = field(default_factory=dict)
    edited: set[str] = field(default_factory=set)  # by the person, between two of the tools' changes

    def add(self, before: Mapping[str, Copy], after: Mapping[str, Copy]) -> None:
        for path in before.keys() | after.keys():
            if not is_alike(old := before.get(path), new := after.get(path)):
                if old and not is_alike(self.after.get(path, old), old):
                    self.edited.add(path)
                self.before.setdefault(path, old)
                self.after[path] = new

    @property
    def changed(self) -> list[str]:
        return sorted(path for path, old in self.before.items() if not is_alike(old, self.after[path]))


class UndoableSandbox(InspectableSandbox):
    """It looks at the folder around each write and command, so that the person's edits in between stay their own."""

    def __init__(self, sandbox: InspectableSandbox, root: Path, confirm: Callable[[str], bool]) -> None:
        self._sandbox = sandbox
        self._root = root
        self._confirm = confirm
        self._folder = Folder(root)
        self._copies = Copies(root)
        self._turns = [_Turn("")]
        self._under_way: tuple[_Turn, _Paths, dict[str, Copy]] | None = None
        self._is_given_up = self._was_declined = False
        self._in_use = threading.RLock()

    def close(self) -> None:
        self._copies.close()
        self._folder.close()

    def begin_turn(self, name: str) -> None:
        self._turns.append(_Turn(name))
        self._was_declined = False

    def undo(self) -> Undone:
        """Turns that changed nothing are passed over. If the person's own edit would be lost, nothing is changed."""
        with self._in_use:
            if self._is_given_up:
                raise MachineError("Nothing can be undone, since you let the tools go on without copies of the files.")
            self._note_the_change()
            if not (turn := next((turn for turn in reversed(self._turns) if turn.changed), None)):
                raise MachineError("There is nothing to undo: no turn since this chat was opened has changes left.")
            wanted = {path: turn.before[path] for path in turn.changed}
            try:
                self._put_back(wanted, turn)
            except OSError as error:
                raise MachineError(f"Not all was undone ({error}). Mend that, and undo again.") from None
            turn.before.clear()
            turn.after.clear()
        restored = [path for path, old in wanted.items() if old]
        return Undone(turn.name, restored, [path for path, old in wanted.items() if not old])

    def _put_back(self, wanted: Mapping[str, Copy | None], turn: _Turn) -> None:
        parents = {parent for path in wanted for parent in _above(path)} - wanted.keys()
        now = self._copies.as_they_are([*wanted, *parents])
        # A path that leads through a link names some other folder's file.
        now = {path: copy for path, copy in now.items() if all(map(_is_folder, map(now.get, _above(path))))}
        replaced = {path for path in parents & now.keys() if not _is_folder(now[path])}
        if edited := sorted(self._edits(wanted, turn, now) | replaced):
            raise Conflict(
                f"Nothing was undone, since it would lose your edits to {_named(edited)}, made after the turn "
                f'"{turn.name}" began. Move those out of the way, and undo again.'
            )
        changes = dict(wanted)
        needed = {parent for path, old in wanted.items() if old for parent in _above(path)}
        for path in sorted(parents & needed - now.keys()):
            (self._root / path).mkdir()
        for path, copy in sorted(now.items()):
            if _is_folder(copy) and not os.access(self._root / path, os.R_OK | os.W_OK | os.X_OK):
                with suppress(PermissionError):
                    (self._root / path).chmod(copy.mode | stat.S_IRWXU)
                    changes.setdefault(path, copy)  # so that its mode is put back
        restore(self._folder, _as_states(changes), self._copies.piece)

    def _edits(self, wanted: Mapping[str, Copy | None], turn: _Turn, now: Mapping[str, Copy]) -> set[str]:
        """Find what would be lost that the tools did not make. Running the tests fills caches, which is no edit."""
        edits = set()
        for path in wanted.keys() & now.keys():
            is_the_tools = is_alike(now[path], turn.after[path]) and path not in turn.edited
            if not is_the_tools and not is_alike(now[path], wanted[path]):
                edits.add(path)
            elif _is_folder(now[path]) and not _is_folder(wanted[path]):
                edits |= {f"{path}/{name}" for name in self._folder.names(path.split("/"))} - wanted.keys()
        return {path for path in edits if not any(map(is_cache, path.split("/")))}

    @contextmanager
    def _recorded(self, paths: _Paths) -> Iterator[None]:
        with self._in_use:
            self._note_the_change()
            if not self._is_given_up:
                try:
                    self._under_way = self._turns[-1], paths, self._copies.before_a_change(paths)
                except (TooLarge, OSError) as error:
                    self._ask_to_give_up(error)
            try:
                yield
            finally:
                self._note_the_change()

    def _note_the_change(self) -> None:
        """If a second Ctrl-C cuts this short, it is done before anything else."""
        if self._under_way:
            turn, paths, before = self._under_way
            turn.add(before, self._copies.as_they_are(paths))
            self._under_way = None

    def _ask_to_give_up(self, error: Exception) -> None:
        problem = well_formed(f"No copy of {self._root} can be kept for /undo: {error}.")
        if self._was_declined or not self._confirm(f"{problem}\nLet tools change it with no undo in this chat?"):
            self._was_declined = True
            raise MachineError(f"{problem} Nothing was done. The person can agree to that, or chat in a subfolder.")
        self._is_given_up = True

    def write(self, path: str, text: str) -> None:
        with self._recorded(self._reached_by_writing(path)):
            self._sandbox.write(path, text)

    def _reached_by_writing(self, path: str) -> _Paths:
        paths = [entry.path for entry in self._folder.plan(path, 0)]
        with suppress(OSError):
            status = (self._root / paths[-1]).lstat()
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:  # it has other names, which could be anywhere
                return None
        return paths

    def exec(self, command: str, args: Sequence[str] = (), *, timeout: float = 60) -> CommandResult:
        with self._recorded(None):
            return self._sandbox.exec(command, args, timeout=timeout)

    def run_hosted(self, command: str, args: Sequence[str], hosting: Hosting) -> CommandResult:
        with self._recorded(None):
            return self._sandbox.run_hosted(command, args, hosting)

    def read(self, path: str) -> str:
        return self._sandbox.read(path)

    def open(self, path: str) -> BinaryIO:
        return self._sandbox.open(path)

    def entries(self) -> Iterator[FileEntry]:
        return self._sandbox.entries()

    def restore(self, changes: Mapping[str, FileState | None], blob: Callable[[str], bytes]) -> None:
        with self._recorded(None):
            self._sandbox.restore(changes, blob)

    def list(self, path: str = ".") -> list[str]:
        return self._sandbox.list(path)


def _as_states(copies: Mapping[str, Copy | None]) -> dict[str, FileState | None]:
    first_names: dict[Copy, str] = {}

    def state(path: str, copy: Copy) -> FileState:
        if not isinstance(copy.content, tuple):
            return FileState(mode=copy.mode, modified=copy.modified, target=encoded(copy.content or ""))
        first = first_names.setdefault(copy, path)  # equal copies share an inode, so they are hard links
        target = "" if first == path else encoded(first)
        return FileState(mode=copy.mode, modified=copy.modified, blobs=list(copy.content), target=target)

    return {encoded(path): (copy := copies[path]) and state(path, copy) for path in sorted(copies, key=os.fsencode)}


def _above(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents]


def _is_folder(copy: Copy | None) -> bool:
    return copy is not None and stat.S_ISDIR(copy.mode)


def _named(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    return printable(well_formed(", ".join(paths[:_MOST_NAMED]))) + more
