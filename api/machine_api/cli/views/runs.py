"""These views show one run."""

from typing import TYPE_CHECKING

from machine_api import formats
from machine_api.cli import colours
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, Terminal, styled
from machine_api.service.records import Job, RunDetail
from machine_core.agents.harnesses import is_program, recorded_model
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import Report, range_remedy
from machine_core.records.messages import AssistantMessage, Message, ToolResult
from machine_core.records.run import Run
from machine_core.records.text import excerpt, plural

if TYPE_CHECKING:
    from machine_api.service.searching import FoundRun


def single(shell: Shell, job: Job, report: Report, verbose: bool) -> Shown:
    """Print the reply on stdout and all else on stderr, so that it can be piped."""
    for cause in report.error_causes:
        shell.terminal.note(cause, "red")
    found = shell.service.runs.find(job=job.job).items
    if not found:
        return Shown()
    detail = shell.service.runs.get(found[0].id)
    summary, output = detail.summary, detail.run.output if detail.run else ""
    shell.terminal.line(output)
    if loop_fault := next((reply.loop_fault for reply in detail.run.replies[-1:]), None) if detail.run else None:
        shell.terminal.note(loop_fault, "red")
    for warning in report.warnings:
        shell.terminal.note(warning, "yellow")
    stopped = [] if summary.stop_reason in (None, "finished") else [f"stopped: {summary.stop_reason}"]
    shell.terminal.note(
        " · ".join(
            [f"run {summary.id}", *stopped, formats.tokens(summary.usage), formats.money(job.spent, job.unpriced)]
        )
    )
    if detail.scorecards:
        scores(shell.terminal, detail.scorecards[0])
    return Shown(
        {**document(detail), "output": output, "warnings": report.warnings},
        refused=summary.stop_reason == "loop_failed",
    )


def document(detail: RunDetail) -> dict[str, object]:
    run, latest = detail.summary, next(iter(detail.scorecards), None)
    figures = run.model_dump(include={"score", "passed", "stop_reason", "usage"})
    figures |= {"unscaled": latest.unscaled} if latest and latest.unscaled else {}
    return {"run": run.id, **figures, "scores": latest.scores if latest else {}}


def scores(terminal: Terminal, scorecard: Scorecard) -> None:
    terminal.line()
    rows: list[list[Cell]] = [
        [name, colours.score(score.value), excerpt(score.reason, 1000)] for name, score in scorecard.scores.items()
    ]
    rows += [[name, colours.UNSCALED, excerpt(words, 1000)] for name, words in scorecard.unscaled.items()]
    rows += [[name, styled("ungraded", "red"), excerpt(fault, 1000)] for name, fault in scorecard.faults.items()]
    terminal.table(["criterion", ">score", "~reason"], rows)
    for name, trace in scorecard.tracebacks.items():
        terminal.heading(f"grader of {name}")
        terminal.line(styled(trace, "red"))
    if scorecard.unscaled:
        terminal.line(styled(f"\nThe run has no score. {range_remedy(list(scorecard.unscaled))}", "yellow"))
    elif scorecard.is_complete:
        terminal.line("\nScore ", colours.score(scorecard.score), ", passed." if scorecard.passed else ", not passed.")


def whole(terminal: Terminal, detail: RunDetail) -> None:
    run = detail.summary
    was_judged = run.judge_cost or run.judge_unpriced
    judges = f", judges {formats.money(run.judge_cost, run.judge_unpriced)}" if was_judged else ""
    terminal.facts(
        [
            ("run", run.id),
            ("machine", f"{run.machine} {run.version} (snapshot {run.snapshot[:12]})"),
            ("model", recorded_model(run.harness, run.model) + f" ({run.harness})" * is_program(run.harness)),
            ("task", detail.run.agent if detail.run and detail.run.inspect else None),
            ("judge", ", ".join(run.judges)),
            ("case", run.case_id and f"{run.case_id}, trial {run.trial}" + (f", in job {run.job}" if run.job else "")),
            (
                "reused",
                run.reused_from and f"from run {run.reused_from} of job {run.reused_from_job}, which paid for it",
            ),
            ("status", colours.status(run.status) + (f", {run.stop_reason}" if run.stop_reason else "")),
            ("error", run.error),
            ("started", f"{formats.moment(run.started_at)} by {run.member}"),
            ("time", f"{run.model_seconds:.2f} s model, {run.tool_seconds:.2f} s tools" if run.is_timed else None),
            ("tokens", formats.tokens(run.usage)),
            ("cost", formats.money(run.cost, run.unpriced) + judges),
        ]
    )
    if detail.run:
        _trajectory(terminal, detail.run)
    else:
        terminal.line("\nIts transcript has been pruned.")
    if detail.scorecards:
        scores(terminal, detail.scorecards[0])
    for given in detail.feedback:
        replaced = " (a later mark replaces it)" * detail.is_replaced(given)
        terminal.line(styled(f"\n{given.member}: {given.mark}", "bold"), f"{replaced} {given.text or ''}")
    for review in detail.reviews:
        terminal.line(styled(f"\n{review.member}: {'good' if review.passed else 'bad'} on {review.criterion}", "bold"))


