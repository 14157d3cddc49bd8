"""A caller starts its supervisor, and talks to it, through this handle."""

import atexit
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe

from machine_workers.processes import supervisor
from machine_workers.processes.link import Order
from machine_workers.processes.supervisor import STOP_SIGNALS, StartWorker, WorkerNews

_forked_ahead: dict[int, Connection] = {}  # by process id


class SupervisorGone(Exception):
    """It was killed, and its workers ended with it."""


class SupervisorHandle:
    def __init__(self, pipe: Connection, wait_for_its_end: Callable[[], object]) -> None:
        self._pipe = pipe
        self._wait_for_its_end = wait_for_its_end
        self._sending = threading.Lock()

    def start(self, start: StartWorker) -> None:
        self._send(start)

    def order(self, worker: str, order: Order) -> None:
        self._send((worker, order))

    def _send(self, message: object) -> None:
        with self._sending, suppress(OSError):  # `news` says so if it has gone.
            self._pipe.send(message)

    def news(self, seconds: float) -> WorkerNews | None:
        try:
            return self._pipe.recv() if self._pipe.poll(seconds) else None
        except (EOFError, ConnectionError):
            raise SupervisorGone from None

    def close(self) -> None:
        """Any worker that is left is killed."""
        self._send(None)
        self._pipe.close()
        self._wait_for_its_end()


def fork_supervisor_ahead() -> None:
    """A fork spares the supervisor our imports. It is safe only before any thread, store or user's code."""
    ours, theirs = Pipe()
    with _signals_held():
        if not (pid := os.fork()):
            ours.close()
            sys.stdout = sys.stderr  # What a tool prints must not land in a result.
            supervisor.supervise(theirs)
    theirs.close()
    _forked_ahead[pid] = ours
    atexit.register(end_unused_supervisor)


def end_unused_supervisor() -> None:
    if _forked_ahead:
        pid, pipe = _forked_ahead.popitem()
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        pipe.close()


def start_supervisor() -> SupervisorHandle:
    if _forked_ahead:
        pid, pipe = _forked_ahead.popitem()
        return SupervisorHandle(pipe, lambda: os.waitpid(pid, 0))
    ours, theirs = Pipe()
    with theirs, _signals_held():
        command = [sys.executable, "-P", "-m", supervisor.__name__, str(theirs.fileno())]
        # A program may have found us through its own additions to the path.
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        return SupervisorHandle(ours, subprocess.Popen(command, env=variables, pass_fds=[theirs.fileno()]).wait)


@contextmanager
def _signals_held() -> Iterator[None]:
    """The new process inherits this, so Ctrl-C cannot reach it before it has its handlers."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
