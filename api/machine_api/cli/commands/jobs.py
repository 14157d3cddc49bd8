"""These commands start, list, follow and halt jobs, and show or write out what jobs have left."""

from dataclasses import replace
from itertools import islice
from typing import Annotated, Any

from typer import Argument

from machine_api import formats
from machine_api.cli import colours
from machine_api.cli.shell import Detach, Exit, Limit, Shell, Verbose
from machine_api.cli.terminal import Shown
from machine_api.cli.views import experiments, searches, training
from machine_api.cli.views import experiments as experiment_views
from machine_api.cli.views.jobs import jobs_table, queues_table
from machine_api.cli.views.outcome import View, present, view_of
from machine_api.cli.views.reports import show_forecast
from machine_api.operations.evolve import ShowArchive
from machine_api.operations.jobs import FindJobs
from machine_api.operations.results import DiffSuites, Results, check_suite
from machine_api.operations.train import Export
from machine_api.service.jobs import Forecast
from machine_api.service.records import Job, JobStatus, every
from machine_core.records.errors import MachineError
from machine_core.records.text import plural

JobArgument = Annotated[str, Argument(help="A job's id, or the start of it.")]


def start_job(
    shell: Shell, request: Any, verbose: Verbose = False, detach: Detach = False, view: View | None = None
) -> Exit:
    """Every operation that starts a job is followed to its end, and then shown by its kind."""
    if detach and request.must_stay:
        raise MachineError(f"{request.must_stay}, so the command must stay. Leave out --detach.")
    if detach and shell.client.address is None:
        raise MachineError("--detach needs a server to run the job. Start `machine up`, or set MACHINE_URL.")
    match started := shell.client.perform(request):
        case Job():
            job = started if detach or started.at_rest else shell.client.follow(started)
            return present(shell, job, verbose=verbose, view=view or _checked)
        case Forecast():
            show_forecast(shell.terminal, started)
        case None:
            shell.terminal.line("No stored run needs grading.")
            shell.terminal.document({"job": None, "status": "done", "planned": 0, "graded": 0, "errors": 0})
        case _:
            training.plan(shell.terminal, started)
    return Exit.FINISHED


def _checked(shell: Shell, job: Job, result: Any, verbose: bool) -> Shown:
    """Show the usual report, and then how a suite fared against its checks."""
    shown = view_of(job)(shell, job, result, verbose)
    if not (found := check_suite(shell.client, job)):
        return shown
    experiment_views.findings(shell.terminal, found)
    parts = {"slices": any(found.slices.values()) and found.slices, "diff": found.diff}
    document = shown.document | {name: part for name, part in parts.items() if part} | {"shortfalls": found.shortfalls}
    return replace(shown, document=document, refused=shown.refused or bool(found.shortfalls))


def jobs(shell: Shell, request: FindJobs, limit: Limit = 50) -> None:
    found = list(islice(shell.client.perform(request), limit))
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


def watch(shell: Shell, job: JobArgument, verbose: Verbose = False) -> Exit:
    """Ctrl-C stops watching, and leaves the job running."""
    return present(shell, shell.client.watch(shell.service.jobs.get(job)), verbose=verbose)


def pause(shell: Shell, job: JobArgument) -> None:
    """Calls in flight end, and their replies are kept."""
    _halted(shell, shell.service.jobs.pause(job), "paused")


def cancel(shell: Shell, job: JobArgument) -> None:
    """Replies already paid for are kept, and `machine resume` can still go on with it."""
    _halted(shell, shell.service.jobs.cancel(job), "cancelled")


def _halted(shell: Shell, job: Job, wanted: JobStatus) -> None:
    shell.terminal.line(f"Job {job.job} is {'' if job.status == wanted else 'already '}{job.status}.")
    shell.terminal.document(job)


def diff(shell: Shell, request: DiffSuites) -> Exit:
    found = shell.client.perform(request)
    experiments.findings(shell.terminal, found)
    shell.terminal.document(found.diff)
    return Exit.REFUSED if found.shortfalls else Exit.FINISHED


def results(shell: Shell, request: Results) -> None:
    found = shell.client.perform(request)
    experiments.findings(shell.terminal, found)
    if request.out:
        shell.terminal.line(f"Wrote {plural(found.written, 'run')} to {request.out}.")
    shell.terminal.document({"out": request.out, "runs": found.written, "slices": found.slices})


def export(shell: Shell, request: Export) -> None:
    if shell.as_json and request.out is None:
        raise MachineError("With --json, stdout holds the summary. Give --out FILE for the examples.")
    lines = shell.client.perform(request)
    count = lines if isinstance(lines, int) else sum(bool(shell.terminal.stdout.write(line)) for line in lines)
    shell.terminal.stdout.flush()
    if count:
        shell.terminal.note(f"Wrote {plural(count, 'example')}{f' to {request.out}' if request.out else ''}.")
    else:
        source = request.from_parent or request.name
        shell.terminal.note(f"No run qualifies. Make some with `machine suite {source}`, or lower --min-score.")
    shell.terminal.document({"examples": count, "out": str(request.out)})


def archive(shell: Shell, request: ShowArchive) -> None:
    found, terminal = shell.client.perform(request), shell.terminal
    if isinstance(found, int):
        terminal.line(f"Wrote {plural(found, 'file')} to {request.to}.")
    elif not isinstance(found, list):
        searches.one_revision(terminal, found)
    elif found:
        searches.revisions(terminal, found)
    else:
        terminal.line(f"The archive of {request.name} is empty. Start a search with: machine evolve {request.name}")
    terminal.document({"folder": str(request.to), "files": found} if request.to else found)
