"""This shows the end of any job: its result by kind, what to do next, and the exit code."""

import os
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any

from machine_api import formats, verdicts
from machine_api.cli.shell import Exit, Shell
from machine_api.cli.terminal import Shown, Terminal, styled
from machine_api.operations.results import Findings
from machine_api.service.records import Job, every
from machine_core.jobs.report import Report
from machine_core.records.base import Record
from machine_core.records.faults import NEW_JOB_CODES

# Each is given the job's result, which is None while there is none, and whether to be verbose.
View = Callable[[Shell, Job, Any, bool], Shown]

# A view is imported only when it is shown, since it imports its way to improve.
VIEWS = {
    "suite": "machine_api.cli.views.reports:suite",
    "grade": "machine_api.cli.views.reports:suite",
    "rollouts": "machine_api.cli.views.reports:suite",
    "family": "machine_api.cli.views.reports:family",
    "matrix": "machine_api.cli.views.matrix:matrix",
    "run": "machine_api.cli.views.runs:single",
    "check_cases": "machine_api.cli.views.new_cases:checked",
    "compare": "machine_api.cli.views.comparisons:compare",
    "propose": "machine_api.cli.views.comparisons:gate",
    "train": "machine_api.cli.views.training:train",
    "finetune": "machine_api.cli.views.training:finetune",
    "evolve": "machine_api.cli.views.searches:evolved",
    "specialize": "machine_api.cli.views.children:specialized",
    "draft_cases": "machine_api.cli.views.new_cases:drafted",
    "optimize": "machine_api.cli.views.searches:optimized",
    "agree": "machine_api.cli.views.agreements:agreed",
    "explain": "machine_api.cli.views.explanations:explained",
    "question": "machine_api.cli.views.explanations:answered",
    "preference": "machine_api.cli.views.explanations:preferred",
}

_SUITES = ("suite", "run", "rollouts", "grade")


def present(shell: Shell, job: Job, *, verbose: bool = False, view: View | None = None, is_later: bool = False) -> Exit:
    """A suite that is looked at later may have been graded again, or be one wave of several."""
    if job.status == "running":
        shell.terminal.line(f"Job {job.job} is running. Follow it with: machine watch {job.job}")
        shell.terminal.document(job)
        return Exit.FINISHED
    if is_later and job.kind == "suite":
        job = shell.service.experiments.whole_job(job)
        result = shell.service.experiments.whole_report(job.job, paged=True)
    else:
        result = shell.service.jobs.result(job.job, paged=True).parsed()
    shown = (view or view_of(job))(shell, job, result, verbose)
    if saved := formats.savings(result.saved if isinstance(result, Report) else job.saved):
        shell.terminal.line(styled(f"It saved {saved}.", "green"))
    shell.terminal.document({**job.model_dump(), **shown.document})
    if job.status == "done" and (shown.complete or not job.errors):
        return Exit.REFUSED if shown.refused else Exit.FINISHED
    _say_how_to_go_on(shell, job)
    return Exit.INCOMPLETE


def view_of(job: Job) -> View:
    view: View = pkgutil.resolve_name(VIEWS[job.kind]) if job.kind in VIEWS else _step
    return partial(_with_verdict, view) if job.kind == "suite" else view


def _with_verdict(view: View, shell: Shell, job: Job, report: Report, verbose: bool) -> Shown:
    shown = view(shell, job, report, verbose)
    if (verdict := verdicts.of_suite(report)).has_figures:  # Otherwise the view has said why there are none.
        say_verdict(shell.terminal, verdict)
    return shown


def show_ending(terminal: Terminal, found: Findings) -> None:
    if found.verdict:
        say_verdict(terminal, found.verdict)
    if found.report:
        terminal.line(f"Wrote the report to {os.path.normpath(found.report)}.")


def say_verdict(terminal: Terminal, verdict: verdicts.Conclusion) -> None:
    terminal.line()
    terminal.line(styled(f"{verdict.headline}. ", "bold"), verdict.sentence)


def _step(shell: Shell, job: Job, result: Record | None, verbose: bool) -> Shown:
    """Show a small child job, which has no view of its own."""
    if result:
        shell.terminal.line(result.model_dump_json(indent=2, exclude_defaults=True))
    return Shown({"result": result})


def _say_how_to_go_on(shell: Shell, job: Job) -> None:
    say = shell.terminal.note if shell.as_json else lambda text, style: shell.terminal.line(styled(text, style))
    say("", "")
    if standing := formats.standing(job):
        say(standing, "yellow")
    if left := formats.batches_left(job):
        say(left, "yellow")
    if job.reason_code in NEW_JOB_CODES:
        return
    if job.reason_code == "shared_budget" and not shell.service.is_embedded:
        say("It goes on by itself when that limit is raised, or a new day or month begins for it.", "bold")
    lead = {"done": "To retry what failed", "failed": "If the cause has passed"}.get(job.status, "To go on")
    options = " --budget DOLLARS" if job.reason_code == "job_budget" else ""
    has_broken_grader = job.errors and _has_broken_grader(shell, job)
    if has_broken_grader and job.kind in _SUITES and not job.parent:
        lead, options = "Fix the grader (-v shows its traceback), and then", f"{options} --regrade"
    elif has_broken_grader:
        say("A job keeps the graders that it started with. Fix the grader, and then run the command again.", "bold")
        return
    say(f"{lead}: machine resume {job.job}{options}{shell.workspace_option}", "bold")


def _has_broken_grader(shell: Shell, job: Job) -> bool:
    """Look in the job, and in every job below it."""
    if job.kind in _SUITES:
        return "broken_grader" in (shell.service.jobs.result(job.job, paged=True).result or {}).get("symptoms", {})
    children = every(lambda cursor: shell.service.jobs.find(parent=job.job, cursor=cursor))
    return any(child.errors and _has_broken_grader(shell, child) for child in children)
