"""This worker takes its tasks from Celery's queues."""

import logging
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Mapping
from typing import Any

from machine_core.kinds import every_kind
from machine_core.records.base import new_id
from machine_core.sandbox.scratch import sweep
from machine_workers.runtime.attempt import Handler
from machine_workers.runtime.broker import TASK_PREFIX, celery_app, own_queue
from machine_workers.runtime.host import Host, require_open_files
from machine_workers.runtime.worker import Worker, watchdog
from machine_workers.store.scheduling.workers import About, WorkerInfo

log = logging.getLogger(__name__)


def serve(
    host: Host,
    handlers: Mapping[str, Handler],
    broker_url: str,
    slots: Mapping[str, int],
    name: str | None,
    about: About,
) -> None:
    """Work until SIGTERM or Ctrl-C, then drain."""
    from celery import signals
    from celery.exceptions import SecurityWarning

    warnings.filterwarnings("ignore", category=SecurityWarning)  # about root and pickle, which we never accept
    require_open_files(sum(slots.values()), "--slots")
    on_hangup = signal.getsignal(signal.SIGHUP)
    sweep()
    name = f"{name or f'worker-{os.getpid()}'}@{socket.gethostname()}"
    info = WorkerInfo(id=new_id(), name=name, slots=dict(slots), **dict(about))
    worker = Worker(host, info, handlers, on_beat=watchdog(host.settings))
    app = celery_app(broker_url)

    def take(task: int) -> None:
        worker.take(task)

    for task_name in {*handlers, *dict(every_kind())}:
        app.task(name=TASK_PREFIX + task_name, shared=False)(take)

    # Its slots count from the moment it really takes messages.
    @signals.worker_ready.connect(weak=False)  # type: ignore[untyped-decorator]
    def start(**_: Any) -> None:
        signal.signal(signal.SIGHUP, on_hangup)  # Celery would restart instead
        worker.start()
        log.info("%s serves %s.", name, ", ".join(f"{queue} ({count})" for queue, count in slots.items()))

    signals.worker_shutting_down.connect(lambda **_: worker.drain(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    threading.Thread(target=_restart_when_stuck, args=[worker], name="restart", daemon=True).start()
    try:
        app.Worker(
            hostname=name,
            pool_cls="threads",
            concurrency=sum(slots.values()),
            queues=[*slots, own_queue(info.id)],
            without_gossip=True,
            without_mingle=True,
            quiet=True,
        ).start()
    finally:
        _wait_until_idle(worker)
        worker.stop()


def _wait_until_idle(worker: Worker) -> None:
    while not worker.is_idle:
        time.sleep(0.05)


def _restart_when_stuck(worker: Worker) -> None:
    """Only a new process gets a stuck thread's slot, and the core it may be spinning on, back."""
    while not worker.has_stuck_threads:
        time.sleep(0.5)
    was_asked_to_stop = worker.info.draining
    if not was_asked_to_stop:
        log.warning("A task hung. Draining, then restarting.")
        os.kill(os.getpid(), signal.SIGTERM)
    worker.drain()
    time.sleep(1)  # for claims already on their way
    _wait_until_idle(worker)
    worker.stop()
    if was_asked_to_stop:
        os._exit(0)
    os.execv(sys.executable, sys.orig_argv)
