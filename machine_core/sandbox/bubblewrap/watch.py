"""The limits that the kernel cannot hold for an ordinary user, checked while a command runs."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from machine_core.sandbox.limits import Limits, in_mib

_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)


def excess(root: Path, own_mounts: Sequence[str], limits: Limits) -> str | None:
    """The limit that the sandbox with this root has passed, if any."""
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
    """The inode and size of each file from memfd_create, which belongs to no folder and no process."""
    with suppress(OSError):
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                if str(descriptor.readlink()).startswith("/memfd:") and stat.S_ISREG(
                    (file := descriptor.stat()).st_mode
                ):
                    yield file.st_ino, file.st_blocks * 512
