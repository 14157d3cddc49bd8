"""A difference between two sides must pass these three tests, for the score or for one criterion."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from machine_core.records.errors import MachineError
from machine_core.stats.distributions import NOISE, Term, bisect, t_upper_tail, upper_tail
from machine_core.stats.summary import estimate

# A case with more ways to deal out its scores than this is shuffled in blocks, which keeps the time linear in trials.
_MOST_DEALS = 512
_MOST_RUNS = 200

UNSEEN_CASES = 0.5

_NEAR_THE_MEAN = 1e-3  # in standard deviations; nearer, the saddlepoint formula divides noise by noise

FALSE_PROMOTION_RATE = 0.05


class Pair(NamedTuple):
    """A pair holds one case's scores on each side, in trial order. Neither is empty."""

    live: tuple[float, ...]
    candidate: tuple[float, ...]

    @property
    def difference(self) -> float:
        return math.fsum(self.candidate) / len(self.candidate) - math.fsum(self.live) / len(self.live)

    @property
    def leverage(self) -> float:
        """The difference moves this far when a point of score passes from the live side to the candidate."""
        return 1 / len(self.live) + 1 / len(self.candidate)

    @property
    def shuffled_variance(self) -> float:
        """This is the variance of the difference over all shuffles."""
        scores = self.live + self.candidate
        mean = math.fsum(scores) / len(scores)
        return math.fsum((score - mean) ** 2 for score in scores) / (len(scores) - 1) * self.leverage


def permutation_p(pairs: Iterable[Pair]) -> float:
    """Give the share of shuffles within cases in which the candidate is at least as far ahead as it is."""
    terms: Counter[Term] = Counter()
    for pair, count in Counter(pairs).items():
        for live, candidate in _blocks(*pair):
            terms[_term(tuple(sorted(live)), tuple(sorted(candidate)), pair.leverage)] += count
    return upper_tail(terms)


def _blocks(live: tuple[float, ...], candidate: tuple[float, ...]) -> Iterator[Pair]:
    """Shuffling within blocks of consecutive trials uses only some of the shuffles, and is as valid a test."""
    if not live or not candidate:
        return
    if _is_small(live + candidate):
        yield Pair(live, candidate)
        return
    half_live, half_candidate = len(live) // 2, len(candidate) // 2
    yield from _blocks(live[:half_live], candidate[:half_candidate])
    yield from _blocks(live[half_live:], candidate[half_candidate:])


def _is_small(scores: tuple[float, ...]) -> bool:
    if 2 ** (len(scores) - 1) <= _MOST_DEALS:
        return True
    # A deal is how many of each score the candidate gets, and the commonest score makes up the number.
    counts = sorted(Counter(scores).values())[:-1]
    return len(scores) <= _MOST_RUNS and math.prod(count + 1 for count in counts) <= _MOST_DEALS


@lru_cache(maxsize=1024)
def _term(live: tuple[float, ...], candidate: tuple[float, ...], leverage: float) -> Term:
    """Give what a block adds to the sum of differences, but for a constant."""
    scores = sorted(live + candidate)
    deals = math.comb(len(scores), len(candidate))
    ways = _sums(scores, len(candidate)) if deals <= _MOST_DEALS else _sums_of_repeated(scores, len(candidate))
    totals = sorted(ways)
    values = tuple([leverage * total for total in totals])
    observed = math.fsum(candidate)
    if observed not in ways:  # added up in another order
        observed = min(totals, key=lambda total: abs(total - observed))
    return Term(values, tuple([ways[total] / deals for total in totals]), leverage * observed)


def _sums(scores: list[float], taken: int) -> dict[float, int]:
    """Count the ways in which that many of the scores add up to each total."""
    return Counter(map(math.fsum, combinations(scores, taken)))


def _sums_of_repeated(scores: list[float], taken: int) -> dict[float, int]:
    """Count the same without listing the ways one by one."""
    *rarer, (commonest, copies) = reversed(Counter(scores).most_common())
    deals = [(taken, 0.0, 1)]
    for score, count in rarer:
        deals = [
            (wanted - k, total + k * score, ways * math.comb(count, k))
            for wanted, total, ways in deals
            for k in range(min(count, wanted) + 1)
        ]
    sums: dict[float, int] = defaultdict(int)
    for wanted, total, ways in deals:
        if wanted <= copies:
            sums[total + wanted * commonest] += ways * math.comb(copies, wanted)
    return sums


