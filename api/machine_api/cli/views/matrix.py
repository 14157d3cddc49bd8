"""This view shows a matrix's table."""

from machine_api import formats, samples, verdicts
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, styled
from machine_api.cli.views.outcome import say_verdict
from machine_api.service.records import Job
from machine_api.verdicts.matrix import of_matrix
from machine_core.jobs.matrix import CellResult, MatrixReport, why_unranked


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
        for note in samples.cell_notes(cell.report):
            terminal.line(styled(f"{cell.key}: {note}", "yellow"))
    for note in samples.race_notes(table):
        terminal.line(note)
    terminal.facts(
        [
            ("judge", ", ".join(dict.fromkeys(judge for cell in cells for judge in cell.report.judges))),
            ("runs", samples.race_runs(table)),
            *formats.reuse_facts([cell.report for cell in cells]),
            ("cost", formats.money(job.spent, job.unpriced)),
            ("job", job.job),
        ]
    )
    if (verdict := of_matrix(table)).has_figures:
        say_verdict(terminal, verdict)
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
    times = cell.report.latency_median, cell.report.latency_p95
    return [verdicts.cost_a_run(cell.report), *map(formats.seconds, times)]
