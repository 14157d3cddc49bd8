"""These distributions and tail bounds are too little to bring in SciPy for. Tests hold them to it."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import chain, repeat
from operator import mul
from typing import NamedTuple

_TINY = 1e-300

# Scores closer than this are equal: they differ only by how floats were added up.
NOISE = 1e-9

_MOST_LISTED = 200_000
_MOST_MULTIPLICATIONS = 12_000_000
_AMPLE_MULTIPLICATIONS = 3_000_000
_MOST_DENOMINATOR = 100_000
_BERRY_ESSEEN = 0.56  # Shevtsova (2010), for terms that need not be alike


def beta_cdf(x: float, a: float, b: float) -> float:
    if not 0 < x < 1:
        return float(x >= 1)
    front = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) + a * math.log(x) + b * math.log1p(-x))
    # The continued fraction converges fast only on the near side of the mean.
    if x < (a + 1) / (a + b + 2):
        return front / a / _continued_fraction(x, a, b)
    return 1 - front / b / _continued_fraction(1 - x, b, a)


def _continued_fraction(x: float, a: float, b: float) -> float:
    """Evaluate DLMF 8.17.22 by Lentz's method."""
    value, c, d = 1.0, 1.0, 0.0
    for n in itertools.count(1):
        m = n // 2
        numerator = (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n))
        c = (1 + numerator / c) or _TINY
        d = 1 / ((1 + numerator * d) or _TINY)
        value *= c * d
        if abs(c * d - 1) < 1e-14:
            break
    return value


def beta_quantile(p: float, a: float, b: float) -> float:
    return bisect(lambda x: beta_cdf(x, a, b) >= p, 0, 1)


def t_upper_tail(t: float, degrees_of_freedom: float) -> float:
    tail = beta_cdf(degrees_of_freedom / (degrees_of_freedom + t * t), degrees_of_freedom / 2, 0.5) / 2
    return tail if t >= 0 else 1 - tail


def bisect(is_past: Callable[[float], bool], low: float, high: float, halvings: int = 60) -> float:
    """Find the point between low and high at which `is_past` turns true."""
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return (low + high) / 2


class Term(NamedTuple):
    values: tuple[float, ...]  # ascending
    chances: tuple[float, ...]
    observed: float  # one of the values

    @property
    def span(self) -> float:
        return self.values[-1] - self.values[0]

    @property
    def mean(self) -> float:
        return math.fsum(map(mul, self.values, self.chances))

    @property
    def variance(self) -> float:
        mean = self.mean
        return sum([chance * (value - mean) ** 2 for value, chance in zip(self.values, self.chances, strict=True)])


# Each distinct term, and how many times it is in the sum.
Terms = Mapping[Term, int]


def upper_tail(terms: Terms) -> float:
    """Give the chance that a sum of independent, finite random terms comes to at least what was observed.

    Of three methods, it takes the most precise that is affordable. The choice never depends on what was observed, so
    each gives a valid p-value. None draws a random number, so none has a least p-value that it can resolve.
    """
    # Narrow terms first keeps a convolution short for longest, and a fixed order fixes the rounding of floats.
    terms = {term: terms[term] for term in sorted(terms, key=lambda term: (term.span, term)) if term.span > NOISE}
    if not terms:
        return 1.0
    if (step := _exact_step(terms)) and _multiplications(terms, step) <= _MOST_MULTIPLICATIONS:
        return min(1.0, _by_convolution(terms, step))
    if sum(count * math.log(len(term.values)) for term, count in terms.items()) <= math.log(_MOST_LISTED):
        return min(1.0, _by_listing(terms))
    variance = sum(count * term.variance for term, count in terms.items())
    # Rounding to half a term's standard deviation adds 2% to the variance. Any coarser, and the bound is the better.
    step = math.sqrt(variance / sum(terms.values())) / 2
    if _multiplications(terms, step) > _MOST_MULTIPLICATIONS:
        return min(1.0, _by_bound(terms, variance))
    while _multiplications(terms, step / 1.25) <= _AMPLE_MULTIPLICATIONS:
        step /= 1.25
    return min(1.0, _by_convolution(terms, step))


def _by_listing(terms: Terms) -> float:
    sums = [(0.0, 1.0)]
    for term in Counter(terms).elements():
        moves = [(value - term.observed, chance) for value, chance in zip(term.values, term.chances, strict=True)]
        sums = [(total + move, so_far * chance) for total, so_far in sums for move, chance in moves]
    return math.fsum(chance for total, chance in sums if total >= -NOISE)


