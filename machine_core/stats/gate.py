"""The gate decides whether a candidate is really better than the live version. docs/reasons/gate.md gives its rules."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from statistics import NormalDist, fmean
from typing import NamedTuple

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.text import excerpt, plural
from machine_core.stats.evidence import LEAST_SAVING, PASSING, Evidence, Gain, Verdict
from machine_core.stats.losses import CriterionChange as CriterionChange
from machine_core.stats.losses import cases_to_prove, criterion_changes, describe_unproven, fallen
from machine_core.stats.paired import UNSEEN_CASES, Paired, Threshold
from machine_core.stats.power import cases_needed

_FIRST_LOOK = 25
_LATEST_LOOK = 0.8  # of the cases; a later one could save little
_EARLY_SHARE = 0.05
_HOPELESS = 0.01
_NORMAL = NormalDist()


class CaseChange(Record):
    id: str
    input: str
    live_mean: float
    candidate_mean: float
    difference: float


class Decision(Record):
    """Differences are the candidate less the live version, over the cases graded on both sides.

    With no such case the figures are None, and with only one the standard errors are.
    """

    verdict: Verdict
    reason: str
    difference: float | None = None
    stderr: float | None = None
    p_value: float = Field(1.0, description="The largest of the tests', one-sided the way the difference lies.")
    alpha: float
    attempt: int
    live_mean: float | None = None
    candidate_mean: float | None = None
    paired_cases: int = 0
    cases_needed: int | None = Field(None, description="Roughly how many in all would settle it, if any number would.")
    criteria: dict[str, CriterionChange] = Field(default_factory=dict)
    fell: list[str] = Field(default_factory=list, description="The criteria whose mean is lower, clearly or not.")
    cases: list[CaseChange] = Field(default_factory=list, description="Those that moved most come first.")
    margin: float = Field(0, description="The loss that `no_worse` allows. That verdict's p-value is about this.")
    savings: dict[str, float] = Field(default_factory=dict, description="With a margin: the share clearly saved.")
    skipped_cases: int = Field(0, description="How many an early stop left out.")

    @property
    def figures(self) -> list[tuple[str, CriterionChange]]:
        """List the change of the score, and then of each criterion."""
        if self.difference is None:
            return []
        same = self.model_dump(include={"live_mean", "candidate_mean", "difference", "stderr"})
        score = CriterionChange(**same, worse=self.verdict == "worse", cases=self.paired_cases)
        return [("Overall score", score), *self.criteria.items()]

    @property
    def early_stop_note(self) -> str:
        cases = self.paired_cases + self.skipped_cases
        change = "loss" if (self.difference or 0) < 0 else "gain"
        return (
            f"The gate stopped early, after {self.paired_cases:,} of {cases:,} cases, which saved "
            f"{self.skipped_cases / cases:.0%} of the runs. The verdict allows for that, but a {change} measured at "
            "an early stop runs high, so the true one may be somewhat smaller."
        )


def decide(evidence: Evidence, attempt: int, min_z: float, share: float = 1, skipped: int = 0) -> Decision:
    """`attempt` counts the candidates measured against this live version on these cases, this one included.

    A pass may use only `share` of α. `skipped` counts the cases that an early stop left out.
    """
    bar = Threshold.at(attempt, min_z)
    if not evidence.matches:
        reason = "Inconclusive: no case was graded on both sides."
        return Decision(verdict="inconclusive", reason=reason, alpha=bar.alpha, attempt=attempt)

    overall, verdict, worse = evidence.overall, evidence.verdict(bar, share), evidence.worse_criteria(bar)
    savings = evidence.savings(bar.part(share)) if evidence.margin else {}
    # With a saving in hand, what is left to show is that the loss is within the margin.
    is_on_margin = savings and verdict in ("no_worse", "inconclusive") and evidence.with_margin.difference > 0
    claim = evidence.with_margin if is_on_margin else overall
    tested = bar.part(share) if claim.difference > 0 else bar
    needed = None
    unproven = evidence.unproven_limits(bar.part(share)) if verdict == "inconclusive" else []
    if verdict == "no_worse":
        reason = f"No worse: {_finding(overall)}. Any loss is under {evidence.margin:g} ({_odds(claim, tested)})"
        reason += f", and it is {describe_savings(savings)}."
    elif verdict != "inconclusive":
        reason = f"{verdict.capitalize()}: {_finding(overall)}, which is more than chance explains"
        reason += f" ({_odds(claim, tested)})."
    elif claim.is_shown(tested):
        objection = _objection(worse, evidence.is_fully_graded)
        reason = f"Inconclusive: {_finding(overall)}. {objection or ''}".rstrip()
        needed = None if objection or skipped else len(evidence.matches)  # Only a `max_loss` asks for more.
    else:
        # More cases would not clear a criterion that is worse.
        if not skipped and (claim.difference < 0 or not worse):
            needed = cases_needed(claim, tested)
        doubt = _doubt(claim, tested, evidence.margin if is_on_margin else 0)
        outlook = _objection(worse, evidence.is_fully_graded) or _outlook(claim, needed, skipped)
        reason = f"Inconclusive: {_finding(overall)}{doubt}. {outlook}"
        if evidence.margin and not savings:
            reason += f" The margin does not apply, since it is not clearly {LEAST_SAVING:.0%} cheaper or faster."

    if unproven and needed and claim.difference > 0:
        counts = [cases_to_prove(evidence, name, tested) for name in unproven]
        needed = max(needed, *filter(None, counts)) if all(counts) else None
    criteria = criterion_changes(evidence, bar, share)
    fell = fallen(criteria)
    doubts = [describe_unproven(evidence, name, bar.part(share), bool(skipped)) for name in unproven]

    return Decision(
        verdict=verdict,
        reason=" ".join([reason, *(_fall(name, criteria[name], verdict) for name in fell), *doubts]),
        difference=overall.difference,
        stderr=overall.stderr,
        p_value=claim.largest_p,
        alpha=tested.alpha,
        attempt=attempt,
        live_mean=overall.live_mean,
        candidate_mean=overall.candidate_mean,
        paired_cases=len(evidence.matches),
        cases_needed=needed,
        criteria=criteria,
        fell=fell,
        cases=case_changes(evidence),
        margin=evidence.margin,
        savings=savings,
        skipped_cases=skipped,
    )


def describe_savings(savings: Mapping[str, float]) -> str:
    return " and ".join(f"{part:.0%} {name}" for name, part in savings.items())


def _fall(name: str, change: CriterionChange, verdict: Verdict) -> str:
    """After a pass, a fall that may be noise must not read as though it undid the verdict."""
    may_be_chance = verdict in PASSING and change.high is not None and change.high > 0
    return change.fall(name) + " Chance could explain that fall." * may_be_chance


def case_changes(evidence: Evidence, criterion: str | None = None) -> list[CaseChange]:
    """List each case's change in its score, or on one criterion. Those that moved most come first."""
    gain, matches = evidence.overall, evidence.matches
    if criterion is not None:
        gain = evidence.criteria[criterion]
        matches = [match for match in matches if all(side.criteria.get(criterion) for side in match)]
    changes = (
        CaseChange(
            id=match.live.id,
            input=match.live.input,
            live_mean=fmean(pair.live),
            candidate_mean=fmean(pair.candidate),
            difference=difference,
        )
        for match, pair, difference in zip(matches, gain.pairs, gain.differences, strict=True)
    )
    return sorted(changes, key=lambda change: -abs(change.difference))


