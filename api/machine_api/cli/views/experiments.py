"""These views show a matrix's table, a diff, and a suite's slices."""

from machine_api import formats, labels, samples
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, Terminal, styled
from machine_api.operations.results import Findings
from machine_api.service.records import Job
from machine_core.jobs.diff import CaseOutcome, Diff, Difference
from machine_core.jobs.matrix import CellResult, MatrixReport, why_unranked
from machine_core.models.registry import is_placeholder
from machine_core.records.text import excerpt, plural

MOST_ROWS = 40


def matrix(shell: Shell, job: Job, result: MatrixReport | None, verbose: bool) -> Shown:
    table = shell.service.experiments.matrix(job.job)
    terminal, cells = shell.terminal, table.cells
    terminal.heading(f"{job.machine} {job.version}")
    if unranked := why_unranked(cells):
        rows = ([cell.key, _metrics(cell), *_expenses(cell), (cell.job or "")[:8]] for cell in cells)
        terminal.table(["~cell", "~the task's metrics", ">cost a run", ">median", ">p95", "job"], rows)
        terminal.line(styled("\nFor all the metrics of a cell: machine watch JOB", "dim"))
        terminal.line(styled(unranked, "yellow"))
    else:
        columns = ["~cell", ">score", ">from best", ">p", ">cost a run", ">median", ">p95", "frontier", "job"]
        terminal.table(columns, map(_cell_row, cells))
        corrected = "every pair of cells" + ", and every look" * table.is_race
        terminal.line(styled(f"\nDifferences are paired by case. p is corrected for {corrected}.", "dim"))
        for cell in (cell for cell in cells if formats.headline_metrics(cell.report)):
            terminal.line(f"{cell.key}: {', '.join(formats.leading_metrics(cell.report))}")
    if any(cell.report.discount for cell in cells):
        terminal.line(styled("The cost of a run is at the listed price, whatever tier it was made at.", "dim"))
    for cell in cells:
        if cell.dropped_after:
            interval = samples.interval(cell.report)
            terminal.line(f"{cell.key}: dropped after {plural(cell.dropped_after, 'run')}, at {interval}.")
    for note in samples.race_notes(table):
        terminal.line(note)
    for cell in cells:
        report = cell.report
        partial = [] if report.is_complete else [f"only {report.graded:,} of {report.planned:,} runs are graded."]
        echo = ["echo's figures say nothing of quality."] * is_placeholder(report.harness)
        for warning in (*partial, *samples.cell_notes(report), *echo):
            terminal.line(styled(f"{cell.key}: {warning}", "yellow"))
    terminal.facts(
        [
            ("judge", ", ".join(dict.fromkeys(judge for cell in cells for judge in cell.report.judges))),
            ("runs", samples.race_runs(table)),
            *formats.reuse_facts([cell.report for cell in cells]),
            ("cost", formats.money(job.spent, job.unpriced)),
            ("job", job.job),
        ]
    )
    race = {"is_race": True, "undecided": table.undecided} if table.is_race else {}
    refused = not all(cell.report.planned for cell in cells) or bool(race and unranked)
    return Shown({"cells": cells, "reused": sum(cell.report.reused for cell in cells), **race}, refused=refused)


def _cell_row(cell: CellResult) -> list[Cell]:
    report, gap = cell.report, cell.from_best
    return [
        cell.key,
        "–" if report.mean is None else formats.with_error(report.mean, report.stderr),
        formats.with_error(gap.difference, gap.stderr, signed=True) if gap else "best" if cell.is_best else "–",
        styled(f"{gap.p_value:.2g}", "red" if gap.is_significant else "") if gap else "",
        *_expenses(cell),
        "yes" if cell.on_frontier else "",
        (cell.job or "")[:8],
    ]


def _metrics(cell: CellResult) -> str:
    return "\n".join(formats.leading_metrics(cell.report)) or "–"


def _expenses(cell: CellResult) -> list[str]:
    return [
        "$?" if cell.cost_per_run is None else formats.money(round(cell.cost_per_run)),
        *("–" if time is None else f"{time:.2f} s" for time in (cell.report.latency_median, cell.report.latency_p95)),
    ]


def diff(terminal: Terminal, result: Diff) -> None:
    terminal.heading(f"{result.before} → {result.after}")
    kinds = {"regression": result.regressions, "fix": result.fixes, "moved": result.other_changes}
    changed = [(kind, case) for kind, cases in kinds.items() for case in cases]
    if changed:
        rows = (
            [
                kind,
                excerpt(case.id, 24),
                excerpt(case.after.input, 44),
                case.criterion or "",
                _passed(case.before),
                _passed(case.after),
            ]
            for kind, case in changed[:MOST_ROWS]
        )
        terminal.table(["change", "case", "~input", "criterion", ">before", ">after"], rows)
        terminal.line(
            styled(f"And {len(changed) - MOST_ROWS:,} more. --json has all.\n" * (len(changed) > MOST_ROWS), "dim")
        )
    unpaired = f"{result.only_before:,} graded only before, {result.only_after:,} only after"
    terminal.facts(
        [
            ("score", _finding(result.score) if result.score else None),
            *((f"  {name}", _finding(change)) for name, change in result.criteria.items() if len(result.criteria) > 1),
            *labels.difference_facts(result.corrected),
            ("changes", f"{plural(len(result.regressions), 'regression')}, {len(result.fixes):,} fixed"),
            ("unpaired", styled(unpaired, "yellow") if result.only_before or result.only_after else None),
            ("shared", result.sharing and styled(result.sharing, "yellow")),
            *(("differs", f"{name}: {old or '–'} → {new or '–'}") for name, (old, new) in result.setup.items()),
        ]
    )


def _passed(case: CaseOutcome) -> str:
    return f"{case.passed}/{len(case.scores)}"


def _finding(score: Difference) -> str:
    change = formats.with_error(score.difference, score.stderr, signed=True)
    verdict = "more than chance explains" if score.is_significant else "chance could explain it"
    means = f"{score.before:.3f} → {score.after:.3f}"
    return f"{means}, {change} over {plural(score.cases, 'case')} (p = {score.p_value:.2g}: {verdict})"


def findings(terminal: Terminal, found: Findings) -> None:
    for suite in found.suites:
        for sliced in found.slices[suite.job]:
            terminal.heading(f"{suite.key or suite.report.machine}, by {sliced.by}")
            rows = (
                [
                    excerpt(one.value, 44) or "(none)",
                    f"{one.cases:,}",
                    formats.with_error(one.mean, one.stderr),
                    f"{one.pass_rate:.1%}",
                ]
                for one in sliced.slices
            )
            terminal.table(["~value", ">cases", ">mean", ">pass rate"], rows)
    if found.diff:
        diff(terminal, found.diff)
    for shortfall in found.shortfalls:
        terminal.line(styled(shortfall, "red"))
