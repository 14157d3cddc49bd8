"""`machine worker` keeps Celery workers on this computer, which divide its slots between them."""

import signal
import socket
from collections.abc import Mapping
from contextlib import closing

from machine_core.models.variables import Keys
from machine_workers.runtime.launch import WorkerLaunch
from machine_workers.runtime.open_files import require_open_files
from machine_workers.runtime.pool import WorkerPool, usable_cores
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling.dispatch import part_of
from machine_workers.store.scheduling.workers import About, WorkerInfo

DEFAULT_SLOTS = {"model": 256, "sandbox": 64, "train": 4, "control": 4}

_LOOK_SECONDS = 0.1
_SLOTS_FOR_A_PROCESS = 64  # Each holds its own connections to the store, so a large host must not start too many.


def usual_processes(slots: int) -> int:
    return max(min(usable_cores(), slots // _SLOTS_FOR_A_PROCESS), 1)


def keep_workers(
    database: Database, settings: Settings, keys: Keys, slots: Mapping[str, int], name: str, about: About
) -> None:
    """Work until SIGTERM or Ctrl-C, and then drain. A second Ctrl-C does not wait for the calls in flight."""
    most_slots = max(1 if queue == "train" else size for queue, size in slots.items())
    count = min(settings.processes or usual_processes(most_slots), most_slots)

    def launch(number: int) -> WorkerLaunch:
        # The first does all the training, since a LoRA stays open in one process from step to step.
        parts = {queue: part_of(size, number, count) for queue, size in slots.items()}
        parts["train"] = 0 if number else slots.get("train", 0)
        own = {queue: size for queue, size in parts.items() if size}
        require_open_files(sum(own.values()), "--slots")
        own_name = f"{name}.{number + 1}" if number else name
        info = WorkerInfo(id="", name=f"{own_name}@{socket.gethostname()}", slots=own, **dict(about))
        return WorkerLaunch(database.url, settings.shared_by(count), keys, info)

    # An exception could strike between a worker's end and our noting it, so the handlers only keep a list.
    stops: list[int] = []
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: stops.append(number))
    database.close()  # This process needs the store again only when a worker has ended.
    with closing(WorkerPool(database)) as pool:
        pool.run([launch(number) for number in range(count)])
        while not stops:
            pool.attend(_LOOK_SECONDS)
        pool.run([])
        while not pool.is_empty and signal.SIGINT not in stops[1:]:
            pool.attend(_LOOK_SECONDS)
