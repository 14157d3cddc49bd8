"""A suspect task runs in a process of its own. If that dies or hangs, the task did it, and no neighbour is harmed."""

import threading
from contextlib import closing, suppress

from machine_core.records.faults import Interruption
from machine_workers.processes.handle import SupervisorGone, start_supervisor
from machine_workers.processes.supervisor import WorkerNews
from machine_workers.runtime.attempt import Attempt
from machine_workers.runtime.launch import WorkerLaunch
from machine_workers.runtime.pool import usable_cores
from machine_workers.settings import Settings
from machine_workers.store.scheduling.tasks import Outcome
from machine_workers.store.scheduling.workers import WorkerInfo

_at_a_time = threading.Semaphore(max(4, usable_cores()))


def explain_hang(settings: Settings, criterion: str | None) -> str:
    if criterion is None:
        return f"Quarantined: this task hung for {settings.task_timeout:g} s (MACHINE_TASK_TIMEOUT)."
    limit = f"{criterion}: The grader ran for more than {settings.grader_timeout:g} s."
    return f"{limit} Mend it and resume with --regrade, or raise MACHINE_GRADER_TIMEOUT."


def run_alone(attempt: Attempt, worker: WorkerInfo) -> Outcome:
    """That process finishes the task itself, under our lease. The outcome given here counts only if it did not."""
    try:
        while not _at_a_time.acquire(timeout=0.5):
            attempt.meter.wait(0)
    except Interruption as interruption:
        return Outcome(attempt.progress, interruption=interruption)
    try:
        end = _its_end(attempt, worker)
    finally:
        _at_a_time.release()
    if end is None or attempt.meter.halted.is_set():
        return Outcome(attempt.progress, interruption=Interruption())
    criterion = end.graders.get(attempt.claim.fence.task)
    if end.was_seized:
        return Outcome(attempt.progress, error=explain_hang(attempt.host.settings, criterion))
    culprit = f"the grader of {criterion}" if criterion else "this task"
    reason = f"Quarantined: {culprit} crashed its worker, and then a process of its own ({end.how_it_ended})."
    return Outcome(attempt.progress, error=reason)


def _its_end(attempt: Attempt, worker: WorkerInfo) -> WorkerNews | None:
    host = attempt.host
    with closing(start_supervisor()) as supervisor, suppress(SupervisorGone):
        supervisor.start(
            WorkerLaunch(host.database.url, host.settings, host.keys, worker, alone=attempt.claim.fence).start()
        )
        while not (news := supervisor.news(0.5)) or news.exit_code is None:
            attempt.meter.stay_alive()  # That process is watched for a hang.
            if attempt.meter.halted.is_set():
                supervisor.order(worker.id, "finish")
        return news
    return None
