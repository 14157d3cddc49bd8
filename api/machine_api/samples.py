"""These sentences say what the figures of a race, or of a suite that did not make every run, are worth."""

from machine_core.jobs.matrix import MatrixReport, why_unranked
from machine_core.jobs.report import Report, counted
from machine_core.models.registry import is_placeholder
from machine_core.records.text import plural

ECHO = "The echo harness only repeats the input: these figures say nothing of quality."


def interval(report: Report) -> str | None:
    if not (report.sample and report.sample.interval):
        return None
    (low, high), cases = report.sample.interval, plural(report.sample.all_cases, "case")
    basis = f"all {cases}" if report.graded_cases == report.sample.all_cases else f"{report.graded_cases:,} of {cases}"
    basis += " in random order" * (report.graded_cases < report.sample.all_cases)
    if unscored := report.sample.unscored:
        basis += f", whatever {plural(unscored, 'run')} without a score would get"
    return f"{low:.3f} to {high:.3f} (95%, of the mean, from {basis})"


def runs_made(report: Report) -> str:
    graded = f"{report.graded:,} of {report.planned:,} graded"
    return f"{graded}, of at most {report.sample.all_runs:,}" if report.sample and report.runs_not_made else graded


def missing_runs(report: Report) -> str | None:
    errors = f", and {report.errors:,} ended in an error" * bool(report.errors)
    graded = f"{report.graded:,} of {plural(report.planned, 'run')}"
    return None if report.is_complete else f"Only {graded} are graded{errors}."


def why_it_stopped(report: Report) -> str | None:
    if report.was_dropped:
        return f"It was dropped from its race after {plural(report.planned, 'run')}, so its mean may be a little low."
    if not (report.sample and report.sample.precision and report.sample.interval):
        return None
    asked = f"The precision of ±{report.sample.precision:g}"
    if report.sample.precision_reached:
        return f"{asked} was reached."
    if report.is_complete and not report.runs_not_made:
        return f"{asked} was not reached: the cases and trials ran out. It needs more cases."
    return f"{asked} has not been reached yet."


def worth(report: Report) -> str | None:
    if not (known := interval(report)) or is_placeholder(report.harness):
        return None
    return f"The interval is {known}. {why_it_stopped(report) or ''}".strip()


def cell_notes(report: Report) -> list[str]:
    """List what to know of a matrix's cell. That it has no range is said once, for the whole matrix."""
    dropped = f"It was dropped after {plural(report.planned, 'run')}, at {interval(report) or 'an unknown score'}."
    warnings = (warning for warning in report.warnings if warning != report.range_warning)
    about_all = [dropped * report.was_dropped, ECHO * is_placeholder(report.harness), missing_runs(report)]
    return [*filter(None, about_all), *counted(report.error_causes), *warnings]


def race_runs(table: MatrixReport) -> str | None:
    if not table.is_race:
        return None
    made = sum(sum(cell.report.stop_reasons.values()) for cell in table.cells)
    planned = sum(cell.report.sample.all_runs for cell in table.cells if cell.report.sample)
    return f"{made:,} of {planned:,} ({made / planned:.0%})" if planned else None


def race_notes(table: MatrixReport) -> list[str]:
    if not table.is_race or why_unranked(table.cells):
        return []
    notes = ["A dropped cell ran fewer cases, so judge it by its difference from the best, which is on those alone."]
    notes *= any(cell.dropped_after for cell in table.cells)
    if left := table.undecided:
        is_over = all(
            cell.report.is_complete and not cell.report.runs_not_made for cell in table.cells if cell.key in left
        )
        notes.append(f"These {'could not be' if is_over else 'have not yet been'} told apart: {', '.join(left)}.")
    return notes
