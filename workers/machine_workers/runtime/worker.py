"""A worker takes tasks: it claims each, runs its handler, and holds one lease over all of them."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from machine_core.jobs.replay import NextChildren
from machine_core.jobs.rounds import NextRound
from machine_core.jobs.spec import JobFailed
from machine_core.models.registry import without_keys
from machine_core.records.base import new_id
from machine_core.records.errors import MachineError, Unavailable, describe
from machine_core.records.faults import Interruption, PauseJob, ProviderFault, SetupFault
from machine_core.traces import telemetry
from machine_workers.runtime.attempt import Attempt, Handler, TaskFailed, TimedGrader
from machine_workers.runtime.courier import Courier
from machine_workers.runtime.host import Host
from machine_workers.runtime.isolation import explain_hang, run_alone
from machine_workers.store.database.connection import Database
from machine_workers.store.database.states import Fence
from machine_workers.store.scheduling import recovery, tasks, workers
from machine_workers.store.scheduling.recovery import STRIKES_TO_ISOLATE
from machine_workers.store.scheduling.tasks import Claim, ClaimRequest, Outcome, TaskProgress
from machine_workers.store.scheduling.workers import WorkerInfo

WATCH_SECONDS = 0.4

log = logging.getLogger(__name__)


class Worker:
    """One that `is_alone` does a single suspect task, under the lease of the worker that claimed it."""

    def __init__(
        self, host: Host, info: WorkerInfo, handlers: Mapping[str, Handler], *, is_alone: bool = False
    ) -> None:
        self.host = host
        self.info = info
        self.is_alone = is_alone
        self.has_stuck_threads = False
        self._handlers = handlers
        self._attempts: dict[Fence, Attempt] = {}
        self._database = Database(host.database.url)  # the heartbeat never waits for a connection
        self._renew_at = 0.0
        self._waiting: dict[str, int] = {}
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._courier = Courier(host, info)

    def start(self) -> None:
        with suppress(Unavailable):  # A replacement may start while the store is away. The heartbeat tries again.
            self._renew()
        self._heart.start()
        if not self.is_alone:
            self._courier.start()

    def drain(self) -> None:
        """Take nothing new. Calls in flight end, and their trials go back in line for another worker to go on with."""
        self.info = self.info.model_copy(update={"draining": True})
        self._renew_at = 0
        self._courier.drain()
        for attempt in self._attempts.copy().values():
            attempt.meter.halted.set()

    @property
    def has_started(self) -> bool:
        return self._heart.ident is not None

    @property
    def is_idle(self) -> bool:
        return not (self._attempts or self._courier.is_busy)

    def stop(self) -> None:
        self._courier.stop()
        self._stopped.set()
        if self._heart.is_alive():
            self._heart.join()
        if not self.is_alone:
            with suppress(Unavailable), self._database.write() as tx:
                workers.leave(tx, self.info.id)
        self._database.close()

    def take(self, task: int) -> None:
        if claim := self.host.writer.call(tasks.claim, ClaimRequest(task, self.info.id, new_id())):
            self.begin(claim)()

    def begin(self, claim: Claim) -> Callable[[], None]:
        """Count the task as ours from now on, and give the function that does it."""
        try:
            attempt = self._attempts[claim.fence] = Attempt(self.host, claim)
        except Exception as error:
            return partial(self.host.writer.call, tasks.finish, _failure(TaskProgress(claim.fence), error))
        if self.info.draining:
            attempt.meter.halted.set()
        return partial(self._work, attempt)

    def _work(self, attempt: Attempt) -> None:
        claim = attempt.claim
        try:
            is_suspect = claim.strikes >= STRIKES_TO_ISOLATE and not self.is_alone
            outcome = run_alone(attempt, self.info) if is_suspect else _handle(attempt, self._handlers)
            self.host.writer.call(tasks.finish, replace(outcome, line=attempt.batch_line))
        except Unavailable:
            raise
        except Exception as error:  # its result could not be stored, and the task must still end
            self.host.writer.call(tasks.finish, _failure(TaskProgress(claim.fence), error))
        finally:
            self._attempts.pop(claim.fence, None)

    def _beat(self) -> None:
        """If this thread died, the lease would lapse under tasks that still run. So no error ends it."""
        logged = set()
        while not self._stopped.wait(min(WATCH_SECONDS, self.host.settings.lease_seconds / 4)):
            for duty in (self._renew, self._watch):
                try:
                    duty()
                except Unavailable as error:
                    log.warning("No heartbeat: %s", error)
                    for attempt in self._attempts.copy().values():
                        attempt.meter.stay_alive()  # They are waiting for the store too.
                    break
                except BaseException as error:
                    if (duty, type(error)) not in logged:
                        logged.add((duty, type(error)))
                        log.exception("The heartbeat met an error, and goes on.")

    def _renew(self) -> None:
        if (waiting := self.host.rate_lines.waiting) != self._waiting:
            self._waiting, self._renew_at = waiting, 0
        if not self.is_alone and time.monotonic() >= self._renew_at:
            with self._database.write(locked=False) as tx:
                workers.renew(tx, self.info.model_copy(update={"waiting": waiting}), self.host.settings.lease_seconds)
            self._renew_at = time.monotonic() + self.host.settings.renewal_seconds

    def _watch(self) -> None:
        attempts = self._attempts.copy()  # before the read, which then knows of them all
        if not attempts:
            return
        with self._database.read() as tx:
            may_go_on = workers.may_go_on(tx, self.info.id)
        for fence in attempts.keys() - may_go_on:
            attempts[fence].meter.halted.set()
        settings = self.host.settings
        for attempt in attempts.values():
            grader = attempt.grader
            limit = settings.grader_timeout if grader else settings.task_timeout
            if not attempt.queued_calls and time.monotonic() - attempt.meter.last_active > limit:
                self._give_up_on(attempt, grader)

    def _give_up_on(self, attempt: Attempt, grader: TimedGrader | None) -> None:
        """A thread cannot be killed. Its task is ended without it, and whatever it does later is fenced off."""
        attempt.meter.halted.set()
        self.has_stuck_threads = True
        fence = attempt.claim.fence
        progress = grader.progress() if grader else TaskProgress(fence)
        with self._database.write() as tx:
            if grader and not self.is_alone:  # It may only have been slowed by the tasks that share this interpreter.
                recovery.isolate(tx, [fence.task])
                tasks.finish(tx, [Outcome(progress, interruption=Interruption())])
            else:
                reason = explain_hang(self.host.settings, grader.criterion if grader else None)
                tasks.finish(tx, [Outcome(progress, error=reason)])
        self._attempts.pop(fence, None)


def _handle(attempt: Attempt, handlers: Mapping[str, Handler]) -> Outcome:
    try:
        attempt.meter.wait(0)
        with attempt.host.keys.in_use(), telemetry.of_task(attempt.claim.name, attempt.job.id):
            result = handlers[attempt.claim.name](attempt, attempt.job.spec)
        attempt.require_stored()
    except Interruption as interruption:
        return Outcome(attempt.progress, interruption=interruption)
    except BaseException as error:  # users' code may raise anything
        return _failure(attempt.progress, error)
    if isinstance(result, NextChildren):
        return Outcome(attempt.progress, children=result)
    if isinstance(result, NextRound):
        return Outcome(attempt.progress, next_round=result)
    return Outcome(replace(attempt.progress, result=result.model_dump_json()) if result else attempt.progress)


def _failure(progress: TaskProgress, error: BaseException) -> Outcome:
    if isinstance(error, Unavailable):
        return Outcome(progress, interruption=Interruption())
    if isinstance(error, SetupFault):
        return Outcome(progress, interruption=PauseJob(str(error), error.code))
    if isinstance(error, TaskFailed):
        return Outcome(progress, error=str(error), is_rejection=error.is_rejection)
    if isinstance(error, JobFailed | ProviderFault | MachineError):
        return Outcome(progress, error=str(error))
    log.error("Task %s failed.", progress.fence.task, exc_info=error)
    return Outcome(progress, error=without_keys(describe(error)))