def unseen_failure_p(differences: Mapping[float, float], failure: float = -1.0, unseen: float = UNSEEN_CASES) -> float:
    """Test whether the candidate would still be ahead if the cases that were not drawn hid an outright failure.

    `differences` says how many cases have each, and `failure` is the worst that a case could have. This is a Bayesian
    bootstrap: each case's difference gets an Exp(1) weight, and `unseen` cases that failed outright join them with a
    Gamma(unseen) weight. The p-value is the chance that the weighted sum is not positive.
    """
    terms = [*((value, count) for value, count in differences.items() if value), (failure, unseen)]
    if all(value < 0 for value, _ in terms):
        return 1.0
    # Lugannani and Rice's approximation, for the cumulant generating function K(s) = -sum(count * log(1 - s * value)).
    s = _saddlepoint(terms)
    w = math.copysign(math.sqrt(max(2 * math.fsum(count * math.log1p(-s * value) for value, count in terms), 0)), s)
    if abs(w) < _NEAR_THE_MEAN:
        skewness = 2 * math.fsum(value**3 * count for value, count in terms) / math.pow(_derivatives(terms, 0)[1], 1.5)
        return 0.5 + skewness / (6 * math.sqrt(2 * math.pi))
    u = s * math.sqrt(_derivatives(terms, s)[1])
    p = math.erfc(-w / math.sqrt(2)) / 2 + math.exp(-w * w / 2) / math.sqrt(2 * math.pi) * (1 / w - 1 / u)
    return min(max(p, 0.0), 1.0)


def _saddlepoint(terms: list[tuple[float, float]]) -> float:
    """Find where K' is 0, by Newton's method kept between K's poles."""
    low, high = 1 / min(terms)[0], 1 / max(terms)[0]
    s = 0.0
    for _ in range(200):
        slope, curvature = _derivatives(terms, s)
        if abs(slope) <= 1e-9 * math.sqrt(curvature):
            break
        low, high = (s, high) if slope < 0 else (low, s)
        step = s - slope / curvature
        s = step if low < step < high else (low + high) / 2
    return s


def _derivatives(terms: list[tuple[float, float]], s: float) -> tuple[float, float]:
    tilted = [(value / (1 - s * value), count) for value, count in terms]
    return math.fsum(value * count for value, count in tilted), math.fsum(value**2 * count for value, count in tilted)


@dataclass(frozen=True)
class Threshold:
    """A difference must clear this."""

    alpha: float
    min_z: float

    @classmethod
    def at(cls, attempt: int, min_z: float) -> "Threshold":
        """1/(k(k+1)) sums to 1, so all the attempts there can ever be share one false promotion rate."""
        if attempt < 1:
            raise MachineError(f"The attempt is {attempt}, but attempts are counted from 1.")
        if not 0 <= min_z < math.inf:
            raise MachineError(f"--min-z is {min_z}. Give a number of standard errors that is 0 or more, such as 2.")
        return cls(FALSE_PROMOTION_RATE / (attempt * (attempt + 1)), min_z)

    def part(self, share: float) -> "Threshold":
        """Give the bar for one of several tests that share α."""
        return Threshold(self.alpha * share, self.min_z)

    def admits(self, p_value: float) -> bool:
        return p_value <= self.alpha * (1 + NOISE)

    def odds(self, p_value: float) -> str:
        return f"{'p < 1e-12' if p_value < 1e-12 else f'p = {p_value:.2g}'}, α = {self.alpha:.2g}"


class Paired:
    """This is the candidate less the live side, over one case or more. p-values are one-sided, the way it lies."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self.live_mean = fmean([math.fsum(pair.live) / len(pair.live) for pair in pairs])
        self.candidate_mean = fmean([math.fsum(pair.candidate) / len(pair.candidate) for pair in pairs])
        self.differences = [_without_noise(pair.difference) for pair in pairs]
        difference, stderr = estimate(self.differences)
        self.difference = _without_noise(difference)
        self.stderr = 0.0 if stderr and max(self.differences) - min(self.differences) <= NOISE else stderr

    @cached_property
    def t_test_p(self) -> float:
        if self.stderr is None or not self.difference:
            return 1.0
        return t_upper_tail(abs(self.difference) / self.stderr, len(self.pairs) - 1) if self.stderr else 0.0

    @cached_property
    def p_value(self) -> float:
        if self.t_test_p == 1:
            return 1.0
        winner_last = self.pairs if self.difference > 0 else [Pair(pair.candidate, pair.live) for pair in self.pairs]
        return max(self.t_test_p, permutation_p(winner_last))

    def reaches(self, min_z: float) -> bool:
        return self.stderr is not None and abs(self.difference) >= min_z * self.stderr * (1 - NOISE)

    def clears(self, bar: Threshold) -> bool:
        """It may clear in either direction. The costly test is last, so it is often skipped."""
        return self.reaches(bar.min_z) and bar.admits(self.t_test_p) and bar.admits(self.p_value)


def half_interval(stderr: float | None, cases: int) -> float | None:
    """Give half the width of a 95% interval, by Student's t over cases."""
    return None if stderr is None or cases < 2 else _t_critical(cases) * stderr


@lru_cache(maxsize=1024)
def _t_critical(cases: int) -> float:
    return bisect(lambda t: t_upper_tail(t, cases - 1) <= 0.025, 0, 13)


def _without_noise(difference: float) -> float:
    return difference if abs(difference) > NOISE else 0.0
