"""How much a sandbox's folder holds."""

import mmap
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from machine_core.sandbox.limits import Limits, in_mib
from machine_core.sandbox.protocol import FileEntry

_LONGEST_PATH = 2048  # well short of where the kernel and `cp` give up
_CLOCK_SLACK = 0.05  # files are stamped from a coarser clock than ours


def overflow(entries: Iterable[FileEntry], limits: Limits) -> str | None:
    """Why these could not be copied for the next command. Sparse and linked files count in full."""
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
    """What one command adds to a folder on a disk that others write to as well."""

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
