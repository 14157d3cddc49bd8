"""Would the candidate still be ahead if the cases that were not drawn hid an outright failure?

A Bayesian bootstrap: each case's difference gets an Exp(1) weight, and half a case that failed outright joins them
with a Gamma(1/2) weight. The p-value is the chance that the weighted sum is not positive.
"""

import math
from collections.abc import Mapping

UNSEEN_CASES = 0.5

_NEAR_THE_MEAN = 1e-3  # in standard deviations; nearer, the saddlepoint formula divides noise by noise


def unseen_failure_p(differences: Mapping[float, float], failure: float = -1.0) -> float:
    """`differences` says how many cases have each. `failure` is the worst difference that a case could have."""
    terms = [*((value, count) for value, count in differences.items() if value), (failure, UNSEEN_CASES)]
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
