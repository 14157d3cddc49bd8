"""An embedded runner holds the lease on its jobs, and keeps as many worker processes as those jobs repay."""

import logging
import threading
import time
from contextlib import closing, suppress

from machine_core.models.variables import Keys
from machine_core.records.base import new_id
from machine_core.records.errors import MachineError, Unavailable
from machine_workers.runtime.launch import Surroundings, WorkerLaunch
from machine_workers.runtime.pool import WorkerPool, usable_cores
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling import queues, recovery, workers
from machine_workers.store.scheduling.dispatch import Share
from machine_workers.store.scheduling.workers import WorkerInfo

_TASKS_TO_REPAY_A_PROCESS = 64
_FEWEST_AT_ONCE = 16  # A process with fewer tasks in flight would mostly wait.
_LOOK_SECONDS = 0.5
_SECONDS_KEPT_IDLE = 60

log = logging.getLogger(__name__)


class EmbeddedRunner:
    """Its workers take only the jobs that name it as their runner."""

    def __init__(self, database: Database, settings: Settings, keys: Keys) -> None:
        self.id = new_id()
        self._info = WorkerInfo.of_runner(self.id)
        self._database = Database(database.url)  # The lease never waits for a connection.
        self._settings = settings
        self._keys = keys
        self._asked: int | None = None
        self._processes = 0
        self._surroundings = Surroundings.here()
        self._busy_at = self._renew_at = self._look_at = 0.0
        self._planning = threading.Lock()
        self._closing = threading.Event()
        self._renew()
        self._pool = WorkerPool(self._database)
        self._thread = threading.Thread(target=self._serve, name="runner", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def take_on(self, processes: int | None) -> None:
        """Call this when a job has been handed over. Without a number of `processes`, its size decides."""
        with self._planning:
            here, self._asked = Surroundings.here(), processes
            has_moved, self._surroundings = here != self._surroundings, here
            self._plan(anew=has_moved)

    def _plan(self, *, anew: bool = False) -> None:
        with self._database.read() as tx:
            left = queues.work_left(tx, self.id)
        if left:
            self._busy_at = time.monotonic()
            repaid = min(usable_cores(), left.tasks // _TASKS_TO_REPAY_A_PROCESS, left.at_once // _FEWEST_AT_ONCE)
            processes = self._asked or max(repaid, self._processes, 1)
        else:
            processes = self._processes if time.monotonic() - self._busy_at < _SECONDS_KEPT_IDLE else 0
        if anew or processes != self._processes:
            self._processes = processes
            self._pool.run([self._launch(Share(self.id, number, processes)) for number in range(processes)])

    def _launch(self, share: Share) -> WorkerLaunch:
        info = WorkerInfo(id="", name="embedded", embedded=True, slots={}, runner=self.id)
        settings = self._settings.shared_by(share.workers)
        return WorkerLaunch(self._database.url, settings, self._keys, info, share, surroundings=self._surroundings)

    def _renew(self) -> None:
        if time.monotonic() >= self._renew_at:
            with self._database.write(locked=False) as tx:
                workers.renew(tx, self._info, self._settings.lease_seconds)
            self._renew_at = time.monotonic() + self._settings.renewal_seconds

    def _look(self) -> None:
        """A job of stages grows and shrinks as it goes."""
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            with self._planning:
                self._plan()

    def _serve(self) -> None:
        try:
            with closing(self._pool):
                while not self._closing.is_set():
                    self._pool.attend(_LOOK_SECONDS)
                    with suppress(Unavailable):
                        self._renew()
                        self._look()
        except MachineError as error:
            log.error("%s", error)
        finally:
            with closing(self._database), suppress(Unavailable), self._database.write() as tx:
                workers.leave(tx, self.id)
                recovery.recover(tx)

    def close(self) -> None:
        """Jobs still running are left paused, and calls still in flight are charged as estimates."""
        self._closing.set()
        self._pool.quit()
        self._thread.join()
