"""Telling a tool that is broken from one that a model uses badly.

Until some call of a tool has worked, a run whose call raised waits, so that the model is neither paid to cope with a
broken tool nor graded on it.
"""

from machine_core.records.interruptions import Park
from machine_core.records.messages import ToolResult
from machine_core.records.run import Run
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.scheduling import job_faults
from machine_workers.store.scheduling.job_faults import ToolReport


def check(attempt: Attempt, result: ToolResult) -> None:
    """A `MachineError` shows nothing either way: it may only say that the arguments did not fit."""
    working = attempt.host.working_tools(attempt.job.id)
    if result.name in working or (result.is_error and not result.exception):
        return
    report = ToolReport(attempt.claim.fence, result.name, result.traceback)
    if attempt.host.batches.call(job_faults.check_tools, report) != "unproven":
        working.add(result.name)
    elif result.exception:
        raise Park


def take_back_failed_call(attempt: Attempt, run: Run) -> None:
    """If the job was paused so that this tool could be mended, the call is made again."""
    last = run.trajectory[-1] if run.trajectory else None
    if isinstance(last, ToolResult) and last.exception:
        with attempt.host.database.read() as tx:
            state, _ = job_faults.tool_state(tx, attempt.job.id, last.name)
        if state == "reported":
            run.trajectory.pop()
