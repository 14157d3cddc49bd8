"""Whether a candidate is really better than the live version. docs/gate.md gives the rule and the reasons for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple, Protocol

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.text import excerpt, plural
from machine_core.stats.paired import Paired, Threshold
from machine_core.stats.permutation import Pair
from machine_core.stats.power import cases_needed

Verdict = Literal["better", "worse", "inconclusive"]


class GradedCase(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def input(self) -> str: ...
    @property
    def scores(self) -> Sequence[float]: ...
    @property
    def criteria(self) -> Mapping[str, Sequence[float]]: ...


class GateSide(Protocol):
    """As much of a report as the gate reads. Scores are in trial order."""

    @property
    def cases(self) -> Sequence[GradedCase]: ...
    @property
    def is_complete(self) -> bool: ...


class CriterionChange(Record):
    live_mean: float
    candidate_mean: float
    difference: float
    stderr: float | None
    worse: bool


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
    p_value: float = Field(1.0, description="The larger of the two tests', one-sided the way the difference lies.")
    alpha: float
    attempt: int
    live_mean: float | None = None
    candidate_mean: float | None = None
    paired_cases: int = 0
    cases_needed: int | None = Field(None, description="Roughly how many in all would settle it, if any number would.")
    criteria: dict[str, CriterionChange] = Field(default_factory=dict)
    cases: list[CaseChange] = Field(default_factory=list, description="Those that moved most come first.")


class _Match(NamedTuple):
    live: GradedCase
    candidate: GradedCase


def gate(live: GateSide, candidate: GateSide, *, attempt: int = 1, min_z: float = 2.0) -> Decision:
    """`attempt` counts the candidates measured against this live version on these cases, this one included."""
    bar = Threshold.at(attempt, min_z)
    matches = _match(live, candidate)
    if not matches:
        reason = "Inconclusive: no case was graded on both sides."
        return Decision(verdict="inconclusive", reason=reason, alpha=bar.alpha, attempt=attempt)

    overall = Paired([Pair(tuple(match.live.scores), tuple(match.candidate.scores)) for match in matches])
    criteria = _criteria(matches, bar)
    objection = _objection(criteria, _is_fully_graded(live, candidate, matches))
    verdict: Verdict = "inconclusive"
    needed = None
    if not overall.clears(bar):
        # More cases would not clear a criterion that is worse.
        if overall.difference < 0 or not any(change.worse for change in criteria.values()):
            needed = cases_needed(overall, bar)
        reason = f"Inconclusive: {_finding(overall)}{_doubt(overall, bar)}. {objection or _outlook(overall, needed)}"
    elif overall.difference > 0 and objection:
        reason = f"Inconclusive: {_finding(overall)}. {objection}"
    else:
        verdict = "better" if overall.difference > 0 else "worse"
        reason = f"{verdict.capitalize()}: {_finding(overall)}, which chance does not explain ({_odds(overall, bar)})."

    return Decision(
        verdict=verdict,
        reason=reason,
        difference=overall.difference,
        stderr=overall.stderr,
        p_value=overall.p_value,
        alpha=bar.alpha,
        attempt=attempt,
        live_mean=overall.live_mean,
        candidate_mean=overall.candidate_mean,
        paired_cases=len(matches),
        cases_needed=needed,
        criteria=criteria,
        cases=_case_changes(matches, overall.differences),
    )


def _match(live: GateSide, candidate: GateSide) -> list[_Match]:
    before, after = ({case.id: case for case in side.cases if case.scores} for side in (live, candidate))
    return [_Match(before[case_id], after[case_id]) for case_id in sorted(before.keys() & after.keys())]


def _is_fully_graded(live: GateSide, candidate: GateSide, matches: Sequence[_Match]) -> bool:
    """A case or a criterion that only one side has could be just where the candidate fails."""
    return all(side.is_complete and len(side.cases) == len(matches) for side in (live, candidate)) and all(
        match.live.criteria.keys() == match.candidate.criteria.keys() for match in matches
    )


def _criteria(matches: Iterable[_Match], bar: Threshold) -> dict[str, CriterionChange]:
    pairs: dict[str, list[Pair]] = defaultdict(list)
    for live, candidate in matches:
        for name, scores in live.criteria.items():
            if scores and candidate.criteria.get(name):
                pairs[name].append(Pair(tuple(scores), tuple(candidate.criteria[name])))
    return {name: _criterion(Paired(pairs[name]), Threshold(bar.alpha / len(pairs), bar.min_z)) for name in pairs}


def _criterion(paired: Paired, bar: Threshold) -> CriterionChange:
    return CriterionChange(
        live_mean=paired.live_mean,
        candidate_mean=paired.candidate_mean,
        difference=paired.difference,
        stderr=paired.stderr,
        worse=paired.difference < 0 and paired.clears(bar),
    )


def _case_changes(matches: Iterable[_Match], differences: Iterable[float]) -> list[CaseChange]:
    changes = (
        CaseChange(
            id=live.id,
            input=live.input,
            live_mean=fmean(live.scores),
            candidate_mean=fmean(candidate.scores),
            difference=difference,
        )
        for (live, candidate), difference in zip(matches, differences, strict=True)
    )
    return sorted(changes, key=lambda change: -abs(change.difference))


def _objection(criteria: Mapping[str, CriterionChange], is_fully_graded: bool) -> str | None:
    """What bars a promotion however much higher the candidate scores."""
    if worse := [f"'{excerpt(name)}'" for name, change in criteria.items() if change.worse]:
        return f"It is worse on {', '.join(worse)}, and no gain elsewhere makes up for that."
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


def _doubt(overall: Paired, bar: Threshold) -> str:
    if not overall.difference:
        return ""
    if overall.stderr is None:
        return ", which says nothing about other cases"
    if bar.admits(overall.p_value):
        return f", which is less than {bar.min_z:g} standard errors"
    return f", which could be chance ({_odds(overall, bar)})"


def _odds(overall: Paired, bar: Threshold) -> str:
    p_value = "p < 1e-12" if overall.p_value < 1e-12 else f"p = {overall.p_value:.2g}"
    return f"{p_value}, α = {bar.alpha:.2g}"


def _outlook(overall: Paired, needed: int | None) -> str:
    if needed:
        return f"About {needed:,} cases in all would settle it."
    return f"There is {'too small a' if overall.difference else 'no'} difference for more cases to settle."
