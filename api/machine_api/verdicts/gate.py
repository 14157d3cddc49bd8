"""These sentences say what the gate decided, and what has become of a candidate and of its version."""

from machine_api import formats, samples
from machine_api.service.improve_records import Candidate, VersionHistory
from machine_api.service.records import Version, VersionEntry
from machine_api.verdicts import Conclusion
from machine_core.improve.gate.compare import Comparison
from machine_core.models.registry import is_placeholder
from machine_core.models.services import is_same_model
from machine_core.records.text import excerpt, plural
from machine_core.stats.gate import Decision, describe_savings

_FATES = {"live": "", "replaced": ", and a later version replaced it", "reverted": ", and was reverted"}
_HEADLINES = {
    "passed": ("better", "It passed the gate, and can be committed"),
    "refused": ("inconclusive", "It has not passed the gate"),
    "outdated": ("outdated", "It is out of date"),
    "withdrawn": ("withdrawn", "It was withdrawn"),
    "measuring": ("running", "The gate is measuring it"),
    "unfinished": ("paused", "Some of the gate's runs ended in an error"),
    "paused": ("paused", "Its job was paused during the gate"),
    "cancelled": ("cancelled", "Its job was cancelled during the gate"),
    "failed": ("failed", "Its job failed during the gate"),
}


def of_comparison(decision: Decision | None, *, is_complete: bool = True) -> Conclusion:
    """It sets the working tree against a revision, and makes no candidate."""
    if decision is None:
        return Conclusion("paused", "It is not decided yet", "The two sides have not been run to the end.")
    if not is_complete:
        return Conclusion("paused", "It is not decided yet", decision.reason)
    headline = {
        "better": "The working tree is better",
        "no_worse": "The working tree is no worse",
        "worse": "The working tree is worse",
        "inconclusive": "The comparison is inconclusive",
    }[decision.verdict]
    if worse := [name for name, change in decision.criteria.items() if change.worse and decision.verdict != "worse"]:
        return Conclusion("worse", f"The working tree is worse on {excerpt(', '.join(worse))}", decision.reason)
    return Conclusion(decision.verdict, headline, decision.reason)


def of_candidate(candidate: Candidate) -> Conclusion:
    decision = candidate.decision
    sentence = decision.reason if decision else "It has no verdict, since the two sides have not been run to the end."
    if version := candidate.version:
        headline = f"It {'was forced' if version.forced else 'went'} live as v{version.number}{_FATES[version.state]}"
        return Conclusion("paused" if version.forced or version.reverted else "committed", headline, sentence)
    status, headline = _HEADLINES[candidate.state]
    is_worse = candidate.state == "refused" and decision and decision.verdict == "worse"
    return Conclusion("worse" if is_worse else status, headline, sentence)


def candidate_notes(candidate: Candidate) -> list[str]:
    """Say why it is in its state, where its verdict does not."""
    if candidate.version:
        return _about_version(candidate.version, known=of_candidate(candidate).sentence)
    if candidate.status == "outdated":
        return [candidate.objection("") or ""]
    if candidate.status == "withdrawn":
        return ["It scored lower on the held-out cases, so the job that made it took it back."]
    objection = candidate.decision and candidate.objection(candidate.against)
    return [objection] if objection and objection != of_candidate(candidate).sentence else []


def commit_command(candidate: Candidate) -> str | None:
    return f"machine commit {candidate.machine} {candidate.id}" if candidate.state == "passed" else None


def change_of(candidate: Candidate) -> str:
    is_own_model = is_same_model(candidate.manifest.model, candidate.model)
    return candidate.change + f" (run on {candidate.model})" * (not is_own_model)


def comparison_notes(result: Comparison) -> list[str]:
    """List what to know of a comparison besides its verdict. None of this quotes a case."""
    saved = f" The rest would have cost about {formats.money(result.cost_saved)}." * bool(result.cost_saved)
    early = [result.decision.early_stop_note + saved] if result.decision.skipped_cases else []
    return [*[samples.ECHO] * is_placeholder(result.candidate.harness), *early]


def origin(history: VersionHistory, version: Version) -> str:
    candidate = history.candidate_of(version)
    return change_of(candidate) if candidate else "edits" if version.previous else "its first files"


def version_notes(history: VersionHistory, version: Version) -> list[str]:
    """List why it was made, what has become of it, and how far to trust its gain."""
    notes = _about_version(version)
    if decision := (candidate := history.candidate_of(version)) and candidate.decision:
        if decision.verdict == "no_worse":
            notes.append(f"It passed on a margin of {decision.margin:g}, and is {describe_savings(decision.savings)}.")
        if decision.skipped_cases:
            notes.append(decision.early_stop_note)
    return notes


def _about_version(version: VersionEntry, known: str = "") -> list[str]:
    notes = [f"{version.member} wrote: {excerpt(version.message, 2000)}"] if version.message else []
    if version.git_commit:
        notes.append(f"It was made at git commit {version.git_commit[:10]}.")
    if version.forced:
        notes.append(f"It was forced by {version.member}. {version.forced.removeprefix(known).strip()}".strip())
    if undone := version.reverted:
        when = f" to v{undone.to} by {undone.member} on {formats.moment(undone.at)}" if undone.at else ""
        notes.append(f"It was reverted{when}.")
    return notes


def margin_warning(history: VersionHistory) -> str | None:
    if not (margins := history.margins):
        return None
    commits = f"{plural(len(margins), 'commit')} on a margin"
    return f"Since the last clear gain, {commits} may have given away up to {round(sum(margins), 9):g} of the score."
