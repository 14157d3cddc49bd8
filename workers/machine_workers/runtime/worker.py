"""A worker takes tasks: it claims each, runs its handler, and holds one lease over all of them."""

import faulthandler
import json
import logging
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from machine_core.jobs.replay import NextChildren
from machine_core.jobs.spec import JobFailed
from machine_core.models.registry import without_keys
from machine_core.records.base import new_id
from machine_core.records.errors import MachineError, Unavailable, describe
from machine_core.records.faults import Interruption, PauseJob, ProviderFault, SetupFault
from machine_core.traces import telemetry
from machine_workers.runtime.attempt import Attempt, Handler, TaskFailed
from machine_workers.runtime.host import Host
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.database.states import Fence
from machine_workers.store.scheduling import tasks, workers
from machine_workers.store.scheduling.recovery import STRIKES_TO_ISOLATE
from machine_workers.store.scheduling.tasks import Claim, ClaimRequest, Outcome, TaskProgress
from machine_workers.store.scheduling.workers import WorkerInfo

_STDERR = 2
_LONGEST_OUTAGE_STALL = 30  # a heartbeat can wait this long for a store that is away

_at_a_time = threading.Semaphore(4)

WATCH_SECONDS = 0.4

log = logging.getLogger(__name__)


def watchdog(settings: Settings) -> Callable[[], None]:
    """Give a function that must be called regularly, or the process is ended.

    A runaway regular expression can seize the interpreter, so the timer is a C thread, which runs when no Python can.
    """
    seconds = max(settings.task_timeout, settings.lease_seconds) + _LONGEST_OUTAGE_STALL
    return lambda: faulthandler.dump_traceback_later(seconds, exit=True, file=_STDERR)


def run_apart(attempt: Attempt, worker: WorkerInfo) -> Outcome:
    """Run a suspect task in a process of its own. If that dies, the task did it, and no neighbour is harmed.

    The child finishes the task itself, under our lease. The outcome given here counts only if it did not.
    """
    try:
        while not _at_a_time.acquire(timeout=0.5):
            attempt.meter.wait(0)
    except Interruption as interruption:
        return Outcome(attempt.progress, interruption=interruption)
    try:
        exit_code = _run_child(attempt, worker)
    finally:
        _at_a_time.release()
    if attempt.meter.halted.is_set():
        return Outcome(attempt.progress, interruption=Interruption())
    how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
    reason = f"Quarantined: this task crashed its worker twice, and then a process of its own ({how})."
    return Outcome(attempt.progress, error=reason)


def _run_child(attempt: Attempt, worker: WorkerInfo) -> int:
    settings = attempt.host.settings.model_copy(update={"database_url": attempt.host.database.url})
    keys = dict(attempt.host.keys.values)
    # These go on stdin, since they hold keys and passwords.
    arguments: str | None = json.dumps([settings.model_dump(), keys, worker.model_dump(), attempt.claim.fence])
    command = [sys.executable, "-P", "-m", "machine_workers.task_process"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, text=True, start_new_session=True) as child:
        while child.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                child.communicate(arguments, timeout=0.5)
            arguments = None
            attempt.meter.stay_alive()  # the child watches for its own hang
            if attempt.meter.halted.is_set():
                child.terminate()
        return child.returncode


