"""The beta and Student's t distributions, which are too little to bring in SciPy for. Tests hold them to it."""

import math
from collections.abc import Callable
from itertools import count

_TINY = 1e-300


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
    for n in count(1):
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


def bisect(is_past: Callable[[float], bool], low: float, high: float) -> float:
    """Find the point between low and high at which `is_past` turns true."""
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return (low + high) / 2