def match(run: "FoundRun") -> str:
    found = run.match
    return excerpt(f"{found.place}: {found.before}{found.text}{found.after}", 120) if found else ""


def _trajectory(terminal: Terminal, run: Run) -> None:
    if earlier := sum(message.role == "user" for message in run.history):
        terminal.line(styled(f"\nIt follows {plural(earlier, 'earlier exchange')}, which --json gives.", "dim"))
    if run.counterpart:
        terminal.heading(f"brief of {run.counterpart.machine}, who is the user")
        terminal.line(run.input)
    for message in run.trajectory:
        _message(terminal, message)
    if judging := len(run.judge_requests):
        terminal.line(styled(f"\nThe task's scorers made {plural(judging, 'call')}.", "dim"))
    if others := len(run.side_calls) - judging:
        made = plural(others, "call")
        terminal.line(styled(f"\nThe agent also made {made} for embeddings, or as it was imported.", "dim"))
    if run.earlier_attempts:
        apart = plural(len(run.earlier_attempts), "earlier attempt")
        terminal.line(styled(f"\nThe agent started again and took another path. --json has the {apart}.", "dim"))
    for request in run.failed_requests:
        terminal.heading(f"failed request {_span(request.started, request.ended)}")
        terminal.line(styled(request.error or "", "red"))
    if run.expected is not None:
        terminal.heading("expected")
        terminal.line(str(run.expected))
    for earlier_answer in reversed(run.earlier_expected):
        terminal.line(styled(f"(before a correction) {earlier_answer}", "dim"))
    if run.file_changes:
        terminal.heading("files")
        for path, text in run.file_changes.items():
            terminal.line(f"{'deleted' if text is None else 'changed' if path in run.start_files else 'added'} {path}")


def _message(terminal: Terminal, message: Message) -> None:
    if isinstance(message, AssistantMessage):
        request = message.request
        other = f"on {request.model} " if request and message.sent and message.sent.is_mapped else ""
        terminal.heading(f"assistant {other}{_span(request.started, request.ended) if request else ''}")
        for role, text in message.loop_prompt.added if message.loop_prompt else ():
            terminal.line(styled(f"(the loop sent, as {role}) {text}", "dim"))
        for one in message.sent.added if message.sent else ():
            if not isinstance(one, int):
                terminal.line(styled(f"(the agent sent, as {one.role}) {one.text}", "dim"))
        if message.loop_fault:
            terminal.line(styled(message.loop_fault, "red"))
        if message.reasoning:
            terminal.line(styled(f"(reasoning) {message.reasoning}", "dim italic"))
        if message.text:
            terminal.line(message.text)
        for call in message.tool_calls:
            terminal.line(styled(f"→ {call.name} {call.arguments}", "cyan"))
    elif isinstance(message, ToolResult):
        terminal.heading(f"tool {message.name} {_span(message.started, message.ended)}")
        terminal.line(styled(message.text, "red" if message.is_error else ""))
        if message.traceback:
            terminal.line(styled(message.traceback, "dim"))
    elif message.parts or message.role != "system":
        terminal.heading(message.role)
        terminal.line(message.text)


def _span(started: float, ended: float) -> str:
    return f"({started:.2f}–{ended:.2f} s)"