def _objection(worse: Sequence[str], is_fully_graded: bool) -> str | None:
    """Say what bars a promotion, however much higher the candidate scores."""
    if worse:
        named = ", ".join(f"'{excerpt(name)}'" for name in worse)
        return f"It is worse on {named}, and no gain elsewhere makes up for that."
    if not is_fully_graded:
        return "It cannot pass until both sides are fully graded, on the same cases and criteria."
    return None


def _finding(overall: Paired) -> str:
    cases = plural(len(overall.pairs), "case")
    if not overall.difference:
        return f"both sides score the same over {cases}"
    stderr = "" if overall.stderr is None else f" ± {overall.stderr:.2g}"
    direction = "higher" if overall.difference > 0 else "lower"
    return f"the candidate scores {abs(overall.difference):.3g}{stderr} {direction} over {cases}"


def _doubt(claim: Gain, bar: Threshold, margin: float) -> str:
    if not claim.difference:
        return ""
    if claim.stderr is None:
        return ", which says nothing about other cases"
    if bar.admits(claim.largest_p):
        return f", which is less than {bar.min_z:g} standard errors{' inside the margin' if margin else ''}"
    if margin:
        return f", which does not rule out a loss of {margin:g} ({_odds(claim, bar)})"
    if not bar.admits(claim.unseen_failure_p) and claim.difference > 0 and bar.admits(claim.p_value):
        return f", which a rare failure that these cases missed could outweigh ({_odds(claim, bar)})"
    return f", which could be chance ({_odds(claim, bar)})"


