"""These file operations cannot leave a folder, whatever a command has put in it."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import BinaryIO, Literal
from urllib.parse import unquote_to_bytes

from machine_core.records.errors import MachineError, NotFound
from machine_core.records.files import REMOVED, FileState
from machine_core.sandbox.protocol import FileEntry

MOUNT_POINT = "/sandbox"  # where commands see the folder

_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_KINDS: dict[int, Literal["file", "folder", "link", "special"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}
_MOST_LINKS = 40
_LONGEST_PATH = 4096


class Folder:
    """It is held by descriptor and entered one name at a time, so the kernel never follows a link for us."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        is_private: Callable[[str], bool] = lambda name: False,
        mount_point: str = MOUNT_POINT,
    ) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.is_private = is_private
        self._mount_point = mount_point  # empty for a whole root

    def close(self) -> None:
        os.close(self.descriptor)

    def open(self, path: str) -> BinaryIO:
        with _explained(path):
            return os.fdopen(self._open_file(path, os.O_RDONLY), "rb")

    def write(self, path: str, content: bytes) -> None:
        mode = 0o777 if content.startswith(b"#!") else 0o666  # a case's files carry no modes of their own
        with _explained(path), os.fdopen(self._open_file(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            self._adopt(file.fileno())
            file.truncate()
            file.write(content)

    def entries(self, path: str = ".", skip: Callable[[str], bool] = lambda name: False) -> Iterator[FileEntry]:
        """A folder comes before its contents are read. Names to `skip` are neither given nor entered."""
        with _explained(path):
            start = self.resolve(path)
            if start and (entry := self._entry("/".join(start))).kind != "folder":
                yield entry
                return
        pending = [start]
        while pending:
            parts = pending.pop()
            for name in self.names(parts):
                if skip(name) or self.is_private(name):
                    continue
                try:
                    entry = self._entry("/".join([*parts, name]))
                except OSError:  # gone or closed to us, in a folder that others use too
                    continue
                yield entry
                if entry.kind == "folder":
                    pending.append([*parts, name])

    def entries_made_readable(self, through: "Folder | None" = None) -> Iterator[FileEntry]:
        """Give the entries, with any `chmod 000` undone. Only for a folder that no command is using.

        An overlay's layer must be changed `through` the overlay.
        """
        writable = (through or self).descriptor
        os.fchmod(writable, stat.S_IRWXU)
        for entry in self.entries():
            needed = {"file": stat.S_IRUSR, "folder": stat.S_IRUSR | stat.S_IXUSR}.get(entry.kind, 0)
            if entry.mode & needed != needed:
                os.chmod(entry.path, entry.mode | needed, dir_fd=writable)
            yield entry

    def entry(self, path: str) -> FileEntry | None:
        """This is only for a path that leads through no link."""
        with suppress(OSError):
            return self._entry(path)
        return None

    def is_folder(self, path: str) -> bool:
        return (entry := self.entry(path)) is not None and entry.kind == "folder"

    def plan(self, path: str, size: int) -> list[FileEntry]:
        """Give the folders and the file that a write would leave."""
        with _explained(path):
            parts = self.resolve(path)
        folders = [FileEntry("/".join(parts[:end]), "folder", 0) for end in range(1, len(parts))]
        return [*folders, FileEntry("/".join(parts), "file", size)]

    def names(self, parts: Sequence[str]) -> list[str]:
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError), self._entered(parts) as folder:
            return sorted(os.listdir(folder))  # noqa: PTH208 (pathlib takes no descriptor)
        return []

    def _entry(self, path: str) -> FileEntry:
        status = os.lstat(path, dir_fd=self.descriptor)
        kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
        target = os.readlink(path, dir_fd=self.descriptor) if kind == "link" else ""
        size = status.st_size if kind in ("file", "link") else 0
        return FileEntry(path, kind, size, target, status.st_mode, status.st_mtime_ns, status.st_ino)

    def _open_file(self, path: str, flags: int, new_mode: int = 0) -> int:
        *parents, name = self.resolve(path) or ["."]
        with self._entered(parents, create=bool(flags & os.O_CREAT)) as folder:
            # Without O_NONBLOCK, opening a FIFO would wait for ever.
            descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, new_mode, dir_fd=folder)
        mode = os.fstat(descriptor).st_mode
        if not stat.S_ISREG(mode):
            os.close(descriptor)
            raise MachineError(f"{path!r} is {'a folder, not a' if stat.S_ISDIR(mode) else 'not an ordinary'} file.")
        return descriptor

    @contextmanager
    def _entered(self, parts: Sequence[str], create: bool = False) -> Iterator[int]:
        folder = os.dup(self.descriptor)
        try:
            for name in parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                folder, parent = os.open(name, _AS_FOLDER, dir_fd=folder), folder
                os.close(parent)
                if create:
                    self._adopt(folder)
            yield folder
        finally:
            os.close(folder)

    def _adopt(self, descriptor: int) -> None:
        """What root writes goes to the folder's owner, as whom commands run."""
        if os.geteuid() == 0 and (owner := os.fstat(self.descriptor)).st_uid != os.fstat(descriptor).st_uid == 0:
            os.fchown(descriptor, owner.st_uid, owner.st_gid)

    def resolve(self, path: str) -> list[str]:
        """Give the names that lead to `path`, with each link and `..` worked out as a command would see it."""
        if len(os.fsencode(path)) > _LONGEST_PATH:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        parts: list[str] = []
        pending, links = [path], 0
        while pending:
            step = pending.pop()
            if step.startswith("/") and f"{step}/".startswith(f"{self._mount_point}/"):
                parts, step = [], step.removeprefix(self._mount_point).lstrip("/")
            if step.startswith("/") or (step == ".." and not parts):
                raise MachineError(f"{path!r} leads outside the sandbox. Use a path inside its folder.")
            if "/" in step:
                pending += reversed(step.split("/"))
            elif step == "..":
                parts.pop()
            elif self.is_private(step):
                raise MachineError(f"{path!r} may hold keys, and is kept out of the sandbox.")
            elif step not in ("", "."):
                parts.append(step)
                with suppress(OSError):  # not a link
                    pending.append(os.readlink("/".join(parts), dir_fd=self.descriptor))
                    parts.pop()
                    links += 1
            if links > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return parts


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFound(f"There is no {path!r} in the sandbox.") from None
    except OSError as error:
        raise MachineError(f"Cannot use {path!r:.200}: {error.strerror}.") from None
    except ValueError:
        raise MachineError(f"{path!r:.200} is not a file name.") from None


