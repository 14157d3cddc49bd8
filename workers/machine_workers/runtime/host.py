"""All the threads of one worker or connection share a host."""

import gc
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.rubric import GraderSummary
from machine_core.jobs.spec import JobInfo
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.health import Health
from machine_core.models.metered import Meter, MeteredModel, Patience
from machine_core.models.provider import Provider
from machine_core.models.registry import PROVIDERS
from machine_core.models.route import Route
from machine_core.models.variables import Keys
from machine_core.records.messages import ModelRequest
from machine_core.records.run import Stopwatch
from machine_core.run.conditions import conditions_here
from machine_core.traces import telemetry
from machine_workers.processes.link import GraderBoard
from machine_workers.runtime.lines import Lines
from machine_workers.runtime.open_files import allow_many_sockets
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.database.writer import Writer
from machine_workers.store.scheduling import results
from machine_workers.store.versions import snapshots

if TYPE_CHECKING:
    from machine_core.improve.train.lora import Lora

_KEPT_WHILE_IDLE = 4
_SHARE_FOR_COLLECTING = 0.05  # Served requests may load hundreds of machines a second.

_IDLE_SECONDS = 3600  # by then the job has paused, or gone on with another worker

T = TypeVar("T")
_Key = tuple[tuple[str, int] | None, str]  # It names a job's revision, and a snapshot.


class LoadedMachines:
    """A machine stays loaded while a task holds it, and between tasks if it is among the last few used.

    Each job has its own modules, so that none inherits another's state. Those that give no job share a
    snapshot's modules, and with them a function agent's processes.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._in_use: WeakValueDictionary[_Key, Loaded] = WeakValueDictionary()
        self._recent: OrderedDict[_Key, Loaded] = OrderedDict()
        self._listing = threading.Lock()
        self._loading = threading.Lock()
        self._collect_at = 0.0

    def get(self, job: tuple[str, int] | None, snapshot: str) -> Loaded:
        key = job, snapshot
        if (loaded := self._in_use.get(key)) is None:
            with self._loading:  # hundreds of threads start on a job at once
                loaded = self._in_use.get(key) or self._load(key)
        with self._listing:
            self._recent[key] = loaded
            self._recent.move_to_end(key)
            if len(self._recent) > _KEPT_WHILE_IDLE:
                self._recent.popitem(last=False)
        return loaded

    def _load(self, key: _Key) -> Loaded:
        if len(self._recent) == _KEPT_WHILE_IDLE and time.monotonic() >= self._collect_at:
            began = time.monotonic()
            gc.collect()  # modules refer to themselves, and Python counts objects, not the megabytes in them
            self._collect_at = began + (time.monotonic() - began) / _SHARE_FOR_COLLECTING
        with self._database.read() as tx:
            stored = snapshots.get_snapshot(tx, key[-1])
        loaded = self._in_use[key] = load_snapshot(stored)
        return loaded


class OpenLoras:
    """A LoRA stays open between two steps of reinforcement learning, so that the next need not load its state.

    Each is known by the path of the state that it last saved, so that none is taken at the wrong step.
    """

    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Lora, threading.Timer]] = {}

    def put(self, state: str, lora: "Lora") -> None:
        expiry = threading.Timer(_IDLE_SECONDS, self._close, [state])
        expiry.daemon = True
        self._waiting[state] = lora, expiry
        expiry.start()

    def take(self, state: str) -> "Lora | None":
        if not (found := self._waiting.pop(state, None)):
            return None
        found[1].cancel()
        return found[0]

    def _close(self, state: str) -> None:
        if lora := self.take(state):
            lora.session.close()

    def close(self) -> None:
        for state in list(self._waiting):
            self._close(state)


class Host:
    def __init__(self, database: Database, settings: Settings, keys: Keys, graders: GraderBoard | None = None) -> None:
        self.database = database
        self.settings = settings
        self.keys = keys
        self.graders = graders or GraderBoard()
        self.writer = Writer(database)
        self.command_slots = threading.Semaphore(settings.command_slots)
        self.rate_lines, self.budget_lines = Lines("rate_limit"), Lines("no_room")
        self._opened: list[Provider] = []
        self._provider = _once_each(self._open_provider)
        self.job = _once_each(self._read_job)
        self.machines = LoadedMachines(database)
        self.speaker_routes = _once_each(self._find_speaker_routes)
        self.judge_routes = _once_each(lambda job, revision: dict[tuple[str, GraderSummary], Route]())
        self.conditions = _once_each(self._find_conditions)
        self.loras = OpenLoras()
        self.working_tools = _once_each(lambda job: set[str]())  # those that a job need no longer ask the store about
        self.unmapped_names = _once_each(lambda job: dict[str, str]())
        self._health = _once_each(lambda url, model: Health())
        allow_many_sockets()

    def _read_job(self, job: str, revision: int) -> JobInfo:
        with self.database.read() as tx:
            return results.job_info(tx, job)

    def _find_speaker_routes(self, job: str, revision: int) -> list[Route]:
        info = self.job(job, revision)
        assert isinstance(info.spec, SuiteSpec)
        return info.spec.speaker_routes(info.routing)

    def _find_conditions(self, job: str, revision: int) -> dict[str, str]:
        spec = self.job(job, revision).spec
        assert isinstance(spec, SuiteSpec)
        loaded = self.machines.get((job, revision), spec.machine.snapshot)
        return conditions_here(loaded, self.speaker_routes(job, revision), self.settings.run_timeout)

    def _open_provider(self, name: str) -> Provider:
        """This host's own, so that closing it closes no other's connections."""
        self._opened.append(provider := PROVIDERS.new(name))
        return provider

    def model(
        self, route: Route, meter: Meter, clock: Stopwatch, on_request: Callable[[ModelRequest], None]
    ) -> MeteredModel:
        on_request = telemetry.of_requests(route, clock, on_request)
        patience = Patience(self.settings.call_timeout, self.settings.first_backoff, self.settings.outage_timeout)
        health = self._health(route.url, route.model)
        return MeteredModel(route, self.provider_of(route), meter, health, patience, clock, on_request)

    def provider_of(self, route: Route) -> Provider:
        return self._provider(route.sent_by or route.provider)

    def close(self) -> None:
        self.writer.close()
        self.loras.close()
        for provider in self._opened:
            provider.close()
        telemetry.flush()


def _once_each(function: Callable[..., T]) -> Callable[..., T]:
    """At this cache, hundreds of threads that start on the same job wait for the first instead of racing it."""
    cached = lru_cache(maxsize=256)(function)
    locks = [threading.Lock() for _ in range(64)]

    def get(*key: object) -> T:
        with locks[hash(key) % len(locks)]:
            return cached(*key)

    return get
