"""These commands make one run or one conversation, and show, grade, mark and export stored runs."""

import json
import sys
from itertools import islice
from typing import Annotated

from typer import Argument, Option

from machine_api import formats
from machine_api.cli import colours
from machine_api.cli.shell import Exit, Limit, Shell
from machine_api.cli.starting import start_job
from machine_api.cli.terminal import Shown
from machine_api.cli.views import runs as view
from machine_api.cli.views.speech import Speech
from machine_api.operations.converse import Converse
from machine_api.operations.grading import GradeRun
from machine_api.operations.runs import FindRuns, MarkRun, Trace
from machine_api.operations.suite import RunOnce
from machine_api.service.records import Feedback, Job
from machine_api.service.searching import FoundRun
from machine_api.sessions.session import Conversation
from machine_core.definition.machine import Machine
from machine_core.jobs.report import Report
from machine_core.models.prompt import Delta
from machine_core.models.registry import is_placeholder
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.messages import Message
from machine_core.records.money import to_dollars
from machine_core.records.text import excerpt, plural, well_formed

RunArgument = Annotated[str, Argument(metavar="RUN", help="Give a run's id, or its first characters.")]


def run(
    shell: Shell,
    request: RunOnce,
    go_on: Annotated[bool, Option("--continue", help="Continue your last chat with this machine.")] = False,
) -> Exit:
    if request.input is None:
        if shell.as_json or request.expected is not None:
            raise MachineError("--json and --expected need an input: machine run NAME INPUT")
        from machine_api.cli.chat import open_chat

        return open_chat(shell, request.name, request, grade=request.grade, go_on=go_on, version=request.version)
    if go_on:
        raise MachineError("--continue opens a chat, so leave out the input.")
    text = sys.stdin.buffer.read().decode(errors="replace") if request.input == "-" else well_formed(request.input)
    return start_job(shell, request.model_copy(update={"input": text}))


def runs(shell: Shell, request: FindRuns, limit: Limit = 20) -> None:
    found = list(islice(shell.client.perform(request), limit))
    shell.terminal.document(found)
    if not found:
        nothing = "No run has that text." if request.search else "No runs. Make one with: machine run NAME INPUT"
        return shell.terminal.line(nothing)
    shell.terminal.table(
        ["run", "started", "machine", "status", ">score", "~match" if request.search else "~input"],
        (
            [
                run.id,
                formats.moment(run.started_at),
                f"{run.machine} {run.version}",
                colours.status(run.status)
                + (f", reused from job {run.reused_from_job[:8]}" if run.reused_from_job else ""),
                "echo" if is_placeholder(run.harness) else colours.run_score(run),
                view.match(run) if isinstance(run, FoundRun) else excerpt(run.input, 50),
            ]
            for run in found
        ),
    )
    return None


def show(shell: Shell, run: RunArgument) -> None:
    detail = shell.service.runs.get(run)
    view.whole(shell.terminal, detail)
    shell.terminal.document(detail)


def evaluate(shell: Shell, request: GradeRun) -> Exit:
    def scorecard(shell: Shell, job: Job, report: Report, verbose: bool) -> Shown:
        if report.cases:
            view.scores(shell.terminal, (detail := shell.service.runs.get(request.run)).scorecards[0])
            return Shown(view.document(detail))
        for cause in report.error_causes:
            shell.terminal.note(cause, "red")
        return Shown()

    return start_job(shell, request, view=scorecard)


def mark(shell: Shell, request: MarkRun) -> None:
    done = shell.client.perform(request)
    if isinstance(done, Feedback):
        shell.terminal.line(f"Stored for run {done.run}.")
    else:
        taken = ", ".join(plural(count, kind) for kind, count in done.kinds.items() if count)
        shell.terminal.line(f"Took back {taken or plural(done.marks, request.only or 'mark')} on run {done.run}.")
    shell.terminal.document(done)


def trace(shell: Shell, request: Trace) -> Exit:
    traced = shell.client.perform(request)
    if isinstance(traced, str):
        if shell.as_json and request.format == "dsh":
            shell.terminal.document([json.loads(line) for line in traced.split("\n") if line])
        else:
            shell.terminal.raw(traced)
        return Exit.FINISHED
    for run, reason in traced.skipped.items():
        shell.terminal.note(f"Run {run} was left out: {reason}.", "yellow")
    shell.terminal.line(f"Exported {plural(len(traced.files), 'run')} to {request.output}.")
    shell.terminal.document(traced)
    return Exit.INCOMPLETE if traced.skipped else Exit.FINISHED


def converse(shell: Shell, request: Converse) -> Exit:
    (conversation, chosen), grade = request.begin(shell.client), request.grade
    fault = None
    try:
        _hold(shell, conversation, chosen)
        if grade:
            conversation.grade()
    except MachineError as error:
        fault = str(error)
    _conclude(shell, conversation, fault)
    is_ungraded = grade and any(side.summary.status != "graded" for side in conversation.stored)
    return Exit.INCOMPLETE if fault or is_ungraded else Exit.FINISHED


def _hold(shell: Shell, conversation: Conversation, case: Case) -> None:
    speech = Speech(shell.terminal)
    speaking = None

    def show(speaker: Machine, event: Delta | Message) -> None:
        nonlocal speaking
        if speaker is not speaking:
            speaking = speaker
            shell.terminal.heading(speaker.name)
        speech.show(event)

    try:
        conversation.hold(case, show)
    finally:
        speech.end_line()


def _conclude(shell: Shell, conversation: Conversation, fault: str | None) -> None:
    terminal, spent = shell.terminal, conversation.account.balance().spent
    for side in conversation.stored:
        if side.scorecards:
            terminal.heading(f"{side.summary.machine}, by its rubric")
            view.scores(terminal, side.scorecards[0])
    stop = conversation.stored[0].summary.stop_reason if conversation.stored else None
    runs = [f"{side.summary.machine}'s run {side.summary.id}" for side in conversation.stored]
    unpriced = any(side.summary.unpriced or side.summary.judge_unpriced for side in conversation.stored)
    terminal.line()
    terminal.note(
        " · ".join(
            [*runs, *([] if stop in (None, "finished") else [f"stopped: {stop}"]), formats.money(spent, unpriced)]
        )
    )
    if fault:
        terminal.note(fault, "red")
    sides = [{"machine": side.summary.machine, **view.document(side)} for side in conversation.stored]
    terminal.document({"sides": sides, "turns": _turns(conversation), "spent_usd": to_dollars(spent), "error": fault})


def _turns(conversation: Conversation) -> list[dict[str, str]]:
    main, other = (speaker.machine.name for speaker in conversation.speakers)
    run = conversation.stored[0].run if conversation.stored else None
    speakers = {"assistant": main, "user": other}
    said = (message for message in (run.trajectory if run else ()) if message.role in speakers and message.text)
    return [{"machine": speakers[message.role], "text": message.text} for message in said]
