"""This worker takes its tasks from Celery's queues."""

import logging
import signal
import warnings
from collections.abc import Mapping
from typing import Any

from machine_core.kinds import every_kind
from machine_workers.runtime.attempt import Handler
from machine_workers.runtime.broker import TASK_PREFIX, celery_app, own_queue, required_broker_url
from machine_workers.runtime.worker import Worker

log = logging.getLogger(__name__)


def serve(worker: Worker, handlers: Mapping[str, Handler]) -> None:
    """Work until SIGTERM or Ctrl-C, then drain."""
    from celery import signals
    from celery.exceptions import SecurityWarning

    warnings.filterwarnings("ignore", category=SecurityWarning)  # about root and pickle, which we never accept
    log.setLevel(logging.INFO)
    info, on_hangup = worker.info, signal.getsignal(signal.SIGHUP)
    app = celery_app(required_broker_url(worker.host.settings))

    def take(task: int) -> None:
        worker.take(task)

    for task_name in {*handlers, *dict(every_kind())}:
        app.task(name=TASK_PREFIX + task_name, shared=False)(take)

    # Its slots count from the moment it really takes messages.
    @signals.worker_ready.connect(weak=False)  # type: ignore[untyped-decorator]
    def start(**_: Any) -> None:
        signal.signal(signal.SIGHUP, on_hangup)  # Celery would restart instead
        worker.start()
        log.info("%s serves %s.", info.name, ", ".join(f"{queue} ({count})" for queue, count in info.slots.items()))

    signals.worker_shutting_down.connect(lambda **_: worker.drain(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    app.Worker(
        hostname=info.name,
        pool_cls="threads",
        concurrency=sum(info.slots.values()),
        queues=[*info.slots, own_queue(info.id)],
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    ).start()
