"""jobs, status, watch, pause, cancel and resume."""

from itertools import islice
from typing import Annotated

from typer import Argument, Option

from machine_api import formats
from machine_api.cli import colours, following
from machine_api.cli.shell import Detach, Exit, Limit, ModelFlags, Shell, Verbose
from machine_api.cli.views.jobs import jobs_table, queues_table
from machine_api.cli.views.outcome import present
from machine_api.service.records import Job, JobStatus, every
from machine_core.records.limits import MAX_PAGE

JobId = Annotated[str, Argument(help="A job's id, or the start of it.")]


def jobs(
    shell: Shell,
    member: Annotated[str | None, Option(help="Only this member's.")] = None,
    status: JobStatus | None = None,
    limit: Limit = 50,
) -> None:
    size = min(limit, MAX_PAGE)
    pages = every(lambda cursor: shell.service.jobs.find(member=member, status=status, cursor=cursor, limit=size))
    found = list(islice(pages, limit))
    shell.terminal.document(found)
    if found:
        jobs_table(shell.terminal, found)
    else:
        shell.terminal.line("No jobs. Start one with: machine suite NAME")


def status(shell: Shell, job: Annotated[str | None, Argument(help="Only this job.")] = None) -> None:
    if job:
        _one(shell, shell.service.jobs.get(job))
        return
    fleet = shell.service.team.fleet()
    unfinished = [*shell.service.jobs.find(status="running").items, *shell.service.jobs.find(status="paused").items]
    queues_table(shell.terminal, fleet)
    shell.terminal.line()
    if unfinished:
        jobs_table(shell.terminal, unfinished)
    else:
        shell.terminal.line("No job is running or paused.")
    for held_back in (job for job in unfinished if job.waiting):
        shell.terminal.line(f"{held_back.job}: {held_back.waiting}")
    shell.terminal.document({**dict(fleet), "jobs": unfinished})


def _one(shell: Shell, job: Job) -> None:
    shell.terminal.facts(
        [
            ("job", f"{job.job}: {job.kind} {job.machine} {job.version}"),
            ("label", job.label),
            ("status", colours.status(job.status)),
            ("reason", job.reason),
            ("warning", job.warning),
            ("progress", formats.progress_line(job)),
            ("in flight", f"{job.in_flight:,}" if job.in_flight else None),
            ("started", f"{formats.moment(job.created_at)} by {job.member}"),
        ]
    )
    if children := list(every(lambda cursor: shell.service.jobs.find(parent=job.job, cursor=cursor))):
        shell.terminal.line()
        jobs_table(shell.terminal, reversed(children))
    shell.terminal.document({**job.model_dump(), "children": children})


def watch(shell: Shell, job: JobId, verbose: Verbose = False) -> Exit:
    """Ctrl-C stops watching, and leaves the job running."""
    return present(shell, following.watch(shell, shell.service.jobs.get(job)), verbose=verbose)


def pause(shell: Shell, job: JobId) -> None:
    """Calls in flight end, and their replies are kept."""
    _halted(shell, shell.service.jobs.pause(job), "paused")


def cancel(shell: Shell, job: JobId) -> None:
    """Replies already paid for are kept, and `machine resume` can still go on with it."""
    _halted(shell, shell.service.jobs.cancel(job), "cancelled")


def _halted(shell: Shell, job: Job, wanted: JobStatus) -> None:
    shell.terminal.line(f"Job {job.job} is {'' if job.status == wanted else 'already '}{job.status}.")
    shell.terminal.document(job)


def resume(
    shell: Shell,
    flags: ModelFlags,
    job: JobId,
    regrade: Annotated[
        bool, Option("--regrade", help="Grade all its runs again, by the working tree's rubric.")
    ] = False,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """No finished run is made again. --budget is the new total, counting what the job has already spent."""
    return present(
        shell, following.resume_job(shell, job, flags.options, regrade=regrade, detach=detach), verbose=verbose
    )
