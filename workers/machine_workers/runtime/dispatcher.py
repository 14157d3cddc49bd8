"""This loop feeds the workers and takes back what was lost. Any number may run at once."""

import logging
import threading
import time
from collections.abc import Callable

from machine_core.records.errors import Unavailable
from machine_workers.runtime.host import Host
from machine_workers.store.scheduling import dispatch, recovery
from machine_workers.store.scheduling.dispatch import Share

BUSY_SECONDS = 0.01
IDLE_SECONDS = 0.2
RECOVERY_SECONDS = 1

log = logging.getLogger(__name__)


class Dispatcher:
    """It serves the shared queues or, for one `worker`, a share of an embedded runner's jobs.

    `send` hands out what is due, and says whether there was any.
    """

    def __init__(self, host: Host, send: Callable[[], bool], share: Share | None = None, worker: str = "") -> None:
        self._host = host
        self._send = send
        self._share = share
        self._worker = worker
        self._next_recovery = 0.0
        self._stopped = threading.Event()
        self._nudged = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="dispatcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self.nudge()
        self._thread.join(10)

    def nudge(self) -> None:
        """A slot has come free. Those of other processes are found by polling."""
        self._nudged.set()

    def _loop(self) -> None:
        pause = 0.0
        while not self._stopped.is_set():
            is_due = self._nudged.wait(pause)
            self._nudged.clear()
            try:
                self._recover()
                has_sent = not self._stopped.is_set() and (is_due or self._has_work()) and self._send()
                pause = 0 if has_sent else min(pause * 1.3 + BUSY_SECONDS, IDLE_SECONDS)
            except Unavailable as error:
                log.warning("%s Trying again.", error)
                pause = 1
            except Exception:
                log.exception("The dispatcher failed, and will try again.")
                pause = 1
            self._stopped.wait(BUSY_SECONDS)

    def _recover(self) -> None:
        if time.monotonic() < self._next_recovery:
            return
        # No worker could renew its lease while the store was away, so after a gap they first get the time to.
        was_away = 0 < self._next_recovery < time.monotonic() - self._host.settings.lease_seconds / 3
        with self._host.database.read() as tx:
            losses = recovery.find_losses(tx)
        if losses and not was_away:
            with self._host.database.write() as tx:
                recovery.recover(tx)
        grace = min(5, self._host.settings.lease_seconds) if was_away else RECOVERY_SECONDS
        self._next_recovery = time.monotonic() + grace

    def _has_work(self) -> bool:
        """Look without taking the writers' lock."""
        with self._host.database.read() as tx:
            return dispatch.DispatchPass(tx, self._share, self._worker).has_work
