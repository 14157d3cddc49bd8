"""An attempt is one try at one task, as its handler sees it. Its meter charges each model call to the ledger."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.jobs.replay import NextChildren
from machine_core.jobs.spec import JobInfo
from machine_core.models.metered import MeteredModel
from machine_core.models.routing import Route
from machine_core.models.services import respelt
from machine_core.records.base import Record, new_id
from machine_core.records.case import Case
from machine_core.records.environment import Environment
from machine_core.records.errors import DefinitionError
from machine_core.records.faults import Interruption, OutOfBudget, PauseJob
from machine_core.records.messages import ModelRequest
from machine_core.records.money import Nanos
from machine_core.records.run import Run, Stopwatch
from machine_core.records.usage import Usage
from machine_core.sandbox.backend import WAITING, CommandSlot, sandbox_backend
from machine_core.sandbox.protocol import EnvironmentSandbox, InspectableSandbox
from machine_workers.runtime.host import Host
from machine_workers.store.database.batches import Batches
from machine_workers.store.database.connection import Database
from machine_workers.store.database.states import Fence
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement
from machine_workers.store.runs import blobs, runs
from machine_workers.store.runs.runs import RunRows
from machine_workers.store.scheduling import job_faults, tasks
from machine_workers.store.scheduling.tasks import Claim, TaskProgress
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

_FIRST_WAIT, _LONGEST_WAIT = 0.02, 0.25

_SECONDS_BETWEEN_LINES = 3

log = logging.getLogger("machine.environment")


@dataclass(frozen=True)
class Payer:
    member: str
    machine: str
    lineage: str = ""


class LedgerMeter:
    """Its reservations last as long as the fence holds or, outside a task, for `seconds`."""

    def __init__(
        self, batches: Batches, payer: Payer, fence: Fence | None = None, seconds: float | None = None
    ) -> None:
        self._batches = batches
        self._payer = payer
        self._fence = fence
        self._seconds = seconds
        self._open: dict[str, Reservation] = {}
        self.probed: str | None = None  # the model whose outage the payer's job is waiting out
        self.halted = threading.Event()
        self.last_active = time.monotonic()

    def reserve(self, route: Route, purpose: str, worst_case: Nanos | None) -> str:
        self.wait(0)
        call = Call(call=new_id(), model=route.name, purpose=purpose, **vars(self._payer))
        if route.is_free:
            return call.call
        wanted, pause = Reservation(call, worst_case, self._fence, self._seconds), _FIRST_WAIT
        while refusal := self._batches.call(ledger.reserve, wanted):
            if refusal.kind == "out_of_budget":
                raise OutOfBudget(refusal.reason, refusal.code)
            if refusal.kind == "halted":
                raise Interruption
            self.wait(pause)
            pause = min(pause * 2, _LONGEST_WAIT)
        self._open[call.call] = wanted
        self.stay_alive()
        return call.call

    def settle(self, reservation: str, cost: Nanos, usage: Usage | None = None, *, estimated: bool = False) -> None:
        if held := self._open.pop(reservation, None):
            # A task need not wait: whatever it writes next, its end at the latest, is committed no earlier.
            write = self._batches.post if self._fence else self._batches.call
            write(ledger.settle, Settlement(held.call, cost, usage, estimated, held.amount))
        self.stay_alive()

    def is_probing(self, route: Route) -> bool:
        return self.probed is not None and respelt(self.probed) == route.name

    def heard_from(self, route: Route) -> None:
        if self.is_probing(route):
            self.probed = None
            self._batches.post(job_faults.end_outages, self._payer.lineage.split()[-1])

    def stay_alive(self, seconds: float = 0) -> None:
        """Show that the work is not hung. Waiting for a turn is not hanging."""
        self.last_active = time.monotonic() + seconds

    def wait(self, seconds: float) -> None:
        self.stay_alive(seconds)
        if self.halted.wait(seconds) if seconds else self.halted.is_set():
            raise Interruption


@dataclass
class AttemptEnvironments:
    database: Database
    meter: LedgerMeter
    command_slot: CommandSlot
    announce: Callable[[str], None]
    _said: str = ""
    _quiet_until: float = 0

    def open(self, environment: Environment, files: Mapping[str, str]) -> AbstractContextManager[EnvironmentSandbox]:
        self._quiet_until = time.monotonic() + 1  # a commit is checked out too soon to be news
        return sandbox_backend().open_environment(environment, files, self.command_slot, self._progress)

    def blob(self, digest: str) -> bytes:
        with self.database.read() as tx:
            return blobs.get(tx, digest)

    def _progress(self, line: str) -> None:
        if not line:
            self.meter.stay_alive()
            return
        self.meter.wait(0)
        if line not in (WAITING, self._said) and time.monotonic() >= self._quiet_until:
            self._said, self._quiet_until = line, time.monotonic() + _SECONDS_BETWEEN_LINES
            log.warning("Building: %s", line)
            self.announce(line)


class TaskFailed(Exception):
    """This ends a task as errored, with a reason that needs no traceback."""

    def __init__(self, reason: str, *, is_rejection: bool = False) -> None:
        super().__init__(reason)
        self.is_rejection = is_rejection


class Attempt:
    def __init__(self, host: Host, claim: Claim) -> None:
        self.host = host
        self.claim = claim
        self.job: JobInfo = host.job(claim.job, claim.revision)
        payer = Payer(self.job.member, self.job.machine, self.job.lineage)
        self.meter = LedgerMeter(host.batches, payer, claim.fence)
        self.meter.probed = claim.outage_model
        self._loaded: dict[str, Loaded] = {}
        self.progress = TaskProgress(claim.fence)  # stored when the attempt ends, however it ends

    @cached_property
    def case(self) -> Case | None:
        return Case.model_validate_json(self.claim.case) if self.claim.case else None

    def stored_run(self) -> Run | None:
        """Give the run as earlier attempts left it, if there is one and it has not been pruned."""
        if self.claim.run is None:
            return None
        with self.host.database.read() as tx:
            return runs.whole(tx, self.claim.run)

    def loaded(self, snapshot: str) -> Loaded:
        try:
            self._loaded[snapshot] = self.host.machines.get(self.job.id, self.claim.revision, snapshot)
        except DefinitionError as error:
            raise PauseJob(f"A worker cannot load the machine. {error}") from None
        return self._loaded[snapshot]

    def machine(self, snapshot: str) -> Machine:
        return self.loaded(snapshot).machine

    def model(self, route: Route, clock: Stopwatch, on_request: Callable[[ModelRequest], None]) -> MeteredModel:
        return self.host.model(route, self.meter, clock, on_request)

    def sandbox(self, files: Mapping[str, str]) -> AbstractContextManager[InspectableSandbox]:
        return sandbox_backend().open(files, self._command_slot)

    @property  # kept, it would make a cycle, and the attempt's case and run would outlive it until a collection
    def environments(self) -> AttemptEnvironments:
        def announce(line: str) -> None:
            self.emit("environment.building", line=line)

        return AttemptEnvironments(self.host.database, self.meter, self._command_slot, announce)

    @contextmanager
    def _command_slot(self) -> Iterator[None]:
        while not self.host.command_slots.acquire(timeout=1):
            self.meter.stay_alive()
        try:
            self.meter.stay_alive()
            yield
        finally:
            self.host.command_slots.release()

    def note(self, run: RunRows) -> None:
        self.progress = TaskProgress(self.claim.fence, run, run.row["summary"])

    def keep(self) -> None:
        """Store the progress now, so that not even a crash loses it."""
        if not self.host.batches.call(tasks.keep, self.progress):
            raise Interruption
        self.progress = TaskProgress(self.claim.fence)

    def emit(self, kind: str, run: str | None = None, **data: Any) -> None:
        self.meter.stay_alive()
        self.host.batches.post(events.emit, Event(kind=kind, root=self.job.root, job=self.job.id, run=run, data=data))


# It is given the attempt and its job's spec.
Handler = Callable[[Attempt, Any], Record | NextChildren | None]
