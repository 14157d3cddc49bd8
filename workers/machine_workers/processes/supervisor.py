"""The supervisor forks workers, kills one whose interpreter has been seized, and tells its caller when one ends.

It has one thread, opens no store and imports nobody's code. So it is always safe to fork, and nothing can hold it up.
"""

import atexit
import ctypes
import gc
import io
import os
import signal
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from machine_workers.processes.link import PULSE_SECONDS, GraderBoard, Link, Order, WorkerState

# A terminal sends these to all our processes at once. What they mean is for the caller to decide.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

_WORKER_PROGRAM = "machine_workers.worker_process"
_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_SECONDS_TO_HEAR, _SECONDS_TO_QUIT = 2, 15
_PR_SET_PDEATHSIG = 1  # from prctl.h


@dataclass(frozen=True)
class StartWorker:
    worker: str
    launch: Any
    patience: float  # It is killed once its interpreter has been held for so many seconds.
    patience_with_graders: float


@dataclass(frozen=True)
class WorkerNews:
    """A worker has changed its state or, if there is an exit code, has ended in that state."""

    worker: str
    state: WorkerState
    exit_code: int | None = None
    was_seized: bool = False
    graders: dict[int, str] = field(default_factory=dict)

    @property
    def how_it_ended(self) -> str:
        code = self.exit_code or 0
        return str(signal.strsignal(-code)) if code < 0 else f"exit code {code}"


@dataclass
class _Forked:
    start: StartWorker
    pid: int
    pipe: Connection
    graders: GraderBoard
    state: WorkerState = "starting"
    order: Order | None = None
    silence: float = 0
    was_seized: bool = False

    @property
    def is_seized(self) -> bool:
        if self.order == "quit":
            return self.silence > (_SECONDS_TO_QUIT if self.state == "quitting" else _SECONDS_TO_HEAR)
        if self.silence <= self.start.patience_with_graders:
            return False
        return self.silence > self.start.patience or bool(self.graders.read())


class _Supervisor:
    def __init__(self, caller: Connection, work: Callable[[Any, Link], None]) -> None:
        self._work = work
        self._caller = caller
        self._workers: dict[str, _Forked] = {}

    def serve(self) -> Callable[[], None]:
        """This returns only in a new worker, with its work."""
        parent = os.getppid()
        with suppress(EOFError, ConnectionError):
            while os.getppid() == parent:  # A process that the caller forked may hold its pipe open.
                began = time.monotonic()
                ready = wait([self._caller, *(worker.pipe for worker in self._workers.values())], PULSE_SECONDS)
                # A longer gap means that we were stopped too, as by Ctrl-Z.
                waited = min(time.monotonic() - began, 2 * PULSE_SECONDS)
                for worker in list(self._workers.values()):
                    self._watch(worker, waited, has_spoken=worker.pipe in ready)
                if self._caller in ready:
                    if (message := self._caller.recv()) is None:
                        break
                    if work := self._obey(message):
                        return work
        for worker in self._workers.values():
            os.kill(worker.pid, signal.SIGKILL)
            os.waitpid(worker.pid, 0)
        os._exit(0)

    def _obey(self, message: StartWorker | tuple[str, Order]) -> Callable[[], None] | None:
        if isinstance(message, StartWorker):
            return self._fork(message)
        if worker := self._workers.get(message[0]):
            worker.order = message[1]
            with suppress(ConnectionError):
                worker.pipe.send(worker.order)
        return None

    def _fork(self, start: StartWorker) -> Callable[[], None] | None:
        (ours, theirs), graders = Pipe(), GraderBoard()
        gc.freeze()  # A collection would write to every page that the workers share with us.
        if pid := os.fork():
            theirs.close()
            self._workers[start.worker] = _Forked(start, pid, ours, graders)
            return None
        if sys.platform == "linux":  # Even a seized worker then ends with us.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for pipe in (self._caller, ours, *(worker.pipe for worker in self._workers.values())):
            pipe.close()
        return partial(self._work, start.launch, Link(theirs, graders))

    def _watch(self, worker: _Forked, waited: float, *, has_spoken: bool) -> None:
        worker.silence += waited
        if has_spoken:
            self._hear(worker)
        if not worker.was_seized and worker.is_seized:
            worker.was_seized = True
            os.kill(worker.pid, signal.SIGKILL)
        pid, status = os.waitpid(worker.pid, os.WNOHANG)
        if pid:
            self._workers.pop(name := worker.start.worker).pipe.close()
            code = os.waitstatus_to_exitcode(status)
            self._caller.send(
                WorkerNews(name, worker.state, code, worker.was_seized, worker.graders.read() if code else {})
            )

    def _hear(self, worker: _Forked) -> None:
        try:
            state, worker.silence = worker.pipe.recv(), 0
        except (EOFError, ConnectionError):
            time.sleep(0.002)  # It is about to end.
            return
        if state != worker.state:
            worker.state = state
            self._caller.send(WorkerNews(worker.start.worker, state))


def leave_closed_terminal() -> None:
    """It can no longer be written to, so a print would raise."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        if stat.S_ISCHR(os.fstat(descriptor).st_mode):
            os.dup2(nowhere, descriptor)
    os.close(nowhere)


def _carry_on(number: int, _: object) -> None:
    if number == signal.SIGHUP:
        leave_closed_terminal()


def supervise(caller: Connection) -> NoReturn:
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _carry_on)  # Ignoring it would pass on to the programs that tools start.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    atexit._clear()  # Any that we inherited are the caller's to run.
    gc.disable()  # Importing makes next to no garbage.
    program = import_module(_WORKER_PROGRAM)
    program.prepare()
    _Supervisor(caller, program.work).serve()()
    end_worker()


def end_worker() -> NoReturn:
    """Run users' exit handlers and flush the files that they left open, but wait for none of their threads."""
    atexit._run_exitfuncs()
    for file in (*(one for one in gc.get_objects() if type(one) in _BUFFERED_FILES), sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            file.flush()
    os._exit(0)


if __name__ == "__main__":
    from machine_workers.processes import supervisor  # Its messages must be of that module's classes.

    supervisor.supervise(Connection(int(sys.argv[1])))
