"""These views show why runs failed, how a model answered a question about them, and which suite a judge prefers."""

from machine_api import formats, readings, verdicts
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Shown, Terminal, styled
from machine_api.cli.views.failures import causes_table, examples, quotes
from machine_api.service.records import Job
from machine_core.jobs.explain.explanation import Explanation
from machine_core.jobs.explain.job import UNREAD
from machine_core.jobs.explain.question import Answers
from machine_core.jobs.preference import Preference
from machine_core.records.text import excerpt, plural

_MOST_GROUPS = 10


def explanation(terminal: Terminal, found: Explanation, job: str, verbose: bool) -> None:
    """`job` is the one that leads to the runs of a group."""
    for one in filter(None, (found.before, found)):
        terminal.line(styled(f"Job {one.suite}: {one.failed:,} of {plural(one.graded, 'graded run')} failed.", "bold"))
    if found.changes:
        terminal.line()
        rows = ([one.cause, f"{one.before:,}", f"{one.after:,}", readings.growth(one.rate)] for one in found.changes)
        terminal.table(["~cause", ">before", ">after", "~on the same cases"], rows)
    if not (shown := found.groups if verbose else found.groups[:_MOST_GROUPS]):
        return
    terminal.line()
    causes_table(terminal, shown, f"cause in {found.suite}" if found.before else "cause")
    if rest := found.groups[len(shown) :]:
        others = f"{plural(sum(one.runs for one in rest), 'run')} had {plural(len(rest), 'other cause')}"
        terminal.line(styled(f"{others}. -v and --json have all.", "dim"))
    examples(terminal, shown)
    # The causes of two suites are found together, so the free numbers hold only for one suite.
    if found.model or not found.before:
        terminal.line(styled(f"\nFor the runs of a group: machine runs --job {job} --cause NUMBER", "dim"))


def explained(shell: Shell, job: Job, found: Explanation | None, verbose: bool) -> Shown:
    if found is None:
        return Shown()
    explanation(shell.terminal, found, job.job, verbose)
    _spent(shell.terminal, job, found.model)
    return Shown(found.without_members().model_dump(), refused=[group.cause for group in found.groups] == [UNREAD])


def answered(shell: Shell, job: Job, found: Answers | None, verbose: bool) -> Shown:
    if found is None:
        return Shown()
    terminal = shell.terminal
    terminal.heading(found.question)
    terminal.facts(readings.answer_facts(found))
    for group in (group for group in found.groups if group.cause == "yes"):
        quotes(terminal, group)
        terminal.line(styled(f"For all of them: machine runs --job {job.job} --cause yes", "dim"))
    _spent(terminal, job, found.model)
    return Shown(found.without_members().model_dump(), refused=found.rate is None)


def preferred(shell: Shell, job: Job, found: Preference | None, verbose: bool) -> Shown:
    if found is None:
        return Shown()
    terminal = shell.terminal
    terminal.heading(f"{found.before} → {found.after}")
    terminal.line(f"{verdicts.of_preference(found).headline}.")
    terminal.facts(readings.preference_facts(found))
    for outcome, pairs in {"won": found.won, "lost": found.lost}.items():
        for pair in pairs:
            where = f"  {outcome} case {excerpt(pair.case, 24)}, runs {pair.before} and {pair.after}  "
            terminal.line(styled(where, "dim"), pair.reason)
    _spent(terminal, job)
    return Shown(dict(found), refused=found.win_rate.mean is None)


def _spent(terminal: Terminal, job: Job, model: str | None = None) -> None:
    terminal.line()
    terminal.facts([("read by", model), ("cost", formats.money(job.spent, job.unpriced)), ("job", job.job)])
