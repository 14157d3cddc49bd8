"""These commands list, follow and halt jobs, and show or write out what jobs have left."""

from itertools import islice
from typing import Annotated

from typer import Argument

from machine_api import formats, labels
from machine_api.cli import colours
from machine_api.cli.shell import Exit, Limit, Shell, Verbose
from machine_api.cli.starting import start_job
from machine_api.cli.views import experiments
from machine_api.cli.views.jobs import jobs_table, queues_table
from machine_api.cli.views.outcome import present, show_ending
from machine_api.operations.jobs import FindJobs
from machine_api.operations.results import DiffSuites, Results
from machine_api.service.records import Job, JobStatus, every
from machine_core.records.text import plural

JobArgument = Annotated[str, Argument(help="Give a job's id, or its first characters.")]


def jobs(shell: Shell, request: FindJobs, limit: Limit = 50) -> None:
    found = list(islice(shell.client.perform(request), limit))
    shell.terminal.document(found)
    if found:
        jobs_table(shell.terminal, found)
    else:
        shell.terminal.line("No jobs. Start one with: machine suite NAME")


def status(shell: Shell, job: Annotated[str | None, Argument(help="Show the details of this job.")] = None) -> None:
    if job:
        _one(shell, shell.service.experiments.whole_job(shell.service.jobs.get(job)))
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
    corrected = shell.service.labels.corrected(job.job) if job.kind == "suite" else {}
    candidates = shell.service.versions.candidates(job=job.job).items
    shell.terminal.facts(
        [
            ("job", f"{job.job}: {job.kind} {job.machine} {job.version}"),
            ("label", job.label),
            ("status", colours.status(job.status)),
            ("reason", job.reason),
            ("warning", job.warning),
            *(("candidate", f"{candidate.id}: {candidate.state}") for candidate in candidates),
            ("progress", formats.progress_line(job)),
            *labels.score_facts(corrected),
            ("batches", formats.batches_left(job)),
            ("saved", formats.savings(job.saved)),
            ("in flight", f"{job.in_flight:,}" if job.in_flight else None),
            ("started", f"{formats.moment(job.created_at)} by {job.member}"),
        ]
    )
    if children := list(every(lambda cursor: shell.service.jobs.find(parent=job.job, cursor=cursor))):
        shell.terminal.line()
        jobs_table(shell.terminal, reversed(children))
    shell.terminal.document({**job.model_dump(), "children": children, "corrected": corrected})


def watch(shell: Shell, job: JobArgument, verbose: Verbose = False) -> Exit:
    """Ctrl-C stops watching, and leaves the job running."""
    return present(shell, shell.client.watch(shell.service.jobs.get(job)), verbose=verbose, is_later=True)


def pause(shell: Shell, job: JobArgument) -> None:
    """Calls that are in flight finish, and their replies are kept."""
    _halted(shell, shell.service.jobs.pause(job), "paused")


def cancel(shell: Shell, job: JobArgument) -> None:
    """Replies that are already paid for are kept, and `machine resume` can still continue the job."""
    _halted(shell, shell.service.jobs.cancel(job), "cancelled")


def _halted(shell: Shell, job: Job, wanted: JobStatus) -> None:
    shell.terminal.line(f"Job {job.job} is {'' if job.status == wanted else 'already '}{job.status}.")
    if left := formats.batches_left(job):
        shell.terminal.line(left)
    shell.terminal.document(job)


def diff(shell: Shell, request: DiffSuites) -> Exit:
    if request.judge:
        return start_job(shell, request)
    found = request.by_scores(shell.client)
    experiments.findings(shell.terminal, found)
    show_ending(shell.terminal, found)
    shell.terminal.document(found.diff)
    return Exit.REFUSED if found.shortfalls else Exit.FINISHED


def results(shell: Shell, request: Results) -> None:
    found = shell.client.perform(request)
    experiments.findings(shell.terminal, found)
    show_ending(shell.terminal, found)
    if request.out and not found.report:
        shell.terminal.line(f"Wrote {plural(found.written, 'run')} to {request.out}.")
    shell.terminal.document({"out": request.out, "runs": found.written, "slices": found.slices})
