"""These views show what a search tried, and how its finalist did on the held-out cases."""

from collections.abc import Sequence

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, Terminal, styled
from machine_api.cli.views import comparisons
from machine_api.service.records import Job, every
from machine_core.improve.evolve import pages
from machine_core.improve.evolve.job import Evolved
from machine_core.improve.evolve.revision import Revision, RevisionDetail
from machine_core.records.text import excerpt

_COLUMNS = ["", "parent", ">score", ">predicted", ">effect", ">cost a run", ">tokens", "standing", "~hypothesis"]
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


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
    terminal.heading(_conclusion(result))
    document = {**held_out.document, **result.model_dump(exclude={"gate"}), "revisions": tried}
    if result.gate is None:
        return Shown(document, refused=True, complete=True)
    return Shown(document, refused=held_out.refused, complete=result.gate.is_complete)


def _conclusion(result: Evolved) -> str:
    baseline, finalist = result.baseline.measure, result.finalist
    assert baseline
    if baseline.score == 1:
        return "Every training run passes already, so there is nothing to search for. Add harder cases."
    if not (finalist and finalist.measure and result.gate):
        return "No candidate scored above the baseline, so the held-out cases were not used."
    searched = f"{finalist.name} scored {finalist.measure.score:.3f} in the search (baseline {baseline.score:.3f})"
    decision = result.gate.decision
    if not result.gate.is_complete:
        return f"{searched}. Some held-out runs are not graded yet."
    return f"{searched}, and {decision.candidate_mean:.3f} on the held-out cases (live {decision.live_mean:.3f})."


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
