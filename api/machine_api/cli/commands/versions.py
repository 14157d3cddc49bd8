"""These commands list a machine's versions, and move the live one."""

from machine_api import formats
from machine_api.cli.shell import Exit, MachineArgument, Shell
from machine_api.cli.terminal import Cell, styled
from machine_api.cli.views.comparisons import verdict
from machine_api.operations.versions import Checkout, CommitVersion, RevertVersion
from machine_api.service.improve_records import Candidate, VersionHistory
from machine_api.service.records import Measurement, Version
from machine_api.verdicts import gate
from machine_api.workspace.versions import Moved, Refused, Versioning
from machine_api.workspace.working_tree import listed, named
from machine_core.records.text import excerpt, plural


def versions(shell: Shell, name: MachineArgument) -> None:
    """A machine gets its first version, v1, from its first suite on a real model."""
    versioning, terminal = Versioning(shell.client, name), shell.terminal
    if not (live := versioning.live_or_none()):
        terminal.line(f"{versioning.name} has no version yet. It gets v1 from: machine suite {versioning.name}")
        known: dict[str, object] = {"live": None, "versions": [], "scores": {}, "candidates": []}
        terminal.document({**known, "edits": [], "margin_given": 0})
        return
    history = shell.service.versions.history(live.project, live.machine)
    pending = [candidate for candidate in versioning.candidates() if candidate.status == "pending"]
    edits, scores = versioning.edits(live.manifest.snapshot), next(iter(history.scores.values()), {})
    figures = {
        number: {"job": one.job, "mean": one.report.mean, "stderr": one.report.stderr, "cases": one.cases}
        for number, one in scores.items()
    }
    known = {"live": live.number, "versions": history.versions, "scores": figures, "candidates": pending}
    terminal.document({**known, "edits": edits, "margin_given": round(sum(history.margins), 9)})

    rows = (_version_row(history, version, scores.get(version.number)) for version in history.versions)
    terminal.table(["version", "made", "by", "~change", ">score", ">difference", "verdict"], rows)
    for one in list(scores.values())[:1]:
        terminal.line(styled(f"The scores are on the same {one.size}.", "dim"))
    for version in history.versions:
        for note in gate.version_notes(history, version):
            terminal.line(f"v{version.number}: {note}")
    if warning := gate.margin_warning(history):
        terminal.line(styled(warning, "yellow"))
    if pending:
        terminal.line()
        columns = ["candidate", "made", "by", "~change", "state", ">difference", "verdict"]
        terminal.table(columns, map(_candidate_row, pending))
    for candidate in pending:
        if candidate.job_reason and not candidate.decision:
            terminal.line(f"{candidate.id}: {gate.of_candidate(candidate).headline}. {candidate.job_reason}")
    if edits:
        terminal.line(f"The working tree differs from v{live.number} in {named(edits)}.")


def _version_row(history: VersionHistory, version: Version, score: Measurement | None) -> list[Cell]:
    state = f" ({version.state})" * (version.state != "replaced")
    return [
        styled(f"v{version.number}{state}", "bold" * version.live),
        formats.moment(version.created_at),
        version.member,
        excerpt(gate.origin(history, version), 120),
        formats.with_error(score.report.mean or 0, score.report.stderr) if score else "–",
        *_decided(history.candidate_of(version)),
    ]


def _candidate_row(candidate: Candidate) -> list[Cell]:
    made = candidate.id, formats.moment(candidate.created_at), candidate.member
    return [*made, excerpt(gate.change_of(candidate), 120), candidate.state, *_decided(candidate)]


def _decided(candidate: Candidate | None) -> list[Cell]:
    if not (candidate and (decision := candidate.decision) and decision.difference is not None):
        return ["", ""]
    return [formats.with_error(decision.difference, decision.stderr, signed=True), verdict(decision)]


def commit(shell: Shell, request: CommitVersion) -> Exit:
    try:
        moved = shell.client.perform(request)
    except Refused as refusal:
        shell.terminal.note(str(refusal), "red")
        shell.terminal.document({"error": str(refusal)})
        return Exit.REFUSED
    _show(shell, moved)
    decision = moved.version.candidate and shell.service.versions.candidate(moved.version.candidate).decision
    if decision and not moved.version.forced:
        before = f"v{moved.version.previous} scored {decision.live_mean:.3f}"
        cases = plural(decision.paired_cases, "held-out case")
        shell.terminal.line(f"It scored {decision.candidate_mean:.3f} on {cases}, where {before}.")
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
