"""Results as plain text."""

from machine_api.formats import criteria_rows, format_scorecard, with_error
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import Report
from machine_core.models.registry import is_placeholder
from machine_core.records.errors import MachineError
from machine_core.records.money import format_money
from machine_core.records.text import plural, printable
from machine_core.stats.gate import CriterionChange, Decision


def format_report(report: Report | Decision | Scorecard) -> str:
    """A suite's report, a candidate's, or one run's scorecard, safe to print."""
    if isinstance(report, Report):
        return printable("\n".join(_suite(report)))
    if isinstance(report, Decision):
        return printable("\n".join(_decision(report)))
    if isinstance(report, Scorecard):
        return printable(format_scorecard(report))
    raise MachineError(f"A {type(report).__name__} is no report. Give a suite's wait(), or a candidate's report.")


def _suite(report: Report) -> list[str]:
    rows = [(f"  {name}", mean) for name, mean in criteria_rows(report)]
    if report.groups:
        rows = [(group.title, with_error(group.mean, group.stderr)) for group in report.groups]
    elif report.mean is not None and report.pass_rate_interval:
        low, high = report.pass_rate_interval
        rows.insert(0, ("mean", with_error(report.mean, report.stderr)))
        rows.append(("pass rate", f"{report.pass_rate:.1%} (95% interval {low:.1%} to {high:.1%})"))
    unknown = f"unknown for {', '.join(report.unpriced)}" if report.unpriced else None
    rows += [
        ("runs", f"{report.graded:,} of {report.planned:,} graded"),
        ("cost", unknown or format_money(report.agent_cost + report.judge_cost)),
        *((plural(count, "error"), cause) for cause, count in report.error_causes.items()),
    ]
    echo = ["The echo harness only repeats the input: these figures say nothing of quality."]
    title = " · ".join(filter(None, (f"{report.machine} {report.version}", report.model, report.program)))
    return [title, *_aligned(rows), *report.warnings, *(echo if is_placeholder(report.harness) else [])]


def _decision(decision: Decision) -> list[str]:
    changes: list[tuple[str, Decision | CriterionChange]] = [("score", decision)]
    changes += [(f"  {name}", change) for name, change in decision.criteria.items()]
    rows = [
        (
            label,
            f"{one.live_mean:.3f} → {one.candidate_mean:.3f}  {with_error(one.difference, one.stderr, signed=True)}",
        )
        for label, one in changes
        if one.difference is not None
    ]
    return [f"live → candidate, on {plural(decision.paired_cases, 'case')}", *_aligned(rows), decision.reason]


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(label) for label, _ in rows), default=0)
    return [f"{label:<{width}}  {value}" for label, value in rows]