def _exact_step(terms: Terms) -> float | None:
    """Find the step of the coarsest grid that holds every term's values, if there is one."""
    numerator, denominator = 0, 1
    for gap in (term.values[-1] - value for term in terms for value in term.values[:-1]):
        if abs(gap - round(gap * denominator) / denominator) > NOISE:
            finer = math.lcm(denominator, Fraction(gap).limit_denominator(_MOST_DENOMINATOR).denominator)
            if finer > _MOST_DENOMINATOR or abs(gap - round(gap * finer) / finer) > NOISE:
                return None
            numerator, denominator = numerator * (finer // denominator), finer
        numerator = math.gcd(numerator, round(gap * denominator))
    return numerator / denominator


def _multiplications(terms: Terms, step: float) -> int:
    """Estimate how many a convolution on this grid takes."""
    width, multiplications = 1, 0
    for term, count in terms.items():
        steps = round(term.span / step)
        multiplications += count * min(len(term.values), steps + 1) * (width + count * steps // 2)
        width += count * steps
    return multiplications


def _by_convolution(terms: Terms, step: float) -> float:
    """Count in steps short of the greatest sum, so that the tail is the start of a list and the rest is not needed.

    Exact where the values lie on the grid. Where they do not, this is the exact tail of the rounded terms, from the
    rounded observation or the unrounded one, whichever gives more.
    """
    shortfalls: list[tuple[dict[int, float], int]] = []
    rounded, unrounded = 0, 0.0
    for term, count in terms.items():
        top = term.values[-1]
        shortfall: dict[int, float] = {}
        for value, chance in zip(term.values, term.chances, strict=True):
            steps = round((top - value) / step)
            shortfall[steps] = shortfall.get(steps, 0.0) + chance
        shortfalls.append((shortfall, count))
        rounded += count * round((top - term.observed) / step)
        unrounded += count * (sum(map(mul, shortfall, shortfall.values())) + (term.mean - term.observed) / step)
    length = max(rounded, round(unrounded)) + 1

    chances = [1.0]
    for shortfall in chain.from_iterable(repeat(*alike) for alike in shortfalls):
        before, chances = chances, [0.0] * min(length, len(chances) + max(shortfall))
        for steps, chance in shortfall.items():
            span = slice(steps, steps + len(before))
            chances[span] = [total + chance * so_far for total, so_far in zip(chances[span], before, strict=False)]
    return math.fsum(chances)


def _by_bound(terms: Terms, variance: float) -> float:
    """Give a proven upper bound, which tightens as terms are added.

    With S the sum less its observed value, P(S ≥ 0) = E[exp(θS)] · E'[exp(-θS); S ≥ 0] for any θ ≥ 0, where E' weighs
    each outcome by exp(θS). This θ centres S near 0 under E', where a normal curve fits best, and the Berry-Esseen
    theorem limits how far off that curve can be.
    """
    theta = max(0.0, sum(count * (term.observed - term.mean) for term, count in terms.items()) / variance)
    log_scale = mean = second_moment = third_moment = 0.0
    for (values, chances, observed), count in terms.items():
        top = values[-1]
        weights = [chance * math.exp(theta * (value - top)) for value, chance in zip(values, chances, strict=True)]
        total = sum(weights)
        centre = sum(map(mul, weights, values)) / total
        distances = [abs(value - centre) for value in values]
        squares = list(map(mul, weights, map(mul, distances, distances)))
        log_scale += count * (math.log(total) + theta * (top - observed))
        mean += count * (centre - observed)
        second_moment += count * sum(squares) / total
        third_moment += count * sum(map(mul, squares, distances)) / total

    expectation = 1.0  # Chernoff's bound, which stands where the rest would underflow
    deviation = math.sqrt(second_moment)
    if deviation > NOISE and (tail := math.erfc((theta * deviation - mean / deviation) / math.sqrt(2)) / 2):
        if_normal = math.exp(theta * (theta * second_moment / 2 - mean) + math.log(tail))
        expectation = min(1.0, if_normal + 2 * _BERRY_ESSEEN * third_moment / deviation**3)
    return math.exp(min(0.0, log_scale + math.log(expectation)))
