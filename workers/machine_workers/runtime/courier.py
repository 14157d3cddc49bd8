"""Each worker has a courier, which makes batches of the calls that wait, and runs an errand for each that is due."""

import logging
import threading

from machine_core.models.route import Route
from machine_core.records.errors import Unavailable
from machine_workers.runtime.host import Host
from machine_workers.store.scheduling import batches, new_batches
from machine_workers.store.scheduling.new_batches import NextBatches
from machine_workers.store.scheduling.workers import WorkerInfo

_LOOK_SECONDS = 0.5
_SECONDS_TO_FINISH = 5

log = logging.getLogger(__name__)


class Courier:
    def __init__(self, host: Host, worker: WorkerInfo) -> None:
        self.is_busy = False
        self._host = host
        self._worker = worker
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="courier", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def drain(self) -> None:
        self._stopped.set()

    def stop(self) -> None:
        self.drain()
        if self._thread.is_alive():
            self._thread.join(_SECONDS_TO_FINISH)

    def _loop(self) -> None:
        pause = _LOOK_SECONDS
        while not self._stopped.wait(pause):
            try:
                with self._host.keys.in_use():
                    self._make_batches()
                    self._attend_to_batches()
                pause = _LOOK_SECONDS
            except Unavailable:
                pause = 1
            except Exception:
                log.exception("The courier failed, and will try again.")
                pause = self._host.settings.lease_seconds
            finally:
                self.is_busy = False

    def _make_batches(self) -> None:
        with self._host.database.read() as tx:
            served = (job for job in new_batches.jobs_with_calls(tx) if self._worker.serves(job.runner))
            due = [job for job in served if NextBatches(tx, job.root).has_work]
        for job in due:
            info = self._host.job(job.root, job.revision)
            routes = {route.name: route for route in info.spec.routes(info.routing) if route.tier == "batch"}
            with self._host.database.write() as tx:
                NextBatches(tx, job.root).make(routes)

    def _attend_to_batches(self) -> None:
        """Anyone who has the key may collect for a job that has stopped, so that its money is not held for ever."""
        with self._host.database.read() as tx:
            due = batches.due(tx, self._worker.id)
        for seen in due:
            route = Route.model_validate_json(seen.route)
            is_ours = seen.job_status != "running" or self._worker.serves(seen.runner)
            if self._stopped.is_set() or not is_ours or route.missing_key():
                continue
            self.is_busy = True
            with self._host.database.write() as tx:
                batch = batches.take(tx, seen.id, self._worker.id)
            if batch:
                from machine_workers.runtime.errand import BatchErrand  # Most workers never see a batch.

                BatchErrand(self._host, batch, route).run()
