"""A worker process starts here, once the supervisor has forked it."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from typing import NoReturn

from machine_core.jobs.report import RunSummary
from machine_core.models.prompt import Prompt
from machine_core.records.messages import AssistantMessage
from machine_core.records.run import Run
from machine_workers.handlers import HANDLERS
from machine_workers.processes.link import Link, WorkerState
from machine_workers.processes.supervisor import end_worker
from machine_workers.runtime.embedded_worker import EmbeddedWorker
from machine_workers.runtime.host import Host
from machine_workers.runtime.launch import WorkerLaunch
from machine_workers.runtime.preloading import preload
from machine_workers.runtime.worker import Worker
from machine_workers.store.database.connection import Database
from machine_workers.store.database.states import Fence
from machine_workers.store.scheduling import tasks


def prepare() -> None:
    """The supervisor does this once for all its workers, while its caller is still reading the job."""
    preload()
    import_module("machine_core.models.providers.connections")
    for record in (Run, Prompt, AssistantMessage, RunSummary):
        record.model_rebuild()


def work(launch: WorkerLaunch, link: Link) -> NoReturn:
    launch.surroundings.enter()
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    gc.set_threshold(30_000)  # At Python's own rate, walking all that is in flight takes a fifth of the time.
    gc.enable()
    host = Host(Database(launch.database_url), launch.settings, launch.keys, link.graders)
    info = launch.info.model_copy(update={"pid": os.getpid(), "started_at": time.time()})
    worker = Worker(host, info, HANDLERS, is_alone=bool(launch.alone))
    if launch.share:
        with closing(EmbeddedWorker(worker, launch.share)) as embedded:
            _attend(worker, link, embedded.finish)
    elif launch.alone:
        _do_one_task(worker, link, launch.alone)
    else:
        _serve_celery(worker, link)
    _close(worker)


def _attend(worker: Worker, link: Link, finish: Callable[[], None]) -> None:
    """Return when the worker has finished, or must quit. Only a new process gets rid of a stuck thread."""
    state: WorkerState = "starting"
    while True:
        state = "working" if state == "starting" and worker.has_started else state
        order = link.pulse(state)
        if order == "quit" or (worker.is_idle and (state == "finishing" or worker.is_alone)):
            return
        if state != "finishing" and (order or worker.has_stuck_threads):
            state = "finishing"
            finish()


def _do_one_task(worker: Worker, link: Link, fence: Fence) -> None:
    with worker.host.database.read() as tx:
        claim = tasks.claimed(tx, fence)
    worker.start()
    threading.Thread(target=worker.begin(claim), daemon=True).start()
    _attend(worker, link, worker.drain)


def _serve_celery(worker: Worker, link: Link) -> None:
    """Celery needs the main thread, and would wait for a stuck task for ever."""
    from machine_workers.runtime import celery_worker

    def drain() -> None:
        worker.drain()
        os.kill(os.getpid(), signal.SIGTERM)

    def attend() -> None:
        _attend(worker, link, drain)
        if not has_ended.wait(1):
            _close(worker)

    has_ended = threading.Event()
    threading.Thread(target=attend, name="link", daemon=True).start()
    try:
        celery_worker.serve(worker, HANDLERS)
    finally:
        while not worker.is_idle:
            time.sleep(0.05)
        has_ended.set()


def _close(worker: Worker) -> NoReturn:
    worker.stop()
    worker.host.close()
    worker.host.database.close()
    end_worker()