def _odds(claim: Gain, bar: Threshold) -> str:
    return bar.odds(claim.largest_p)


def _outlook(claim: Gain, needed: int | None, skipped: int) -> str:
    if skipped:
        return "The other cases are unlikely to make it pass."
    if needed:
        return f"About {needed:,} cases in all would settle it."
    return f"There is {'too small a' if claim.difference else 'no'} difference for more cases to settle."


class Look(NamedTuple):
    cases: int
    share: float  # of α. The shares of all looks sum to 1, so looking often promotes no more often by chance.


def looks(cases: int) -> list[Look]:
    """The last is at all the cases, and of few cases it is the only one."""
    early = list(takewhile(lambda seen: seen <= _LATEST_LOOK * cases, (_FIRST_LOOK * 2**wave for wave in count())))
    return [*(Look(seen, _EARLY_SHARE / len(early)) for seen in early), Look(cases, 1 - _EARLY_SHARE if early else 1)]


def is_settled(evidence: Evidence, bar: Threshold, look: Look, cases: int, seeks_loss: bool = False) -> bool:
    """With `seeks_loss`, it also goes on for as long as more cases might show that the candidate is worse."""
    if evidence.passes(bar, look.share):
        # The cases that are left might show that a criterion which is behind is worse.
        return all(criterion.difference >= 0 for criterion in evidence.criteria.values())
    overall, strict = evidence.overall, bar.part(look.share)
    if seeks_loss and _chance_to_clear([-difference for difference in overall.differences], cases, bar) >= _HOPELESS:
        return overall.is_refuted(strict)
    # A criterion may apply to only some cases, and at best to all that are left.
    claims, left = [evidence.with_margin, *evidence.with_max_losses.values()], cases - len(evidence.matches)
    is_hopeless = any(_chance_to_clear(one.differences, len(one.pairs) + left, bar) < _HOPELESS for one in claims)
    return is_hopeless or overall.is_refuted(strict) or bool(evidence.worse_criteria(strict))


def _chance_to_clear(differences: list[float], cases: int, bar: Threshold) -> float:
    """Predict the chance that the mean over all the cases clears the bar, by a normal approximation.

    Half a case that gained outright joins those seen, so that a gain which sits in a few cases is not given up on.
    """
    seen = len(differences) + UNSEEN_CASES
    mean = (math.fsum(differences) + UNSEEN_CASES) / seen
    squares = math.fsum((difference - mean) ** 2 for difference in differences) + UNSEEN_CASES * (1 - mean) ** 2
    spread = math.sqrt(squares / (seen - 1))
    needed = max(-_NORMAL.inv_cdf(bar.alpha), bar.min_z) * spread / math.sqrt(cases)
    if not spread:
        return float(mean > needed)
    return _NORMAL.cdf((mean - needed) / (spread * math.sqrt(1 / seen - 1 / cases)))
