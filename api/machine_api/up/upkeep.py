"""What a server does by the clock, so that nobody has to watch. Any number of servers may do it at once."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from machine_api.service.backend import Backend
from machine_api.up.notifying import notify
from machine_api.up.scheduling import keep_schedules
from machine_core.records.errors import Unavailable
from machine_workers.store.scheduling import budget_pauses

_IDLE_SECONDS = 1
_STOPPING_SECONDS = 15  # for a notification that is being sent, which would else be sent again

log = logging.getLogger(__name__)


@contextmanager
def running_upkeep(backend: Backend) -> Iterator[None]:
    """Each duty has a thread, so that a slow webhook delays no schedule."""
    stopped = threading.Event()
    duties = (notify, keep_schedules, _resume_in_a_new_period)
    threads = [threading.Thread(target=_repeat, args=[duty, backend, stopped], daemon=True) for duty in duties]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopped.set()
        for thread in threads:
            thread.join(_STOPPING_SECONDS)


def _repeat(duty: Callable[[Backend], bool], backend: Backend, stopped: threading.Event) -> None:
    was_busy = False
    while not stopped.wait(0 if was_busy else _IDLE_SECONDS):
        was_busy = False
        try:
            was_busy = duty(backend)
        except Unavailable:
            pass  # the dispatcher says so
        except Exception:
            log.exception("%s failed, and will be tried again.", duty.__name__)


def _resume_in_a_new_period(backend: Backend) -> bool:
    with backend.database.read() as tx:
        if not budget_pauses.in_a_new_period(tx):
            return False
    with backend.database.write() as tx:
        budget_pauses.resume(tx, budget_pauses.in_a_new_period(tx))
    return True
