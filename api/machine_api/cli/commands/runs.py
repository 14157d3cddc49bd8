"""run, runs, show, eval and mark."""

import sys
from itertools import islice
from typing import Annotated, Literal

from typer import Argument, Option

from machine_api import formats
from machine_api.cli import colours
from machine_api.cli.following import run_job
from machine_api.cli.shell import Exit, Limit, ModelFlags, Shell, StoredVersion
from machine_api.cli.views import runs as view
from machine_api.cli.views.outcome import present
from machine_api.cli.views.shown import Shown
from machine_api.service.records import Job, Mark, every
from machine_api.workspace.regrading import grading_of
from machine_core.jobs.report import Report, RunStatus
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.registry import is_placeholder
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.limits import MAX_PAGE
from machine_core.records.text import excerpt, plural, well_formed

RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, or the start of it.")]


def run(
    shell: Shell,
    flags: ModelFlags,
    name: str,
    text: Annotated[str | None, Argument(metavar="[INPUT]", help="Give - to read it from stdin.")] = None,
    grade: Annotated[bool, Option("--eval", help="Grade the run too; in a chat, every exchange.")] = False,
    expected: Annotated[str | None, Option(help="The right answer, for graders that need one.")] = None,
    go_on: Annotated[bool, Option("--continue", help="Take up your last chat with this machine.")] = False,
    version: StoredVersion = None,
) -> Exit:
    """With no input, it opens a chat, whose tools work in the current folder."""
    if text is None:
        if shell.as_json or expected is not None:
            raise MachineError("--json and --expected need an input: machine run NAME INPUT")
        from machine_api.cli.chat import open_chat

        return open_chat(shell, name, flags.options, grade=grade, go_on=go_on, version=version)
    if go_on:
        raise MachineError("--continue opens a chat, so leave out the input.")
    client = shell.client
    text = sys.stdin.buffer.read().decode(errors="replace") if text == "-" else well_formed(text)
    if not text.strip():
        raise MachineError("The input is empty.")
    loaded, case = client.load(name, version), Case(id="input", input=text, expected=expected)
    machine, cases = client.upload(loaded), client.upload_cases([case], graded_by=loaded.machine if grade else None)
    return present(
        shell, run_job(shell, SuiteSpec(kind="run", machine=machine, cases=cases, grade=grade), flags.options)
    )


def runs(
    shell: Shell,
    name: Annotated[str | None, Argument(help="Only this machine's.")] = None,
    job: Annotated[str | None, Option(help="Only this job's.")] = None,
    status: RunStatus | None = None,
    imperfect: Annotated[bool, Option("--imperfect", help="Only those that did not pass.")] = False,
    limit: Limit = 20,
) -> None:
    service = shell.service
    job = job and service.jobs.get(job).job
    project = None if job else shell.workspace.project
    size = min(limit, MAX_PAGE)
    pages = every(lambda cursor: service.runs.find(project, name, job, None, status, imperfect, cursor, size))
    found = list(islice(pages, limit))
    shell.terminal.document(found)
    if not found:
        return shell.terminal.line("No runs. Make one with: machine run NAME INPUT")
    shell.terminal.table(
        ["run", "started", "machine", "status", ">score", "~input"],
        (
            [
                run.id,
                formats.moment(run.started_at),
                f"{run.machine} {run.version}",
                colours.status(run.status),
                "echo" if is_placeholder(run.harness) else colours.score(run.score),
                excerpt(run.input, 50),
            ]
            for run in found
        ),
    )
    return None


def show(shell: Shell, run: RunId) -> None:
    detail = shell.service.runs.get(run)
    view.whole(shell.terminal, detail)
    shell.terminal.document(detail)


def evaluate(shell: Shell, flags: ModelFlags, name: str, run: RunId) -> Exit:
    """Its earlier scorecards are kept."""
    loaded = shell.workspace.load(name)
    stored = shell.service.runs.get(run).summary
    if stored.machine != loaded.machine.name:
        raise MachineError(f"Run {stored.id} is of {stored.machine}. Try: machine eval {stored.machine} {stored.id}")

    def scorecard(shell: Shell, job: Job, report: Report, verbose: bool) -> Shown:
        detail = shell.service.runs.get(stored.id)
        if report.cases:
            view.scores(shell.terminal, detail.scorecards[0])
            return Shown(view.document(detail))
        for cause in report.error_causes:
            shell.terminal.note(cause, "red")
        return Shown()

    spec = grading_of(shell.client, shell.client.upload(loaded), stored)
    return present(shell, run_job(shell, spec, flags.options), view=scorecard)


def mark(
    shell: Shell,
    run: RunId,
    verdict: Annotated[Literal["good", "bad", "correct", "clear"], Argument(help="`clear` takes your marks back.")],
    text: Annotated[str | None, Argument(help="Why; or, with `correct`, what the reply should have been.")] = None,
    everyone: Annotated[bool, Option("--everyone", help="With `clear`: all members' marks. For admins.")] = False,
) -> None:
    """A run's last mark is the one that counts."""
    if verdict == "clear":
        cleared = shell.service.runs.clear_feedback(run, everyone)
        shell.terminal.line(f"Took back {plural(cleared.marks, 'mark')} on run {cleared.run}.")
        shell.terminal.document(cleared)
        return
    if everyone:
        raise MachineError("--everyone goes with `clear`.")
    given = shell.service.runs.add_feedback(run, Mark(mark=verdict, text=text))
    shell.terminal.line(f"Stored for run {given.run}.")
    shell.terminal.document(given)