class Worker:
    """`on_beat` is called whenever the heartbeat gets to run, which it cannot while a thread hogs the interpreter."""

    def __init__(
        self,
        host: Host,
        info: WorkerInfo,
        handlers: Mapping[str, Handler],
        *,
        holds_lease: bool = True,
        on_beat: Callable[[], None] = lambda: None,
    ) -> None:
        self.host = host
        self.info = info
        self.has_stuck_threads = False
        self._handlers = handlers
        self._holds_lease = holds_lease
        self._on_beat = on_beat
        self._attempts: dict[Fence, Attempt] = {}
        self._database = Database(host.database.url)  # the heartbeat never waits for a connection
        self._renew_at = 0.0
        self._held_up: object = None
        self._stopped = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    def start(self) -> None:
        self._renew()
        self._heart.start()

    def drain(self) -> None:
        """Take nothing new. Calls in flight end, and their trials go back in line for another worker to go on with."""
        self.info = self.info.model_copy(update={"draining": True})
        self._renew_at = 0
        for attempt in self._attempts.copy().values():
            attempt.meter.halted.set()

    @property
    def is_idle(self) -> bool:
        return not self._attempts

    def stop(self) -> None:
        self._stopped.set()
        if self._heart.is_alive():
            self._heart.join()
        if self._holds_lease:
            with suppress(Unavailable), self._database.write() as tx:
                workers.leave(tx, self.info.id)
        self._database.close()

    def take(self, task: int) -> None:
        if claim := self.host.batches.call(tasks.claim, ClaimRequest(task, self.info.id, new_id())):
            self.work(claim, in_subprocess=claim.strikes >= STRIKES_TO_ISOLATE)

    def work(self, claim: Claim, *, in_subprocess: bool = False) -> None:
        try:
            attempt = self._attempts[claim.fence] = Attempt(self.host, claim)
        except Exception as error:
            self.host.batches.call(tasks.finish, _failure(TaskProgress(claim.fence), error))
            return
        try:
            if self.info.draining:
                attempt.meter.halted.set()
            outcome = run_apart(attempt, self.info) if in_subprocess else _handle(attempt, self._handlers)
            self.host.batches.call(tasks.finish, outcome)
        except Unavailable:
            raise
        except Exception as error:  # its result could not be stored, and the task must still end
            self.host.batches.call(tasks.finish, _failure(TaskProgress(claim.fence), error))
        finally:
            self._attempts.pop(claim.fence, None)

    def _beat(self) -> None:
        """If this thread died, the lease would lapse under tasks that still run. So no error ends it."""
        logged = set()
        while not self._stopped.wait(min(WATCH_SECONDS, self.host.settings.lease_seconds / 4)):
            for duty in (self._on_beat, self._renew, self._watch):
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
        held_up = {"waiting": self.host.throttle.waiting, "refused": self.host.throttle.refused}
        if held_up != self._held_up:
            self._held_up, self._renew_at = held_up, 0
        if self._holds_lease and time.monotonic() >= self._renew_at:
            lease = self.host.settings.lease_seconds
            with self._database.write(locked=False) as tx:
                workers.renew(tx, self.info.model_copy(update=held_up), lease)
            self._renew_at = time.monotonic() + min(lease / 5, 2)

    def _watch(self) -> None:
        attempts = self._attempts.copy()  # before the read, which then knows of them all
        if not attempts:
            return
        with self._database.read() as tx:
            may_go_on = workers.may_go_on(tx, self.info.id)
        for fence in attempts.keys() - may_go_on:
            attempts[fence].meter.halted.set()
        for attempt in attempts.values():
            if time.monotonic() - attempt.meter.last_active > self.host.settings.task_timeout:
                self._give_up_on(attempt)

    def _give_up_on(self, attempt: Attempt) -> None:
        """A thread cannot be killed. Its task is ended without it, and whatever it does later is fenced off."""
        attempt.meter.halted.set()
        reason = f"Quarantined: this task hung for {self.host.settings.task_timeout:g} s (MACHINE_TASK_TIMEOUT)."
        with self._database.write() as tx:
            tasks.finish(tx, [Outcome(TaskProgress(attempt.claim.fence), error=reason)])
        self._attempts.pop(attempt.claim.fence, None)
        self.has_stuck_threads = True


def _handle(attempt: Attempt, handlers: Mapping[str, Handler]) -> Outcome:
    try:
        attempt.meter.wait(0)
        with attempt.host.keys.in_use(), telemetry.of_task(attempt.claim.name, attempt.job.id):
            result = handlers[attempt.claim.name](attempt, attempt.job.spec)
    except Interruption as interruption:
        return Outcome(attempt.progress, interruption=interruption)
    except BaseException as error:  # users' code may raise anything
        return _failure(attempt.progress, error)
    if isinstance(result, NextChildren):
        return Outcome(attempt.progress, children=result)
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
