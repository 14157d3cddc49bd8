"""These views show failed runs in groups, one for each cause."""

from collections.abc import Sequence

from machine_api.cli.terminal import Terminal, styled
from machine_core.jobs.failures import FailureGroup, Failures
from machine_core.records.text import excerpt, plural

_IN_A_REPORT = 5


def causes_table(terminal: Terminal, groups: Sequence[FailureGroup], title: str = "cause") -> None:
    rows = ([str(number), one.cause, f"{one.runs:,}", f"{one.share:.0%}"] for number, one in enumerate(groups, 1))
    terminal.table([">#", f"~{title}", ">runs", ">share"], rows)


def largest_causes(terminal: Terminal, failures: Failures, job: str) -> None:
    terminal.line()
    if not failures.groups:
        return terminal.line(styled(f"For the causes of {failures.failed:,} failures: machine explain {job}", "dim"))
    causes_table(terminal, shown := failures.groups[:_IN_A_REPORT], f"why {plural(failures.failed, 'run')} failed")
    rest = failures.failed - sum(group.runs for group in shown)
    others = f"{plural(rest, 'run')} had other causes. " * bool(rest)
    return terminal.line(styled(f"{others}For examples: machine explain {job}", "dim"))


def examples(terminal: Terminal, groups: Sequence[FailureGroup]) -> None:
    for number, group in enumerate(groups, 1):
        terminal.heading(f"{number}. {group.cause}")
        quotes(terminal, group)


def quotes(terminal: Terminal, group: FailureGroup) -> None:
    for one in group.examples:
        terminal.line(styled(f"  run {one.run}, case {excerpt(one.case, 24)}  ", "dim"), one.quote)
