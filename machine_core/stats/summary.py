"""This works out means and pass rates. Trials of one case are alike, so the case is the unit of every figure here."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from machine_core.stats.distributions import beta_quantile

_CONFIDENCE = 0.95


class Estimate(NamedTuple):
    mean: float
    stderr: float | None  # one case says nothing about the spread


class Passes(NamedTuple):
    passed: int
    trials: int


def estimate(case_means: Sequence[float]) -> Estimate:
    n = len(case_means)
    mean = math.fsum(case_means) / n
    if n == 1:
        return Estimate(mean, None)
    return Estimate(mean, math.sqrt(math.fsum((value - mean) ** 2 for value in case_means) / (n - 1) / n))


def rate_interval(rate: float, cases: int) -> tuple[float, float]:
    """This is Clopper and Pearson's interval, counting each case once however many trials it had.

    A case's pass rate varies at most as much as one coin toss, so this holds for few cases, and at 0% and 100%,
    where the mean ± 2 standard errors does not.
    """
    passed, tail = rate * cases, (1 - _CONFIDENCE) / 2
    low = beta_quantile(tail, passed, cases - passed + 1) if rate > 0 else 0.0
    high = beta_quantile(1 - tail, passed + 1, cases - passed) if rate < 1 else 1.0
    return low, high


def pass_all_k(cases: Iterable[Passes], k: int) -> float | None:
    """pass^k is the chance that all of k trials pass. This estimate is unbiased, over cases with at least k trials."""
    alike = Counter(case for case in cases if case.trials >= k)
    if not alike:
        return None
    chances = (count * (math.comb(case.passed, k) / math.comb(case.trials, k)) for case, count in alike.items())
    return math.fsum(chances) / alike.total()


def pass_at_k(cases: Iterable[Passes], k: int) -> float | None:
    """pass@k is the chance that at least one of k trials passes."""
    all_fail = pass_all_k((Passes(case.trials - case.passed, case.trials) for case in cases), k)
    return None if all_fail is None else 1 - all_fail
