"""An attempt is one try at one task, as its handler sees it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import Any

from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.jobs.replay import NextChildren
from machine_core.jobs.spec import JobInfo
from machine_core.models.metered import MeteredModel
from machine_core.models.routing import Route
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.errors import DefinitionError
from machine_core.records.interruptions import Interruption, PauseJob
from machine_core.records.messages import ModelRequest
from machine_core.records.run import Run
from machine_core.records.stopwatch import Stopwatch
from machine_core.sandbox.backend import sandbox_backend
from machine_core.sandbox.protocol import InspectableSandbox
from machine_workers.runtime.environments import AttemptEnvironments
from machine_workers.runtime.host import Host
from machine_workers.runtime.meter import LedgerMeter, Payer
from machine_workers.store.runs import runs
from machine_workers.store.runs.runs import RunRows
from machine_workers.store.scheduling import tasks
from machine_workers.store.scheduling.tasks import Claim, TaskProgress
from machine_workers.store.team import events
from machine_workers.store.team.events import Event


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
