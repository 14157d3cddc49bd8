"""No single trial can see these faults: an outage, a rejection of every call, a broken tool, and a second model."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select

from machine_core.records.faults import Outage
from machine_workers.store.database import tables
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.states import Fence, still_held
from machine_workers.store.database.tables import tool_checks
from machine_workers.store.scheduling import jobs

LONGEST_BETWEEN_PROBES = 120
REJECTIONS_TO_PAUSE = 5
TOOL_CALLS_TO_PAUSE = 10

ToolState = Literal["unproven", "works", "reported"]

_job = tables.jobs.c
_PARTICULARS = re.compile(r"\w*\d\w*")  # counts and request ids


def wait_out(tx: Transaction, task: AnyRow, outage: Outage) -> None:
    """Probes grow rarer as it lasts, since one that times out may be billed."""
    since = tx.run(select(_job.outage_since).where(_job.id == task.job)).scalar() or tx.now
    if (lasted := tx.now - since) > outage.patience:
        reason = f"{outage.model} has been failing for more than {outage.patience:g} s (MACHINE_OUTAGE_TIMEOUT)."
        jobs.halt(tx, task.root, "paused", f"{reason} Resume when it is back. {outage}", "outage")
        return
    next_probe = tx.now + max(outage.seconds, min(lasted / 2, LONGEST_BETWEEN_PROBES))
    state = {"outage_model": outage.model, "outage_since": since, "outage_cause": str(outage), "not_before": next_probe}
    tx.update(tables.jobs, [{"id": task.job, **state}])


def end_outages(tx: Transaction, ended: Sequence[str]) -> list[None]:
    tx.run(tables.jobs.update().where(one_of(_job.id, "ids")).values(jobs.NO_OUTAGE), ids=list(ended))
    return [None] * len(ended)


def count_rejections(tx: Transaction, job: AnyRow, endings: Sequence[str | None]) -> None:
    """Each ending is the provider's rejection, or None for a trial that ended otherwise."""
    rejection, count = job.rejection, job.rejections
    for ending in endings:
        if ending is None:
            count = min(count, 0)
        else:
            is_same = _PARTICULARS.sub("", ending) == _PARTICULARS.sub("", rejection or "")
            rejection, count = ending, count + 1 if is_same or count < 0 else 1
    if (rejection, count) != (job.rejection, job.rejections):
        tx.update(tables.jobs, [{"id": job.id, "rejection": rejection, "rejections": count}])


def is_rejected(job: AnyRow) -> bool:
    """It starts no more trials. Rejections come back faster than replies, so those under way may yet clear it."""
    return bool(job.rejections >= REJECTIONS_TO_PAUSE and job.finished + job.errors < job.planned)


def pause_for_rejections(tx: Transaction, job: AnyRow) -> None:
    reason = f"The last {job.rejections} trials were all rejected alike. {job.rejection}"
    jobs.halt(tx, job.root, "paused", reason, "rejected")
    # A resume retries these first. Were they counted again, a few bad cases in a row would block it for ever.
    tx.update(tables.jobs, [{"id": job.id, "rejections": -job.errors}])


@dataclass(frozen=True)
class ToolReport:
    """This reports one call of a tool that this worker has not yet seen work."""

    fence: Fence
    tool: str
    traceback: str | None


def check_tools(tx: Transaction, reports: Sequence[ToolReport]) -> list[ToolState]:
    """A call that raised is answered `unproven` if its run must wait."""
    held = still_held(tx, (report.fence for report in reports))
    return [_check_tool(tx, task, one) if (task := held.get(one.fence)) else "unproven" for one in reports]


def _check_tool(tx: Transaction, task: AnyRow, report: ToolReport) -> ToolState:
    state, raised = tool_state(tx, task.job, report.tool)
    if state != "unproven":
        is_held_up = state == "reported" and jobs.get(tx, task.job).status != "running"
        return "unproven" if is_held_up else state
    if report.traceback is None:
        state = "works"
        jobs.release(tx, task.job, "parked")
    elif (raised := raised + 1) >= TOOL_CALLS_TO_PAUSE:
        state = "reported"
        reason = (
            f"The first {raised} calls of the tool {report.tool} all raised. If it lacks something on the workers, "
            "supply that and resume, which makes those calls again. If its code is wrong, fix it and start a new job."
        )
        why = {"reason": f"{reason}\n{report.traceback}", "reason_code": "broken_tool"}
        jobs.halt(tx, task.root, "paused", why["reason"], "broken_tool")
        # It is said only once, so it outranks whatever paused the job a moment ago.
        tx.run(tables.jobs.update().where(_job.root == task.root, _job.status == "paused").values(why))
    tx.upsert(tool_checks, [{"job": task.job, "tool": report.tool, "raised": raised, "state": state}], "job", "tool")
    return "works" if state == "works" else "unproven"


def tool_state(tx: Transaction, job: str, tool: str) -> tuple[ToolState, int]:
    row = tx.first(select(tool_checks).where(tool_checks.c.job == job, tool_checks.c.tool == tool))
    return (row.state, row.raised) if row else ("unproven", 0)


@dataclass(frozen=True)
class UnmappedName:
    """An outside agent has asked for a model by this name, which nothing maps."""

    job: str
    machine: str
    name: str


def first_unmapped(tx: Transaction, asked: Sequence[UnmappedName]) -> list[str]:
    """A router may ask for only one model in each run, so the job remembers the first name that any run asked for."""

    def first(one: UnmappedName) -> str:
        names = json.loads(tx.run(select(_job.unmapped_names).where(_job.id == one.job)).scalar() or "{}")
        if one.machine not in names:
            names[one.machine] = one.name
            tx.update(tables.jobs, [{"id": one.job, "unmapped_names": json.dumps(names)}])
        return str(names[one.machine])

    return [*map(first, asked)]