def restore(folder: Folder, changes: Mapping[str, FileState | None], blob: Callable[[str], bytes]) -> None:
    """No command may be running in the folder, and no path may lead through a link that is kept."""
    if not changes:
        return
    root, owner = folder.descriptor, os.fstat(folder.descriptor)
    changed = {unquote_to_bytes(path): state for path, state in changes.items()}
    wanted = {path: state for path, state in changed.items() if state and state.mode != REMOVED}

    kept = set()
    for path in sorted(changed):  # a link goes before a path through it is looked at
        if not (entry := folder.entry(os.fsdecode(path))):
            continue
        if entry.kind != "folder":
            os.unlink(path, dir_fd=root)
        elif path in wanted and stat.S_ISDIR(wanted[path].mode):
            kept.add(path)
        else:
            shutil.rmtree(entry.path, dir_fd=root)
    for path in sorted(wanted):  # and so a hard link after its target
        if path not in kept:
            _make(root, path, wanted[path], blob)
        if os.geteuid() == 0:
            os.chown(path, owner.st_uid, owner.st_gid, dir_fd=root, follow_symlinks=False)
    for path, state in sorted(wanted.items(), reverse=True):  # last, since a mode may forbid writing
        os.utime(path, ns=(state.modified, state.modified), dir_fd=root, follow_symlinks=False)
        if not stat.S_ISLNK(state.mode):
            os.chmod(path, stat.S_IMODE(state.mode), dir_fd=root)


def _make(root: int, path: bytes, state: FileState, blob: Callable[[str], bytes]) -> None:
    target = unquote_to_bytes(state.target)
    if stat.S_ISDIR(state.mode):
        os.mkdir(path, dir_fd=root)
    elif stat.S_ISLNK(state.mode):
        os.symlink(target, path, dir_fd=root)
    elif not stat.S_ISREG(state.mode):
        os.mknod(path, state.mode, dir_fd=root)
    elif target:
        os.link(target, path, src_dir_fd=root, dst_dir_fd=root)
    else:
        with open(path, "xb", opener=partial(os.open, dir_fd=root)) as file:
            file.writelines(map(blob, state.blobs))
