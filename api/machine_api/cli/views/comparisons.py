"""These views show two sides, and the gate's verdict."""

from collections.abc import Iterable
from typing import Any

from rich.text import Text

from machine_api import formats
from machine_api.cli import colours
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, Terminal, styled
from machine_api.service.records import Job
from machine_core.improve.gate.compare import Comparison
from machine_core.improve.gate.propose import GateReport
from machine_core.jobs.report import Report
from machine_core.models.registry import is_placeholder
from machine_core.records.text import excerpt, plural
from machine_core.stats.gate import Decision
from machine_core.stats.losses import CriterionChange

NO_DECISION = dict.fromkeys(("difference", "stderr", "p_value", "verdict"))

_MOVED_CASES, _MOVED_CASES_IF_VERBOSE = 5, 50
_VERDICT_STYLES = {"better": "green", "no_worse": "green", "worse": "red", "inconclusive": "yellow"}


def verdict(decision: Decision) -> Text:
    word = styled(decision.verdict, _VERDICT_STYLES[decision.verdict])
    return word + styled(f" ({excerpt(', '.join(decision.fell), 40)} fell)", "yellow") if decision.fell else word


def compare(shell: Shell, job: Job, result: Comparison | None, verbose: bool) -> Shown:
    if result is None:
        return Shown(NO_DECISION)
    _show(shell.terminal, job, result, ("revision", "working tree"), verbose)
    is_worse = result.decision.verdict == "worse" or any(one.worse for one in result.decision.criteria.values())
    return Shown(_document(result), refused=is_worse)


def gate(shell: Shell, job: Job, result: GateReport | None, verbose: bool) -> Shown:
    """The jobs that end at the gate show it with this too."""
    if result is None:
        return Shown(NO_DECISION)
    _show(shell.terminal, job, result, (f"live {result.live.version}", "candidate"), verbose)
    candidate = shell.service.versions.candidate(result.candidate_id)
    objection = candidate.objection(candidate.against)
    passed = objection is None
    if passed and candidate.status == "pending":
        shell.terminal.line(styled(f"To make it live: machine commit {job.machine} {candidate.id}", "bold"))
    elif candidate.stand_in and objection == candidate.stand_in:
        shell.terminal.line(styled(f"Candidate {candidate.id} cannot be committed. {objection}", "yellow"))
    else:
        shell.terminal.line(
            f"Candidate {candidate.id} is {candidate.status}{'' if passed else ', and has not passed'}."
        )
    return Shown({**_document(result), "candidate_id": candidate.id}, refused=not passed)


def _document(result: Comparison) -> dict[str, Any]:
    sides = {"live": result.live, "candidate": result.candidate}
    return {**dict(result.decision), **sides, "cost_saved": result.cost_saved}


def _show(terminal: Terminal, job: Job, result: Comparison, sides: tuple[str, str], verbose: bool) -> None:
    decision, reports = result.decision, (result.live, result.candidate)
    columns = [*(f">{side}" for side in sides), ">difference"]
    held = f"{plural(decision.paired_cases, 'case')} × {plural(result.live.trials, 'trial')}"
    terminal.heading(f"{job.machine} · {held} · {result.candidate.harness}")
    scores = [_change(name, change) for name, change in decision.criteria.items()]
    overall = [_change("score", decision)] if decision.paired_cases else []
    costs = [[label, *cells, ""] for label, *cells in zip(_FACTS, *map(_facts, reports), strict=True)]
    terminal.table(["", *columns], [*overall, *scores, *costs])

    moved = [case for case in decision.cases if case.difference]
    if shown := moved[: _MOVED_CASES_IF_VERBOSE if verbose else _MOVED_CASES]:
        terminal.heading(f"{plural(len(moved), 'case')} moved, these the most")
        rows: Iterable[list[Cell]] = (
            [
                excerpt(case.id, 24),
                excerpt(case.input, 44),
                colours.score(case.live_mean),
                colours.score(case.candidate_mean),
                f"{case.difference:+.2f}",
            ]
            for case in shown
        )
        terminal.table(["case", "~input", *columns], rows)
    terminal.line()
    for side, report in zip(sides, reports, strict=True):
        for cause, count in report.error_causes.items():
            terminal.line(styled(f"{side}: {count:,} × ", "red"), cause)
    for line in dict.fromkeys(line for report in reports for line in report.left_out_lines()):
        terminal.line(styled(line, "yellow"))
    if is_placeholder(result.candidate.harness):
        terminal.line(styled("The echo harness only repeats the input: nothing can pass the gate on it.", "yellow"))
    terminal.line(styled(decision.reason, _VERDICT_STYLES[decision.verdict]))
    if decision.skipped_cases:
        saved = result.cost_saved
        money = f" The rest would have cost about {formats.money(saved)}." if saved else ""
        terminal.line(decision.early_stop_note + money)
    terminal.line(styled(f"Job {job.job} spent {formats.money(job.spent, job.unpriced)}.", "dim"))


def _change(label: str, change: CriterionChange | Decision) -> list[Cell]:
    is_criterion = isinstance(change, CriterionChange)
    style = "bold" if isinstance(change, Decision) else "red" if change.is_objection else ""
    return [
        styled(f"  {excerpt(label, 30)}" if is_criterion else label, style),
        f"{change.live_mean:.3f}",
        f"{change.candidate_mean:.3f}",
        styled(formats.with_error(change.difference or 0, change.stderr, signed=True), style),
    ]


_FACTS = ("model", "graded", "cost a run", "latency")


def _facts(report: Report) -> list[Cell]:
    """Give the agent's own cost and time, without its judges'."""
    finished = sum(report.stop_reasons.values())
    is_priced = finished and report.model not in report.unpriced
    return [
        excerpt(report.model, 40),
        styled(f"{report.graded:,} of {report.planned:,}", "" if report.is_complete else "yellow"),
        formats.money(round(report.agent_cost / finished) if is_priced else None),
        f"{report.model_seconds / timed:.2f} s" if (timed := finished - report.untimed) else "–",
    ]
