"""What all the threads of one process share."""

import resource
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.providers.chat_client import ChatClient
from machine_core.providers.metered import Meter, MeteredModel
from machine_core.providers.routing import Route
from machine_core.running.stopwatch import Stopwatch
from machine_core.running.trajectory import ModelRequest
from machine_core.traces import telemetry
from machine_workers.settings import Settings
from machine_workers.store import results, snapshots
from machine_workers.store.batches import Batches
from machine_workers.store.database import Database
from machine_workers.store.results import Order
from machine_workers.throttle import Throttle

T = TypeVar("T")

_OPEN_FILES = 10_000


class Host:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database = database
        self.settings = settings
        self.batches = Batches(database)
        self.command_slots = threading.Semaphore(settings.command_slots)
        self._throttle = Throttle(database, settings.broker_url)
        self._client = ChatClient(settings.call_timeout)
        self.order = _once_each(self._order)
        self.machine = _once_each(self._machine)
        _allow_many_sockets()

    def _order(self, job: str, revision: int) -> Order:
        with self.database.read() as tx:
            return results.order_of(tx, job)

    def _machine(self, snapshot: str) -> Loaded:
        with self.database.read() as tx:
            stored = snapshots.get_snapshot(tx, snapshot)
        return load_snapshot(stored)

    def model(
        self, route: Route, meter: Meter, clock: Stopwatch, on_request: Callable[[ModelRequest], None]
    ) -> MeteredModel:
        on_request = telemetry.of_requests(route, clock, on_request)
        backoff = self.settings.first_backoff
        if route.sent_by_pi:
            from machine_core.harnesses.free_models import SentByPi

            return SentByPi(
                route, self._client, meter, self._throttle, backoff, clock, on_request, self.settings.call_timeout
            )
        return MeteredModel(route, self._client, meter, self._throttle, backoff, clock, on_request)

    def close(self) -> None:
        self.batches.close()
        self._throttle.close()
        self._client.close()
        telemetry.flush()


def _once_each(function: Callable[..., T]) -> Callable[..., T]:
    """A cache at which hundreds of threads, all starting on the same job, wait for the first instead of racing it."""
    cached = lru_cache(maxsize=256)(function)
    locks = [threading.Lock() for _ in range(64)]

    def get(*key: object) -> T:
        with locks[hash(key) % len(locks)]:
            return cached(*key)

    return get


def _allow_many_sockets() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
