"""This process has a private temporary folder, which a later process sweeps if this one is killed."""

import atexit
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

_PREFIX = "machine-scratch-"
_creating = threading.Lock()
_folder: Path | None = None


def scratch_folder() -> Path:
    global _folder
    with _creating:
        if _folder is None:
            sweep()
            _folder = _create()
            atexit.register(shutil.rmtree, _folder, ignore_errors=True)
        return _folder


def _create() -> Path:
    # The folder gets its sweepable name only once it is locked. The lock lasts as long as the process.
    unnamed = Path(tempfile.mkdtemp()).resolve()
    _try_lock(os.open(unnamed, os.O_RDONLY))
    return unnamed.rename(unnamed.with_name(_PREFIX + unnamed.name))


def sweep() -> None:
    """Remove this user's scratch folders whose process is gone."""
    for folder in Path(tempfile.gettempdir()).glob(_PREFIX + "*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(descriptor).st_uid == os.geteuid() and _try_lock(descriptor):
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    from filelock import lock_descriptor

    return lock_descriptor(descriptor, blocking=False)
