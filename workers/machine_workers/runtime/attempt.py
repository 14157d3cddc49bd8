"""An attempt is one try at one task, as its handler sees it."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.definition.rubric import GraderSummary
from machine_core.jobs.replay import NextChildren
from machine_core.jobs.rounds import NextRound
from machine_core.jobs.spec import JobInfo
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.batched import BatchedModel, BatchLine
from machine_core.models.metered import MeteredModel
from machine_core.models.route import Route
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.environment import Environment
from machine_core.records.errors import DefinitionError
from machine_core.records.faults import Interruption, PauseJob
from machine_core.records.messages import ModelRequest
from machine_core.records.run import Run, Stopwatch
from machine_core.sandbox.backend import WAITING, CommandSlot, sandbox_backend
from machine_core.sandbox.protocol import EnvironmentSandbox, InspectableSandbox
from machine_workers.runtime.host import Host
from machine_workers.runtime.meter import LedgerMeter, Payer
from machine_workers.store.database.connection import Database
from machine_workers.store.runs import blobs, runs
from machine_workers.store.runs.runs import RunRows
from machine_workers.store.scheduling import batch_calls, tasks
from machine_workers.store.scheduling.tasks import Claim, TaskProgress
from machine_workers.store.team import events
from machine_workers.store.team.events import Event

_SECONDS_BETWEEN_LINES = 3

log = logging.getLogger("machine.environment")


@dataclass
class AttemptEnvironments:
    job: str
    database: Database
    meter: LedgerMeter
    command_slot: CommandSlot
    announce: Callable[[str], None]
    _said: str = ""
    _quiet_until: float = 0

    def open(
        self, environment: Environment, files: Mapping[str, str], agent: Sequence[str] = ()
    ) -> AbstractContextManager[EnvironmentSandbox]:
        self._quiet_until = time.monotonic() + 1  # a commit is checked out too soon to be news
        return sandbox_backend().open_environment(environment, files, self.command_slot, self._progress, agent)

    def engine_for(self, environment: Environment) -> str | None:
        return sandbox_backend().engine_for(environment)

    def wait(self, seconds: float) -> None:
        self.meter.wait(seconds)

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


@dataclass(frozen=True)
class TimedGrader:
    criterion: str
    progress: Callable[[], TaskProgress]  # It gives what to store if the grader never returns.


class Attempt:
    def __init__(self, host: Host, claim: Claim) -> None:
        self.host = host
        self.claim = claim
        self.job: JobInfo = host.job(claim.job, claim.revision)
        payer = Payer(self.job.member, self.job.machine, self.job.lineage)
        self.meter = LedgerMeter(host, payer, claim.fence, spent=claim.spent)
        self.meter.probed = claim.outage_model
        self._loaded: dict[str, Loaded] = {}
        self.progress = TaskProgress(claim.fence)  # stored when the attempt ends, however it ends
        self.grader: TimedGrader | None = None
        self.batch_line: BatchLine | None = None
        self.queued_calls: list[None] = []  # There is one for each call that waits at the flex tier, which is no hang.
        self._lost_writes: list[Exception] = []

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
        if loaded := self._loaded.get(snapshot):
            return loaded
        spec, revision = self.job.spec, self.claim.revision
        may_share = isinstance(spec, SuiteSpec) and spec.may_share_modules and not revision
        try:
            self._loaded[snapshot] = self.host.machines.get(None if may_share else (self.job.id, revision), snapshot)
        except DefinitionError as error:
            raise PauseJob(f"A worker cannot load the machine. {error}") from None
        return self._loaded[snapshot]

    def machine(self, snapshot: str) -> Machine:
        return self.loaded(snapshot).machine

    @property
    def speaker_routes(self) -> list[Route]:
        return self.host.speaker_routes(self.job.id, self.claim.revision)

    def judge_route(self, manifest: Manifest, grader: GraderSummary) -> Route:
        """All the trials of a job ask for the same few."""
        known, key = self.host.judge_routes(self.job.id, self.claim.revision), (manifest.model, grader)
        return known.get(key) or known.setdefault(key, manifest.judge_route(self.job.routing, grader))

    def model(
        self,
        route: Route,
        clock: Stopwatch,
        on_request: Callable[[ModelRequest], None],
        asker: str = "",
        recorded: Collection[str | None] = (),
    ) -> MeteredModel:
        """`asker` and `recorded` tell a model at the batch tier which stored replies are its own to read."""
        model = self.host.model(route, self.meter, clock, on_request)
        if route.tier != "batch":
            return replace(model, queued=self._queued) if route.tier else model
        if self.batch_line is None:
            with self.host.database.read() as tx:
                self.batch_line = batch_calls.line_of(tx, self.claim.fence.task)
        return BatchedModel(**vars(model), line=self.batch_line, asker=asker, recorded=recorded)

    @contextmanager
    def _queued(self) -> Iterator[None]:
        self.queued_calls.append(None)
        try:
            yield
        finally:
            self.meter.stay_alive()
            self.queued_calls.pop()

    @property
    def conditions(self) -> dict[str, str]:
        """Give those of a suite's runs on this worker."""
        assert isinstance(self.job.spec, SuiteSpec)
        self.loaded(self.job.spec.machine.snapshot)
        return self.host.conditions(self.job.id, self.claim.revision)

    def sandbox(self, files: Mapping[str, str]) -> AbstractContextManager[InspectableSandbox]:
        return sandbox_backend().open(files, self._command_slot)

    @property  # kept, it would make a cycle, and the attempt's case and run would outlive it until a collection
    def environments(self) -> AttemptEnvironments:
        def announce(line: str) -> None:
            self.emit("environment.building", line=line)

        return AttemptEnvironments(self.job.root, self.host.database, self.meter, self._command_slot, announce)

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
        self.progress = TaskProgress.of_run(self.claim.fence, run)

    @contextmanager
    def timing(self, criterion: str, graded_so_far: Callable[[], RunRows]) -> Iterator[None]:
        """Hold a grader to its time limit. The heartbeat sees to that or, if it cannot run, the supervisor."""
        fence = self.claim.fence
        self.meter.stay_alive()
        self.grader = TimedGrader(criterion, lambda: TaskProgress.of_run(fence, graded_so_far()))
        try:
            with self.host.graders.entry(fence.task, criterion):
                yield
        finally:
            self.grader = None

    def keep(self) -> None:
        """Store the progress now, so that not even a crash loses it."""
        if not self.host.writer.call(tasks.keep, self.progress):
            raise Interruption
        self.progress = TaskProgress(self.claim.fence)

    def keep_with_next_call(self) -> None:
        """Store the progress no later than the next reservation, and without a wait of its own."""
        self.host.writer.post(tasks.keep, self.progress, self._lost_writes.append)
        self.progress = TaskProgress(self.claim.fence)

    def require_stored(self) -> None:
        if self._lost_writes:
            raise self._lost_writes[0]

    def emit(self, kind: str, run: str | None = None, **data: Any) -> None:
        self.meter.stay_alive()
        self.host.writer.post(events.emit, Event(kind=kind, root=self.job.root, job=self.job.id, run=run, data=data))


# It is given the attempt and its job's spec.
Handler = Callable[[Attempt, Any], Record | NextChildren | NextRound | None]
