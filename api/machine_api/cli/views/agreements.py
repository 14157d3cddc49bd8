"""This shows how far two graders agree."""

from machine_api import formats, labels
from machine_api.cli import colours
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Shown, styled
from machine_api.service.records import Job
from machine_core.jobs.grade import AgreementReport
from machine_core.jobs.report import counted
from machine_core.records.text import excerpt, plural
from machine_core.stats.agreement import Agreement

_MOST_DIFFERENCES = 10


def agreed(shell: Shell, job: Job, result: AgreementReport | None, verbose: bool) -> Shown:
    if result is None:
        return Shown()
    terminal = shell.terminal
    reference = result.reference + (f" ({result.reference_model})" if result.reference_model else "")
    terminal.heading(f"{result.criterion}: its own {result.grader} against {reference}, {plural(result.runs, 'run')}")
    if result.runs:
        columns = ("threshold", "agreement", "kappa", "false passes", "false fails", "both pass", "both fail")
        terminal.table([f">{column}" for column in columns], map(_row, result.thresholds))
        terminal.line(styled(f"A false pass is a run that its own grader passes and {result.reference} fails.", "dim"))
        costs = f"own {formats.money(result.own_cost)}, {result.reference} {formats.money(result.reference_cost)}"
        terminal.line(f"Cost a run: {costs}.")
    if result.corrected:
        terminal.facts(labels.score_facts({result.criterion: result.corrected}))
    elif result.suite and result.reference == "feedback":
        remedy = f"For a corrected score, draw some: machine labels sample {result.suite} --out FILE"
        terminal.line(styled(f"None of these runs was labelled as part of a random sample. {remedy}", "yellow"))
    for errors in counted(result.error_causes):
        terminal.line(styled(errors, "red"))
    shown = result.differences if verbose else result.differences[:_MOST_DIFFERENCES]
    for one in shown:
        terminal.heading(f"run {one.run}: {excerpt(one.input, 60)}")
        terminal.line("  ", colours.score(one.own.value), f" own: {one.own.reason}")
        terminal.line("  ", colours.score(one.reference.value), f" {result.reference}: {one.reference.reason}")
    if len(shown) < result.differing:
        more = "" if verbose else " --verbose shows more."
        terminal.line(styled(f"\nThey differ on {plural(result.differing, 'run')} in all.{more}", "dim"))
    return Shown(dict(result))


def _row(at: Agreement) -> list[str]:
    return [
        f"{at.threshold:.2f}",
        f"{at.agreement:.1%}",
        "–" if at.kappa is None else f"{at.kappa:.2f}",
        _share(at.false_passes, at.false_pass_rate),
        _share(at.false_fails, at.false_fail_rate),
        f"{at.both_pass:,}",
        f"{at.both_fail:,}",
    ]


def _share(count: int, rate: float | None) -> str:
    return "–" if rate is None else f"{count:,} ({rate:.1%})"
