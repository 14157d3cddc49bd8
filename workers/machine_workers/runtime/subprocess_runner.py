"""A suspect task runs in a process of its own. If that process dies, the task did it, and no neighbour is harmed."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from machine_core.records.interruptions import Interruption
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.scheduling.tasks import Outcome
from machine_workers.store.scheduling.workers import WorkerInfo

_at_a_time = threading.Semaphore(4)


def run(attempt: Attempt, worker: WorkerInfo) -> Outcome:
    """The child finishes the task itself, under our lease. The outcome given here counts only if it did not."""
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
