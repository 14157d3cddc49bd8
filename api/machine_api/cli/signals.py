"""Ways of being told to stop, which all count as Ctrl-C."""

import os
import signal
import stat
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def treat_as_ctrl_c() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, _on_hangup)


def _on_hangup(*_: object) -> None:
    """A closing terminal says so more than once, and can no longer be written to."""
    signal.signal(signal.SIGHUP, lambda *_: None)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        if stat.S_ISCHR(os.fstat(descriptor).st_mode):
            os.dup2(nowhere, descriptor)
    os.close(nowhere)
    signal.raise_signal(signal.SIGTERM)  # for which a server or a worker has its own handler


@contextmanager
def ends_if_unresponsive(job: str) -> Iterator[None]:
    """A thread that seizes the interpreter, as a runaway regular expression does, keeps us from handling Ctrl-C.

    The signal still reaches Python's wake-up pipe, where a small process listens.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("ctrl_c_guard.py")), str(os.getpid()), job]
    # It gets none of our keys, only what Python may need to start.
    variables = {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
    with subprocess.Popen(
        command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as guard:
        assert guard.stdin
        os.set_blocking(guard.stdin.fileno(), False)
        before = signal.set_wakeup_fd(guard.stdin.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            guard.kill()
