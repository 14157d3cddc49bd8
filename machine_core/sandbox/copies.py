"""Copies of the entries in a person's folder, as they were at one moment or another."""

import hashlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from machine_core.records.errors import TooLarge
from machine_core.records.limits import MIB
from machine_core.sandbox.file_states import BLOB_BYTES
from machine_core.sandbox.limits import in_mib
from machine_core.sandbox.protection import is_private

MOST_BYTES = 2048 * MIB
MOST_ENTRIES = 200_000

_CLOCK_TICK = 2 * 10**9  # within so many nanoseconds, a file can change again and keep its time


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
        """Copy these paths, or with None the whole folder. Raises `TooLarge` or `OSError` unless all are copied."""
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
