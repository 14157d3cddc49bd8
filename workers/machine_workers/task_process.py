"""A worker runs one suspect task apart, in this process."""

import json
import os
import signal
import sys
import threading

from machine_core.models.variables import Keys
from machine_workers.handlers import HANDLERS
from machine_workers.runtime.host import Host
from machine_workers.runtime.worker import Worker, watchdog
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.database.states import Fence
from machine_workers.store.scheduling import tasks
from machine_workers.store.scheduling.workers import WorkerInfo


def main() -> None:
    given_settings, keys, info, fence = json.load(sys.stdin)
    settings = Settings(**given_settings)
    host = Host(Database(given_settings["database_url"]), settings, Keys(keys))
    worker = Worker(host, WorkerInfo(**info), HANDLERS, holds_lease=False, on_beat=watchdog(settings))
    signal.signal(signal.SIGTERM, lambda *_: worker.drain())
    with host.database.read() as tx:
        claim = tasks.claimed(tx, Fence(*fence))
    worker.start()
    working = threading.Thread(target=worker.work, args=[claim], daemon=True)
    working.start()
    while working.is_alive() and not worker.has_stuck_threads:
        working.join(0.2)
    os._exit(0)  # without waiting for threads that the task left behind


if __name__ == "__main__":
    main()
