"""This module measures how well a machine's own grader agrees with another, or with people's marks as 1 and 0."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.stats.distributions import NOISE

THRESHOLDS = (0.25, 0.5, 0.75, 0.9, 1.0)


class Agreement(Record):
    """It holds at one threshold, which a score passes by reaching it. The reference is taken to be right."""

    threshold: float
    agreement: float
    kappa: float | None = Field(description="Cohen's. None where both pass every run, or both fail every run.")
    false_pass_rate: float | None = Field(description="Of the runs that the reference fails, if there are any.")
    false_fail_rate: float | None = Field(description="Of the runs that the reference passes, if there are any.")
    both_pass: int
    both_fail: int
    false_passes: int
    false_fails: int


def agreement(scores: Sequence[tuple[float, float]], thresholds: Iterable[float] = THRESHOLDS) -> list[Agreement]:
    """`scores` holds, for each run, the own grader's score and then the reference's."""
    if not scores:
        raise MachineError("No run has a score from both sides. Grade or mark some runs first.")
    return [_at(threshold, scores) for threshold in thresholds]


def passes(score: float, threshold: float) -> bool:
    return score >= threshold - NOISE


def _at(threshold: float, scores: Sequence[tuple[float, float]]) -> Agreement:
    if not 0 < threshold <= 1:
        raise MachineError(f"A threshold of {threshold} tells no scores apart. Give one above 0 and at most 1.")
    counts = Counter((passes(own, threshold), passes(reference, threshold)) for own, reference in scores)
    both_pass, both_fail = counts[True, True], counts[False, False]
    false_passes, false_fails = counts[True, False], counts[False, True]
    should_pass, should_fail = both_pass + false_fails, both_fail + false_passes
    chance_disagreement = (both_pass + false_passes) * should_fail + (both_fail + false_fails) * should_pass
    return Agreement(
        threshold=threshold,
        agreement=(both_pass + both_fail) / len(scores),
        kappa=_ratio(2 * (both_pass * both_fail - false_passes * false_fails), chance_disagreement),
        false_pass_rate=_ratio(false_passes, should_fail),
        false_fail_rate=_ratio(false_fails, should_pass),
        both_pass=both_pass,
        both_fail=both_fail,
        false_passes=false_passes,
        false_fails=false_fails,
    )


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
