"""The processes on a host share one server through these files.

All agreement is by file locks, which the kernel frees however their holder ends.
"""

import os
from pathlib import Path
from typing import BinaryIO

SLOTS = 4


def cache_folder() -> Path:
    if chosen := os.environ.get("MACHINE_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "machine"


def try_lock(path: Path) -> BinaryIO | None:
    """Open the file locked until it is closed, or give None if it is taken. The lock can pass to a child process."""
    from filelock import lock_descriptor

    file = path.open("a+b")
    if lock_descriptor(file.fileno(), blocking=False):
        return file
    file.close()
    return None


class ServerFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.alive = folder / "alive.lock"  # It is locked from the server's launch to its end.
        self.looking = folder / "looking.lock"  # Whoever tries `alive` locks this, so as not to seem the server.
        self.url = folder / "url"  # It is written once the server answers, and counts only while `alive` is locked.
        self.used = folder / "used"  # It is touched after each call.
        self.log = folder / "server.log"
        self.slots = [folder / f"slot-{number}.lock" for number in range(SLOTS)]  # Each is locked for one call.
