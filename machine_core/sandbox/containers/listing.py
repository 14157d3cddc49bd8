"""A container's working folder is listed at its start and at its end. The difference is the run's patch."""

import hashlib
import io
import posixpath
import stat
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, BinaryIO, NamedTuple

from machine_core.records.files import REMOVED
from machine_core.sandbox.environments.patch import MOST_PATCHED_BYTES, is_patched
from machine_core.sandbox.protocol import FileEntry


class _Listed(NamedTuple):
    entry: FileEntry
    digest: bytes
    offset: int


class Listing:
    """The files' contents wait in a temporary file."""

    def __init__(self) -> None:
        self.files: dict[str, _Listed] = {}  # by their paths from the root
        self._contents = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed with the listing)

    def close(self) -> None:
        self._contents.close()

    def add(self, folder: str, packed: IO[bytes]) -> None:
        with suppress(tarfile.ReadError), tarfile.open(fileobj=packed, mode="r|") as tar:  # The engine will say why.
            for member in tar:
                path, first_name = (_from_root(folder, name) for name in (member.name, member.linkname))
                if not is_patched(path):
                    continue
                if member.issym():
                    link = FileEntry(path, "link", len(member.linkname), member.linkname, stat.S_IFLNK)
                    self.files[path] = _Listed(link, b"", 0)
                elif member.islnk() and (first := self.files.get(first_name)):
                    self.files[path] = first._replace(entry=first.entry._replace(path=path))
                elif member.isfile():
                    self.files[path] = self._kept(path, member, tar)

    def _kept(self, path: str, member: tarfile.TarInfo, tar: tarfile.TarFile) -> _Listed:
        entry = FileEntry(path, "file", member.size, mode=stat.S_IFREG | member.mode)
        if member.size > MOST_PATCHED_BYTES or not (file := tar.extractfile(member)):
            return _Listed(entry, str(member.mtime).encode(), 0)
        offset = self._contents.seek(0, io.SEEK_END)
        self._contents.write(content := file.read())
        return _Listed(entry, hashlib.sha256(content).digest(), offset)

    def open(self, path: str) -> BinaryIO:
        self._contents.seek(self.files[path].offset)
        return io.BytesIO(self._contents.read(self.files[path].entry.size))


def _from_root(folder: str, name: str) -> str:
    return posixpath.normpath(f"{folder}/{name}").lstrip("/")


@dataclass
class ListedChanges:
    workdir: str
    before: Listing
    after: Listing

    def entries(self) -> Iterator[FileEntry]:
        for path, now in self.after.files.items():
            if not (was := self.before.files.get(path)) or (was.entry, was.digest) != (now.entry, now.digest):
                yield now.entry
        for path in self.before.files.keys() - self.after.files.keys():
            yield FileEntry(path, "special", 0, mode=REMOVED)

    def replaced_by(self, change: FileEntry) -> Iterator[FileEntry]:
        if was := self.before.files.get(change.path):
            yield was.entry

    def open(self, path: str) -> BinaryIO:
        return self.after.open(path)

    def open_original(self, path: str) -> BinaryIO:
        return self.before.open(path)
