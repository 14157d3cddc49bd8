"""The files through which the processes on a host share one server.

All agreement is by file locks, which the kernel frees however their holder ends.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

SLOTS = 4


def cache_folder() -> Path:
    if chosen := os.environ.get("MACHINE_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "machine"


def try_lock(path: Path) -> BinaryIO | None:
    """The file, locked until it is closed, or None if it is taken. The lock can pass to a child process."""
    from filelock import lock_descriptor

    file = path.open("a+b")
    if lock_descriptor(file.fileno(), blocking=False):
        return file
    file.close()
    return None


@dataclass(frozen=True)
class ServerFiles:
    folder: Path

    @property
    def alive(self) -> Path:
        """Locked from the server's launch to its end."""
        return self.folder / "alive.lock"

    @property
    def looking(self) -> Path:
        """Locked by whoever tries `alive`, so that nobody takes a look at it for the server."""
        return self.folder / "looking.lock"

    @property
    def url(self) -> Path:
        """Written once the server answers. It means nothing while `alive` is unlocked."""
        return self.folder / "url"

    @property
    def used(self) -> Path:
        """Touched after each call."""
        return self.folder / "used"

    @property
    def log(self) -> Path:
        return self.folder / "server.log"

    @property
    def slots(self) -> list[Path]:
        """Each is locked for the length of one call."""
        return [self.folder / f"slot-{number}.lock" for number in range(SLOTS)]
