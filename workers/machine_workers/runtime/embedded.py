"""Embedded jobs run on threads of the calling process, with the same dispatcher and handlers as under Celery."""

import queue
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from machine_core.jobs.spec import QUEUES
from machine_core.records.base import new_id
from machine_core.records.errors import Unavailable
from machine_core.records.limits import MAX_CONCURRENCY
from machine_workers.runtime.attempt import Handler
from machine_workers.runtime.dispatcher import Dispatcher
from machine_workers.runtime.host import Host
from machine_workers.runtime.worker import Worker
from machine_workers.store.scheduling import recovery
from machine_workers.store.scheduling.dispatch import Delivery
from machine_workers.store.scheduling.workers import WorkerInfo


class EmbeddedRunner:
    """It takes only the jobs that name it as their runner. Their own concurrency is what bounds its threads."""

    def __init__(self, host: Host, handlers: Mapping[str, Handler]) -> None:
        self.id = new_id()
        info = WorkerInfo(id=self.id, name="embedded", embedded=True, slots=dict.fromkeys(QUEUES, MAX_CONCURRENCY))
        self._worker = Worker(host, info, handlers)
        self._dispatcher = Dispatcher(host, self._deliver, runner=self.id)
        self._tasks: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        self._worker.start()
        self._dispatcher.start()

    def _deliver(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            self._tasks.put(delivery.task)
            if not self._idle_threads.acquire(blocking=False):
                # Not an executor, whose threads would keep the process from exiting if a task hung.
                threading.Thread(target=self._serve, name="task", daemon=True).start()

    def _serve(self) -> None:
        while (task := self._tasks.get()) is not None:
            with suppress(Unavailable):  # we are closing
                self._worker.take(task)
            self._idle_threads.release()
            self._dispatcher.nudge()
        self._tasks.put(None)

    def close(self) -> None:
        """Jobs still running are left paused, and calls still in flight are charged as estimates."""
        self._dispatcher.stop()
        self._tasks.put(None)
        self._worker.drain()
        self._worker.stop()
        with suppress(Unavailable), self._worker.host.database.write() as tx:
            recovery.recover(tx)
