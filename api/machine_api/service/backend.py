"""The service's operations work on a backend."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from machine_api.service.waiting import JobWaiters
from machine_core.models.options import ModelOptions
from machine_core.models.variables import Keys
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling import recovery

if TYPE_CHECKING:
    from machine_workers.runtime.embedded import EmbeddedRunner
    from machine_workers.runtime.embedded_worker import EmbeddedWorker
    from machine_workers.runtime.host import Host


class Backend:
    """Its jobs run in workers of its own if it is `embedded`, and else on the shared workers."""

    def __init__(
        self, database: Database, settings: Settings, usual: ModelOptions, keys: Keys, *, embedded: bool
    ) -> None:
        self.database = database
        self.settings = settings
        self.usual = usual  # A live version runs with these options.
        self.defaults = ModelOptions() if embedded else usual  # An embedded client has added them to its requests.
        self.keys = keys
        self.embedded = embedded
        self.waiters = JobWaiters(database)
        self.wake_dispatcher: Callable[[], None] = lambda: None
        self._starting = threading.RLock()
        self._host: Host | None = None
        self._runner: EmbeddedRunner | None = None
        self._own_worker: EmbeddedWorker | None = None
        self._tidy_at = 0.0

    @property
    def host(self) -> "Host":
        from machine_workers.runtime.host import Host

        with self._starting:
            self._host = self._host or Host(self.database, self.settings, self.keys)
            return self._host

    @contextmanager
    def handing_over(self, processes: int | None = None) -> Iterator[str | None]:
        """Say whom to hand a job to, and tell them once it is stored. An embedded runner starts at the first need."""
        processes = self.settings.processes if processes is None else processes
        if not self.embedded:
            yield None
            self.wake_dispatcher()
        elif processes == 0:
            yield self._worker_on_threads().runner
        else:
            yield (runner := self._living_runner()).id
            runner.take_on(processes)

    def _living_runner(self) -> "EmbeddedRunner":
        from machine_workers.runtime.embedded import EmbeddedRunner

        with self._starting:
            if not (self._runner and self._runner.is_alive):
                self._runner = EmbeddedRunner(self.database, self.settings, self.keys)
            return self._runner

    def _worker_on_threads(self) -> "EmbeddedWorker":
        from machine_workers.handlers import HANDLERS
        from machine_workers.runtime.embedded_worker import EmbeddedWorker

        with self._starting:
            self._own_worker = self._own_worker or EmbeddedWorker.as_its_own_runner(self.host, HANDLERS)
            return self._own_worker

    def notice_dead_runners(self) -> None:
        """With no dispatcher running, nobody else would see that the process behind a "running" job was killed."""
        if self.embedded and time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + 1
            with self.database.read() as tx:
                losses = recovery.find_losses(tx)
            # A runner takes back its dead workers' tasks itself, unless it ended a moment before they did.
            has_lost_runner = self._runner and not self._runner.is_alive
            if losses.abandoned_jobs or losses.abandoned_runs or (losses.orphans and has_lost_runner):
                with self.database.write() as tx:
                    recovery.recover(tx)

    def close(self) -> None:
        for part in (self._runner, self._own_worker, self._host, self.database):
            if part:
                part.close()
