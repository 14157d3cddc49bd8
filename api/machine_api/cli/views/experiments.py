"""These views show a diff, and a suite's slices."""

from machine_api import formats, labels, verdicts
from machine_api.cli.terminal import Terminal, styled
from machine_api.operations.results import Findings
from machine_core.jobs.diff import CaseOutcome, Diff, Difference
from machine_core.records.text import excerpt, plural

MOST_ROWS = 40


def diff(terminal: Terminal, result: Diff) -> None:
    terminal.heading(f"{result.before} → {result.after}")
    if changed := result.changes:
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
    terminal.facts(
        [
            *((f"  {name}" if place else "score", _finding(one)) for place, (name, one) in enumerate(result.figures)),
            *labels.difference_facts(result.corrected),
            ("changes", f"{plural(len(result.regressions), 'regression')}, {len(result.fixes):,} fixed"),
            *(("differs", f"{name}: {old} → {new}") for name, (old, new) in result.differs.items()),
        ]
    )
    for note in verdicts.diff_notes(result):
        terminal.line(styled(note, "yellow"))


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
            if sliced.regraded:
                terminal.line(styled(sliced.regraded.note, "yellow"))
    if found.diff:
        diff(terminal, found.diff)
    for shortfall in found.shortfalls:
        terminal.line(styled(shortfall, "red"))
