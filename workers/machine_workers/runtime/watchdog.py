"""Ending a process in which one thread has seized the interpreter, as a runaway regular expression does."""

import faulthandler
from collections.abc import Callable

from machine_workers.settings import Settings

_STDERR = 2
_LONGEST_OUTAGE_STALL = 30  # a heartbeat can wait this long for a store that is away


def watchdog(settings: Settings) -> Callable[[], None]:
    """A function to call regularly. Its timer is a C thread, which runs when no Python can."""
    seconds = max(settings.task_timeout, settings.lease_seconds) + _LONGEST_OUTAGE_STALL
    return lambda: faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)
