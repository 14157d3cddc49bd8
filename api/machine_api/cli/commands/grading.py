"""grade and agree."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from machine_api.cli.following import run_job
from machine_api.cli.shell import Detach, Exit, ModelFlags, Shell, Verbose
from machine_api.cli.suite_flags import Grader
from machine_api.cli.views.outcome import present
from machine_api.workspace import regrading
from machine_api.workspace.experiments import ADHOC, adhoc
from machine_core.jobs.agree import AgreeSpec, Reference
from machine_core.jobs.grade import GradeSpec
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_core.records.text import excerpt, plural

_HOW_TO_MARK = "Mark some: machine mark RUN good, or on the dashboard's Review page."

Newest = Annotated[int, Option(min=1, max=MAX_TRIALS_PER_JOB, help="Only the newest so many runs.")]


def grade(
    shell: Shell,
    flags: ModelFlags,
    name: Annotated[str | None, Argument(help="The machine. By default, the job's.")] = None,
    job: Annotated[str | None, Option(help="Only this suite's runs, with its options.")] = None,
    grader: Grader = None,
    cases: Annotated[Path | None, Option(help="Today's cases. By default, the file that each suite read.")] = None,
    every: Annotated[bool, Option("--all", help="Also what is up to date, and ask every judge again.")] = False,
    limit: Newest = MAX_TRIALS_PER_JOB,
    detach: Detach = False,
) -> Exit:
    """No run is made again, earlier scorecards are kept, and a judge that has not changed is not asked again."""
    options = flags.options
    if job:
        suite = shell.service.jobs.get(job)
        if name and shell.workspace.resolve(name) != suite.machine:
            raise MachineError(f"Job {suite.job} is of {suite.machine}, not of {name}. Leave the name out.")
        name, job = suite.machine, suite.job
        options = replace(options, models=options.models.over(shell.service.experiments.options(job)))
    if not name or (grader and name != ADHOC):
        raise MachineError("Name a machine, or give --job JOB. --grader is for a job that was run with one.")
    machine = shell.client.upload(adhoc(grader, options.models.model) if grader else shell.workspace.load(name))
    due = shell.service.grading.due(shell.workspace.project, machine.name, machine.snapshot, every, limit, job)
    if due.left_out:
        shell.terminal.note(f"{plural(due.left_out, 'pruned run')} cannot be graded again.", "yellow")
    corrected = regrading.corrections(shell.client, machine.name, job, cases)
    if not (runs := list(dict.fromkeys([*due.runs, *corrected.changed]))[:limit]):
        shell.terminal.line(f"No stored run of {machine.name} needs grading.")
        shell.terminal.document({"job": None, "status": "done", "planned": 0, "graded": 0, "errors": 0})
        return Exit.FINISHED
    regrading.announce(shell.client, corrected, runs)
    spec = GradeSpec(machine=machine, runs=runs, reuse=not every, corrected=corrected.sets)
    return present(shell, run_job(shell, spec, options, detach=detach))


def agree(
    shell: Shell,
    flags: ModelFlags,
    name: str,
    criterion: str,
    reference: Annotated[Reference, Option("--with", help="What to set the machine's own grader against.")],
    limit: Newest = 200,
    verbose: Verbose = False,
    detach: Detach = False,
) -> Exit:
    """It uses stored runs, and leaves their scorecards as they are."""
    machine = shell.client.upload(shell.workspace.load(name))
    if criterion not in machine.criteria:
        raise NotFound(f"{machine.name} has no criterion {excerpt(criterion)!r}, only: {', '.join(machine.criteria)}.")
    marked = reference == "feedback"
    done = shell.service.grading.done(shell.workspace.project, machine.name, machine.snapshot, marked, limit, criterion)
    if done.left_out:
        left_out = f"Leaving out {plural(done.left_out, 'run')} graded by another rubric."
        shell.terminal.note(f"{left_out} To take them in: machine grade {machine.name}", "yellow")
    if not done.runs:
        remedy = _HOW_TO_MARK if marked else f"Make some: machine suite {machine.name}"
        which = f"graded on {criterion} by the present rubric" + " and marked good or bad" * marked
        raise MachineError(f"{machine.name} has no runs {which}, echo's aside. {remedy}")
    spec = AgreeSpec(machine=machine, criterion=criterion, reference=reference, runs=done.runs)
    return present(shell, run_job(shell, spec, flags.options, detach=detach), verbose=verbose)
