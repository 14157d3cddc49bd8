"""This view shows what optimize tried, and what came of it."""

from collections.abc import Iterator

from machine_api import formats
from machine_api.cli.shell import Shell
from machine_api.cli.terminal import Cell, Shown, styled
from machine_api.cli.views import comparisons
from machine_api.service.records import Job
from machine_api.workspace.versions import Versioning
from machine_api.workspace.working_tree import named
from machine_core.improve.optimize.job import Optimized
from machine_core.improve.optimize.rewriting import Round
from machine_core.records.errors import Conflict
from machine_core.records.text import excerpt, plural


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
    terminal.heading(result.conclusion)
    written = _write(shell, job, result)
    document = {**held_out.document, **result.model_dump(exclude={"gate"}), "written": written}
    return Shown(document, refused=bool(result.rounds) and not result.kept)


def _tree(rounds: list[Round], parent: int = 0, indent: str = "") -> Iterator[tuple[str, Round]]:
    """Each under the one that it rewrote. The greedy strategy's are a plain list."""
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
