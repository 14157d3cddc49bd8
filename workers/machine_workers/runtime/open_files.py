"""Each task holds sockets and files open, and a process may have only so many."""

import resource
from contextlib import suppress

from machine_core.records.errors import MachineError
from machine_core.records.text import plural

_OPEN_FILES = 25_000
_FILES_FOR_A_TASK, _FILES_OF_OUR_OWN = 2, 100


def allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def require_open_files(tasks: int, option: str) -> None:
    """Short of them, calls and sandboxes would fail one by one, after others had been paid for."""
    allow_many_sockets()
    limit, needed = resource.getrlimit(resource.RLIMIT_NOFILE)[0], tasks * _FILES_FOR_A_TASK + _FILES_OF_OUR_OWN
    if 0 <= limit < needed:
        raise MachineError(
            f"{plural(tasks, 'task')} at once need about {needed:,} open files, and this process may have {limit:,}. "
            f"Raise the limit (ulimit -n, or LimitNOFILE under systemd), or lower {option}."
        )
