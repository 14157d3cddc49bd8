"""The kernel cannot hold these limits for an ordinary user, so they are checked while a command runs."""

import mmap
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from machine_core.sandbox.backend import Limits, in_mib
from machine_core.sandbox.protocol import FileEntry

_LONGEST_PATH = 2048  # well short of where the kernel and `cp` give up
_CLOCK_SLACK = 0.05  # files are stamped from a coarser clock than ours

_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)


def overflow(entries: Iterable[FileEntry], limits: Limits) -> str | None:
    """Say why these could not be copied for the next command. Sparse and linked files count in full."""
    pages = 0
    for count, entry in enumerate(entries, start=1):
        pages += -(-entry.size // mmap.PAGESIZE)
        if pages * mmap.PAGESIZE > limits.disk_bytes:
            return f"more than {in_mib(limits.disk_bytes)} of files"
        if count > limits.files:
            return f"more than {limits.files:,} files"
        if len(os.fsencode(entry.path)) > _LONGEST_PATH:
            return f"a path of more than {_LONGEST_PATH:,} bytes"
    return None


class Growth:
    """This counts what one command adds to a folder on a disk that others write to as well."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder = folder
        self._limits = limits
        self._since = time.time() - _CLOCK_SLACK
        self._before = os.statvfs(folder)

    def excess(self) -> str | None:
        now, limits = os.statvfs(self._folder), self._limits
        lost_space = (self._before.f_bfree - now.f_bfree) * now.f_frsize
        if lost_space <= limits.disk_bytes and self._before.f_ffree - now.f_ffree <= limits.files:
            return None  # which spares a walk through a large project
        sizes = self._changed_sizes()
        if sum(sizes) > limits.disk_bytes:
            return f"it wrote more than {in_mib(limits.disk_bytes)} of files"
        return f"it made more than {limits.files:,} files" if len(sizes) > limits.files else None

    def _changed_sizes(self) -> list[int]:
        sizes = []
        for folder, subfolders, files in os.walk(self._folder):
            for name in subfolders + files:
                with suppress(OSError):
                    if (status := Path(folder, name).lstat()).st_ctime >= self._since:
                        sizes.append(status.st_blocks * 512)
        return sizes


def excess(root: Path, own_mounts: Sequence[str], limits: Limits) -> str | None:
    """Name the limit that the sandbox with this root has passed, if any."""
    with suppress(OSError):  # it has just ended
        processes = [path for path in (root / "proc").iterdir() if path.name.isdigit() and path.name != "1"]
        if len(processes) > limits.processes:
            return f"it started more than {limits.processes:,} processes"
        if _uses_more_memory(processes, limits.memory_bytes):
            return f"it used more than {in_mib(limits.memory_bytes)} of memory"
        for mount in own_mounts:
            usage = os.statvfs(f"{root}{mount}")
            if usage.f_files - usage.f_ffree > limits.files + 1:
                return f"it made more than {limits.files:,} files"
    return None


def _uses_more_memory(processes: list[Path], limit: int) -> bool:
    limit -= sum(dict(found for process in processes for found in _memory_files(process)).values())
    resident = {process: _resident(process) for process in processes}
    if sum(resident.values()) <= limit:
        return False
    # That sum counts the pages that forked processes share once for each. This one is exact, but slow to take.
    return sum(_total(_PROPORTIONAL, process / "smaps_rollup") or _resident(process) for process in processes) > limit


def _resident(process: Path) -> int:
    with suppress(OSError):
        # Any live thread tells of the whole process, but the first may have ended.
        return next(filter(None, (_total(_RESIDENT, thread / "status") for thread in (process / "task").iterdir())), 0)
    return 0


def _total(fields: re.Pattern[bytes], file: Path) -> int:
    with suppress(OSError):
        return 1024 * sum(map(int, fields.findall(file.read_bytes())))
    return 0


def _memory_files(process: Path) -> Iterator[tuple[int, int]]:
    """Give the inode and size of each file from memfd_create, which belongs to no folder and no process."""
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                if str(descriptor.readlink()).startswith("/memfd:") and stat.S_ISREG(
                    (file := descriptor.stat()).st_mode
                ):
                    yield file.st_ino, file.st_blocks * 512
