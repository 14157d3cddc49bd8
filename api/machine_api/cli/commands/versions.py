"""These commands list a machine's versions, and move the live one."""

from machine_api import formats
from machine_api.cli.shell import Exit, Shell
from machine_api.cli.terminal import Cell, styled
from machine_api.cli.views.comparisons import verdict
from machine_api.operations.versions import Checkout, CommitVersion, RevertVersion
from machine_api.service.improve_records import Candidate
from machine_api.service.records import Version
from machine_api.workspace.versions import Moved, Refused, Versioning, margins_given
from machine_api.workspace.working_tree import listed, named
from machine_core.models.services import is_same_model
from machine_core.records.text import excerpt, plural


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
    stand_in = "" if is_same_model(candidate.manifest.model, candidate.model) else f" (run on {candidate.model})"
    change, decision = excerpt(candidate.change + stand_in, 120), candidate.decision
    if decision is None or decision.difference is None:
        return [change, "", styled("undecided", "dim")]
    return [change, formats.with_error(decision.difference, decision.stderr, signed=True), verdict(decision)]


def commit(shell: Shell, request: CommitVersion) -> Exit:
    try:
        moved = shell.client.perform(request)
    except Refused as refusal:
        shell.terminal.note(str(refusal), "red")
        shell.terminal.document({"error": str(refusal)})
        return Exit.REFUSED
    _show(shell, moved)
    if moved.version.forced:
        shell.terminal.line(styled(f"It is recorded as forced. {moved.version.forced}", "yellow"))
    return Exit.FINISHED


def revert(shell: Shell, request: RevertVersion) -> None:
    _show(shell, shell.client.perform(request))


def checkout(shell: Shell, request: Checkout) -> None:
    _show(shell, shell.client.perform(request))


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
