"""These views show two sides, and the gate's verdict."""

from collections.abc import Iterable
from typing import Any

from rich.text import Text

from machine_api import formats, verdicts
from machine_api.cli import colours
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, Terminal, styled
from machine_api.cli.views.outcome import say_verdict
from machine_api.service.records import Job, Side
from machine_api.verdicts.gate import candidate_notes, commit_command, comparison_notes, of_candidate, of_comparison
from machine_core.improve.gate.compare import Comparison
from machine_core.improve.gate.propose import GateReport
from machine_core.jobs.report import Report, counted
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
    _show(shell, job, result, ("revision", "working tree"), verbose)
    conclusion = of_comparison(result.decision, is_complete=result.is_complete)
    _conclude(shell.terminal, conclusion, comparison_notes(result))
    is_worse = result.decision.verdict == "worse" or any(one.worse for one in result.decision.criteria.values())
    return Shown(_document(result), refused=is_worse)


def gate(shell: Shell, job: Job, result: GateReport | None, verbose: bool) -> Shown:
    """The jobs that end at the gate show it with this too."""
    if result is None:
        return Shown(NO_DECISION)
    _show(shell, job, result, (f"live {result.live.version}", "candidate"), verbose)
    candidate = shell.service.versions.candidate(result.candidate_id)
    conclusion = of_candidate(candidate)._replace(sentence=result.decision.reason)
    _conclude(shell.terminal, conclusion, [*comparison_notes(result), *candidate_notes(candidate)])
    if command := commit_command(candidate):
        shell.terminal.line(styled(f"To make it live: {command}", "bold"))
    document = {**_document(result), "candidate_id": candidate.id, "candidate_state": candidate.state}
    return Shown(document, refused=candidate.objection(candidate.against) is not None)


def _conclude(terminal: Terminal, conclusion: verdicts.Conclusion, notes: list[str]) -> None:
    say_verdict(terminal, conclusion)
    for note in notes:
        terminal.line(styled(note, "yellow"))


def _document(result: Comparison) -> dict[str, Any]:
    sides = {"live": result.live, "candidate": result.candidate}
    return {**dict(result.decision), **sides, "cost_saved": result.cost_saved}


def _show(shell: Shell, job: Job, result: Comparison, sides: tuple[str, str], verbose: bool) -> None:
    terminal, decision, reports = shell.terminal, result.decision, (result.live, result.candidate)
    columns = [*(f">{side}" for side in sides), ">difference"]
    held = f"{plural(decision.paired_cases, 'case')} × {plural(result.live.trials, 'trial')}"
    terminal.heading(f"{job.machine} · {held} · {result.candidate.harness}")
    scores = [
        _change(f"  {excerpt(name, 30)}" if n else "score", one) for n, (name, one) in enumerate(decision.figures)
    ]
    costs = [[label, *cells, ""] for label, *cells in zip(_FACTS, *map(_facts, reports), strict=True)]
    terminal.table(["", *columns], [*scores, *costs])

    moved = [case for case in decision.cases if case.difference]
    if shown := moved[: _MOVED_CASES_IF_VERBOSE if verbose else _MOVED_CASES]:
        terminal.heading(f"{plural(len(moved), 'case')} moved, and these moved the most")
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
        for errors in counted(report.error_causes):
            terminal.line(styled(f"{side}: {errors}", "red"))
    for line in dict.fromkeys(line for report in reports for line in report.left_out_lines()):
        terminal.line(styled(line, "yellow"))
    if decision.fell:
        suites = " ".join(side.waves[0] for side in reversed(_sides(shell, job, result)))
        terminal.line(styled(f"For the cases that fell: machine diff {suites}", "dim"))
    terminal.line(styled(f"Job {job.job} spent {formats.money(job.spent, job.unpriced)}.", "dim"))


def _sides(shell: Shell, job: Job, result: Comparison) -> list[Side]:
    gate = shell.service.experiments.gate_of(result.candidate_id) if isinstance(result, GateReport) else None
    return shell.service.experiments.sides(gate or job.job)


def _change(label: str, change: CriterionChange) -> list[Cell]:
    style = "red" if change.is_objection else "bold" if label == "score" else ""
    return [
        styled(label, style),
        f"{change.live_mean:.3f}",
        f"{change.candidate_mean:.3f}",
        styled(formats.with_error(change.difference, change.stderr, signed=True), style),
    ]


_FACTS = ("model", "graded", "cost a run", "latency")


def _facts(report: Report) -> list[Cell]:
    """Give the agent's own cost and time, without its judges'."""
    return [
        excerpt(report.model, 40),
        styled(f"{report.graded:,} of {report.planned:,}", "" if report.is_complete else "yellow"),
        verdicts.cost_a_run(report),
        formats.seconds(report.model_seconds_per_run),
    ]
