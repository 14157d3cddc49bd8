"""Requests that wait for a job sleep until it moves on. One thread watches the store's events for all of them."""

import threading
import time
from dataclasses import dataclass, field

from machine_core.records.errors import MachineError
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
        self._last_event = 0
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
        while True:
            time.sleep(_LOOK_SECONDS)
            with self._changing:
                waiters, has_new_waiter, self._has_new_waiter = self._waiters.copy(), self._has_new_waiter, False
                if not waiters:
                    self._is_watching = False
                    return
            try:
                self._wake(waiters, has_new_waiter=has_new_waiter)
            except MachineError:  # The store is away.
                self._has_new_waiter = True

    def _wake(self, waiters: set[_Waiter], *, has_new_waiter: bool) -> None:
        with self._database.read() as tx:
            seen, self._last_event = self._last_event, events.latest_id(tx)
            is_due = has_new_waiter or seen != self._last_event
            has_stopped = queues.moved_on(tx, {waiter.job for waiter in waiters}) if is_due else {}
        for waiter in waiters:
            if waiter.job in has_stopped and (waiter.only_for_trials or has_stopped[waiter.job]):
                waiter.woken.set()
