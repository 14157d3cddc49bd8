"""A verdict says what a candidate lost on each criterion, and why a `max_loss` holds it back."""

from collections.abc import Mapping

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.text import excerpt, plural
from machine_core.stats.evidence import Evidence
from machine_core.stats.paired import Threshold, half_interval
from machine_core.stats.power import cases_needed


class CriterionChange(Record):
    live_mean: float
    candidate_mean: float
    difference: float
    stderr: float | None
    worse: bool
    cases: int | None = Field(None, description="How many it applies to.")
    low: float | None = Field(None, description="With `high`, the difference's 95% interval.")
    high: float | None = None
    max_loss: float | None = None
    within_max_loss: bool | None = Field(None, description="Whether the loss is shown to be under `max_loss`.")

    @property
    def is_objection(self) -> bool:
        return self.worse or self.within_max_loss is False

    @property
    def limit_note(self) -> str:
        return (
            f"{'within' if self.within_max_loss else 'may exceed'} max_loss {self.max_loss:g}" if self.max_loss else ""
        )

    def fall(self, name: str) -> str:
        return describe_fall(name, self.live_mean, self.candidate_mean, self.stderr, self.cases or 0)


def criterion_changes(evidence: Evidence, bar: Threshold, share: float) -> dict[str, CriterionChange]:
    worse, unproven = evidence.worse_criteria(bar), evidence.unproven_limits(bar.part(share))
    changes = {}
    for name, gain in evidence.criteria.items():
        low, high = _interval(gain.difference, gain.stderr, len(gain.pairs)) or (None, None)
        changes[name] = CriterionChange(
            live_mean=gain.live_mean,
            candidate_mean=gain.candidate_mean,
            difference=gain.difference,
            stderr=gain.stderr,
            worse=name in worse,
            cases=len(gain.pairs),
            low=low,
            high=high,
            max_loss=evidence.max_losses.get(name),
            within_max_loss=name not in unproven if name in evidence.max_losses else None,
        )
    return changes


def fallen(changes: Mapping[str, CriterionChange]) -> list[str]:
    """The one that fell furthest comes first."""
    return sorted((name for name in changes if changes[name].difference < 0), key=lambda name: changes[name].difference)


def _interval(difference: float, stderr: float | None, cases: int) -> tuple[float, float] | None:
    half = half_interval(stderr, cases)
    return None if half is None else (max(-1, difference - half), min(1, difference + half))


def describe_fall(name: str, before: float, after: float, stderr: float | None, cases: int) -> str:
    if not (ends := _interval(after - before, stderr, cases)):
        spread = "on its only case"
    elif not stderr:
        spread = f"alike on each of {plural(cases, 'case')}"
    else:
        spread = f"95% interval {ends[0]:+.3f} to {ends[1]:+.3f}"
    return f"'{excerpt(name)}' fell from {before:.3f} to {after:.3f} ({after - before:+.3g}, {spread})."


def cases_to_prove(evidence: Evidence, name: str, bar: Threshold) -> int | None:
    """Count the cases in all that would show the loss to be under its limit, if the loss seen is the true one."""
    claim = evidence.with_max_losses.get(name)
    if claim is None or claim.difference <= 0 or not (needed := cases_needed(claim, bar)):
        return None
    return -(-needed * len(evidence.matches) // len(claim.pairs))  # It may apply to only some of them.


def describe_unproven(evidence: Evidence, name: str, bar: Threshold, is_cut_short: bool) -> str:
    """Say that the loss may be over its limit, and what would settle that."""
    doubt = f"It is not shown to lose less than {evidence.max_losses[name]:g} on '{excerpt(name)}', as max_loss demands"
    if (claim := evidence.with_max_losses.get(name)) is None:
        return f"{doubt}: no case was graded on that criterion. It takes cases that it applies to."
    if claim.difference <= 0:
        return f"{doubt}: it lost at least that much here. It takes a candidate that does better on that criterion."
    odds = bar.odds(claim.largest_p)
    doubt += f" (under {bar.min_z:g} standard errors inside it)." if bar.admits(claim.largest_p) else f" ({odds})."
    if is_cut_short:
        return doubt
    if needed := cases_to_prove(evidence, name, bar):
        return f"{doubt} About {needed:,} cases in all would settle that."
    return f"{doubt} Its loss is too near the limit for more cases to settle that."
