"""Requests that wait for a job sleep until it moves on. One thread watches the store's events for all of them."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from machine_core.records.errors import Unavailable
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling import queues
from machine_workers.store.team import events

_LOOK_SECONDS = 0.02


@dataclass(eq=False)
class _Waiter:
    job: str
    only_for_trials: bool
    woken: threading.Event = field(default_factory=threading.Event)


class JobWaiters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: set[_Waiter] = set()
        self._has_new_waiter = self._is_watching = False
        self._changing = threading.Lock()

    def wait(self, job: str, seconds: float, *, only_for_trials: bool = False) -> bool:
        """Return True as soon as the job is no longer running or, `only_for_trials`, has just its report left."""
        waiter = _Waiter(job, only_for_trials)
        with self._changing:
            self._waiters.add(waiter)
            self._has_new_waiter = True
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, name="waiters", daemon=True).start()
        try:
            return waiter.woken.wait(seconds)
        finally:
            with self._changing:
                self._waiters.discard(waiter)

    def _watch(self) -> None:
        seen = None
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._changing:
                waiters, is_due, self._has_new_waiter = self._waiters.copy(), self._has_new_waiter, False
                if not waiters:
                    self._is_watching = False
                    return
            with suppress(Unavailable), self._database.read() as tx:
                if (latest := events.latest_id(tx)) != seen or is_due:
                    seen = None  # If the next query fails, it is tried again.
                    has_stopped = queues.moved_on(tx, {waiter.job for waiter in waiters})
                    for waiter in waiters:
                        if waiter.job in has_stopped and (waiter.only_for_trials or has_stopped[waiter.job]):
                            waiter.woken.set()
                    seen = latest
