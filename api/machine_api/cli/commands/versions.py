"""versions, commit, revert and checkout."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from machine_api import formats
from machine_api.cli.gate_options import AllowUndo
from machine_api.cli.shell import Exit, Shell
from machine_api.cli.terminal import Cell, styled
from machine_api.cli.views.comparisons import verdict
from machine_api.service.records import Candidate, Version
from machine_api.workspace.versions import Moved, Refused, Versioning, margins_given
from machine_api.workspace.working_tree import listed, named
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt, plural

Overwrite = Annotated[bool, Option("--force", help="Overwrite edits that are stored nowhere else.")]
Yes = Annotated[bool, Option("--yes", help="Also change the files that the machine's folder links to, without asking.")]


def versions(shell: Shell, name: str) -> None:
    """A machine gets v1 from its first suite on a real model."""
    versioning, terminal = Versioning(shell.client, name), shell.terminal
    if not (live := versioning.live_or_none()):
        terminal.line(f"{versioning.name} has no version yet. It gets v1 from: machine suite {versioning.name}")
        terminal.document({"live": None, "versions": [], "candidates": [], "edits": [], "margin_given": 0})
        return
    history, candidates = list(versioning.history()), {one.id: one for one in versioning.candidates()}
    pending = [candidate for candidate in candidates.values() if candidate.status == "pending"]
    edits = versioning.edits(live.manifest.snapshot)
    margins = margins_given(history, candidates)
    given = round(sum(margins), 9)
    terminal.document(
        {"live": live.number, "versions": history, "candidates": pending, "edits": edits, "margin_given": given}
    )

    rows = (_version_row(version, candidates.get(version.candidate or "")) for version in history)
    terminal.table(["version", "made", "by", "~change", ">difference", "verdict"], rows)
    if pending:
        terminal.line()
        terminal.table(["candidate", "made", "by", "~change", ">difference", "verdict"], map(_candidate_row, pending))
    for version in history:
        if notes := [*filter(None, (version.git_commit and f"(git {version.git_commit[:10]})", version.message))]:
            terminal.line(f"v{version.number} {excerpt(' '.join(notes), 200)}")
        if version.forced:
            terminal.line(styled(f"v{version.number} was forced. {version.forced}", "yellow"))
    if margins:
        since = f"Since the last `better`, {plural(len(margins), 'commit')} on a margin"
        terminal.line(styled(f"{since} may have given away up to {given:g} of the score.", "yellow"))
    if edits:
        terminal.line(f"The working tree differs from v{live.number} in {named(edits)}.")


def _version_row(version: Version, candidate: Candidate | None) -> list[Cell]:
    label = styled(f"v{version.number} (live)", "bold") if version.live else f"v{version.number}"
    origin = _measured(candidate) if candidate else ["edits" if version.previous else "its first files", "", ""]
    return [label, formats.moment(version.created_at), version.member, *origin]


def _candidate_row(candidate: Candidate) -> list[Cell]:
    return [candidate.id, formats.moment(candidate.created_at), candidate.member, *_measured(candidate)]


def _measured(candidate: Candidate) -> list[Cell]:
    stand_in = "" if candidate.manifest.model.endswith(candidate.model) else f" (run on {candidate.model})"
    change, decision = excerpt(candidate.change + stand_in, 120), candidate.decision
    if decision is None or decision.difference is None:
        return [change, "", styled("undecided", "dim")]
    return [change, formats.with_error(decision.difference, decision.stderr, signed=True), verdict(decision)]


def commit(
    shell: Shell,
    name: str,
    candidate: Annotated[str | None, Argument(help="Its id, or the start of it. By default, the newest.")] = None,
    force: Annotated[bool, Option("--force", help="Override the gate. The version records that.")] = False,
    edits: Annotated[bool, Option("--edits", help="Commit the working tree, unmeasured. Needs --force.")] = False,
    message: Annotated[str | None, Option("--message", "-m", help="Why. The version records it.")] = None,
    allow_undo: AllowUndo = False,
    yes: Yes = False,
) -> Exit:
    """It needs `better` or `no_worse` on held-out cases, and a machine unchanged since; else it exits 1. It writes the
    candidate's files, and leaves `git commit` to you."""
    if candidate and edits:
        raise MachineError("Give a candidate or --edits, not both.")
    versioning = _versioning(shell, name, yes)
    try:
        make_live = versioning.commit_edits if edits else partial(versioning.commit, candidate)
        moved = make_live(force=force, allow_undo=allow_undo, message=message)
    except Refused as refusal:
        shell.terminal.note(str(refusal), "red")
        shell.terminal.document({"error": str(refusal)})
        return Exit.REFUSED
    _show(shell, moved)
    if moved.version.forced:
        shell.terminal.line(styled(f"It is recorded as forced. {moved.version.forced}", "yellow"))
    return Exit.FINISHED


def revert(
    shell: Shell,
    name: str,
    to: Annotated[
        int | None, Option(min=1, help="A version's number. By default, the one before the live one.")
    ] = None,
    force: Overwrite = False,
    yes: Yes = False,
) -> None:
    """That version becomes live again, and its files are written."""
    _show(shell, _versioning(shell, name, yes).revert(force=force, to=to))


def checkout(shell: Shell, name: str, force: Overwrite = False, yes: Yes = False) -> None:
    """Case files are no part of a version, and stay as they are."""
    _show(shell, _versioning(shell, name, yes).checkout(force=force))


def _versioning(shell: Shell, name: str, yes: bool) -> Versioning:
    def agree(question: str) -> bool:
        shell.terminal.note(f"{question} Yes.", "bold")
        return True

    return Versioning(shell.client, name, agree if yes else shell.terminal.ask)


def _show(shell: Shell, moved: Moved) -> None:
    version = moved.version
    shell.terminal.line(styled(f"{version.machine} v{version.number} is live.", "bold"))
    if moved.written:
        shell.terminal.line(f"Changed {named(moved.written)}.")
    if moved.differing:
        shell.terminal.line(styled(f"The working tree still differs from it in {named(moved.differing)}.", "yellow"))
    if moved.left_outside:
        rest = f"`machine checkout {version.machine} --yes` would:{listed(moved.left_outside)}"
        shell.terminal.note(f"No file outside the machine's folder was changed. {rest}", "yellow")
    files = {"written": moved.written, "edits": moved.differing, "left_outside": list(moved.left_outside.values())}
    shell.terminal.document({**dict(version), **files})
