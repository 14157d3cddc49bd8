"""These views show what `optimize` or `evolve` tried, and how its finalist did on the held-out cases."""

from collections.abc import Iterator, Sequence

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, Terminal, styled
from machine_api.cli.views import comparisons
from machine_api.service.records import Job, every
from machine_api.verdicts.searches import of_search
from machine_api.workspace.versions import Versioning
from machine_api.workspace.working_tree import named
from machine_core.improve.evolve import pages
from machine_core.improve.evolve.job import Evolved
from machine_core.improve.evolve.revision import Revision, RevisionDetail
from machine_core.improve.optimize.job import Optimized
from machine_core.improve.optimize.rewriting import Round
from machine_core.records.errors import Conflict
from machine_core.records.text import excerpt, plural

_COLUMNS = ["", "parent", ">score", ">predicted", ">effect", ">cost a run", ">tokens", "standing", "~hypothesis"]
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def optimized(shell: Shell, job: Job, result: Optimized | None, verbose: bool) -> Shown:
    if result is None:
        return Shown(comparisons.NO_DECISION)
    terminal = shell.terminal
    terminal.heading(f"{job.machine} {job.version} on its training cases")
    rows = ([label, *_round(tried, verbose)] for label, tried in _tree(result.rounds))
    terminal.table(["round", ">mean", "~rewrite"], [["baseline", f"{result.baseline:.3f}", ""], *rows])
    terminal.line(f"The search took {plural(result.rollouts, 'run')}." if result.rollouts else "")
    if result.training:
        gain = formats.with_error(result.training.difference or 0, result.training.stderr, signed=True)
        terminal.line(f"\nThe best against the baseline, both run afresh: {gain}")
    held_out = comparisons.gate(shell, job, result.gate, verbose)
    terminal.heading(of_search(result))
    written = _write(shell, job, result)
    document = {**held_out.document, **result.model_dump(exclude={"gate"}), "written": written}
    return Shown(document, refused=bool(result.rounds) and not result.kept)


def _tree(rounds: list[Round], parent: int = 0, indent: str = "") -> Iterator[tuple[str, Round]]:
    """Show each rewrite under the one that it rewrote. The greedy strategy's are a plain list."""
    children = [(number, tried) for number, tried in enumerate(rounds, 1) if (tried.parent or 0) == parent]
    for number, tried in children:
        branch, trunk = ("└ ", "  ") if number == children[-1][0] else ("├ ", "│ ")
        yield f"{'' if tried.parent is None else indent + branch}{number}", tried
        yield from _tree(rounds, number, indent + trunk)


def _round(tried: Round, verbose: bool) -> list[Cell]:
    if tried.problem:
        return ["–", styled(f"Unusable: {tried.problem}.", "yellow")]
    return [
        "dropped" if tried.mean is None else f"{tried.mean:.3f}",
        tried.instructions if verbose else excerpt(tried.instructions, 70),
    ]


def _write(shell: Shell, job: Job, result: Optimized) -> list[str]:
    """`resume` and `watch` write the rewrite too, but not for another member's job or an old one."""
    if not (result.kept and result.rewrite and shell.client.is_ours(job)):
        return []
    if result.gate and shell.service.versions.candidate(result.gate.candidate_id).status != "pending":
        return []
    try:
        written = Versioning(shell.client, job.machine).write(result.base, result.rewrite.snapshot)
    except Conflict as conflict:
        shell.terminal.note(f"{conflict} To read the rewrite: machine watch {job.job} --verbose", "yellow")
        return []
    if written:
        shell.terminal.line(f"Wrote {named(written)}. `git diff` shows the change.")
    return written


def evolved(shell: Shell, job: Job, result: Evolved | None, verbose: bool) -> Shown:
    terminal = shell.terminal
    tried = list(every(lambda cursor: shell.service.archive.find(job.project, job.machine, job.job, cursor)))
    if tried:
        terminal.heading(f"{job.machine} {job.version} on its training cases")
        revisions(terminal, tried)
    if result is None:
        return Shown({**comparisons.NO_DECISION, "revisions": tried})
    for setback in result.setbacks:
        terminal.line(styled(setback, "yellow"))
    held_out = comparisons.gate(shell, job, result.gate, verbose)
    terminal.heading(of_search(result))
    document = {**held_out.document, **result.model_dump(exclude={"gate"}), "revisions": tried}
    if result.gate is None:
        return Shown(document, refused=True, complete=True)
    return Shown(document, refused=held_out.refused, complete=result.gate.is_complete)


def revisions(terminal: Terminal, found: Sequence[Revision]) -> None:
    terminal.table(_COLUMNS, map(_row, found))
    if len({revision.conditions for revision in found}) > 1:
        terminal.line(
            styled("\nThe cases, models or rubric differ between searches, so not all scores compare.", "dim")
        )


def _row(revision: Revision) -> list[Cell]:
    measure = revision.measure
    return [
        revision.name,
        f"r{revision.parent}" if revision.parent else "",
        formats.with_error(measure.score, measure.stderr) if measure else "–",
        *("" if change is None else f"{change:+.3f}" for change in (revision.predicted, revision.effect)),
        formats.money(measure.cost if measure else None),
        f"{measure.tokens:,.0f}" if measure else "–",
        styled(revision.standing, "green" if revision.on_frontier else "yellow" if revision.problem else ""),
        excerpt(revision.hypothesis, 70),
    ]


def one_revision(terminal: Terminal, detail: RevisionDetail) -> None:
    revision = detail.revision
    terminal.line(pages.about(revision))
    terminal.facts(
        [
            ("its runs", revision.suite and f"machine runs --job {revision.suite}"),
            ("its proposer", revision.proposer_run and f"machine show {revision.proposer_run}"),
        ]
    )
    if detail.diff:
        terminal.line()
        for line in detail.diff.splitlines():
            terminal.line(styled(line, _DIFF_STYLES.get(line[:1], "")))
        return
    for path, text in detail.files.items():
        terminal.heading(path)
        terminal.line(text.rstrip())
