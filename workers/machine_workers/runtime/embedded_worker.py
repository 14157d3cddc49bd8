"""This worker needs no broker. Its own dispatcher claims its share of an embedded runner's tasks."""

import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from machine_core.records.base import new_id
from machine_core.records.errors import Unavailable
from machine_workers.runtime.attempt import Handler
from machine_workers.runtime.dispatcher import Dispatcher
from machine_workers.runtime.host import Host
from machine_workers.runtime.worker import Worker
from machine_workers.store.scheduling import dispatch, recovery
from machine_workers.store.scheduling.dispatch import Share, ShareRequest
from machine_workers.store.scheduling.workers import WorkerInfo


class EmbeddedWorker:
    """The jobs' own concurrency is what bounds its threads."""

    def __init__(self, worker: Worker, share: Share) -> None:
        self.runner = share.runner
        self._worker = worker
        self._share = share
        self._dispatcher = Dispatcher(worker.host, self._take_share, share, worker.info.id)
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle_threads = threading.Semaphore(0)
        worker.start()
        self._dispatcher.start()

    @classmethod
    def as_its_own_runner(cls, host: Host, handlers: Mapping[str, Handler]) -> Self:
        """Its jobs run on threads of the calling process, where a debugger can reach them."""
        info = WorkerInfo.of_runner(new_id())
        return cls(Worker(host, info, handlers), Share(info.id))

    def _take_share(self) -> bool:
        request = ShareRequest(self._share, self._worker.info.id, new_id())
        claims = self._worker.host.writer.call(dispatch.take_share, request)
        for claim in claims:
            self._work.put(self._worker.begin(claim))
            if not self._idle_threads.acquire(blocking=False):
                # Not an executor, whose threads would keep the process from exiting if a task hung.
                threading.Thread(target=self._serve, name="task", daemon=True).start()
        return bool(claims)

    def _serve(self) -> None:
        while work := self._work.get():
            with suppress(Unavailable):  # We are closing.
                work()
            del work
            self._idle_threads.release()
            self._dispatcher.nudge()
        self._work.put(None)

    def finish(self) -> None:
        """Take no new task, and let those under way run to their end."""
        self._dispatcher.stop()

    def close(self) -> None:
        """Calls still in flight are charged as estimates."""
        self.finish()
        self._work.put(None)
        self._worker.drain()
        self._worker.stop()
        with suppress(Unavailable), self._worker.host.database.write() as tx:
            recovery.recover(tx)
