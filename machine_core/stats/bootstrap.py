"""The bootstrap gives an interval for any figure, by working it out again on cases that are drawn with replacement."""

import random
from collections.abc import Iterator, Sequence
from statistics import quantiles
from typing import TypeVar

T = TypeVar("T")

_SEED = 1
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1_000, 200
_USUAL_DRAWS = 10_000_000


def resamples(cases: Sequence[T], runs: int) -> Iterator[list[T]]:
    """The same cases always give the same draws. A suite of very many runs gets fewer, to bound the work."""
    draw = random.Random(_SEED)
    for _ in range(max(_FEWEST_RESAMPLES, min(_MOST_RESAMPLES, _USUAL_DRAWS // runs))):
        yield draw.choices(cases, k=len(cases))


def percentile_interval(values: Sequence[float]) -> list[float] | None:
    """Give the ends of the middle 95%. If they meet, as when every reply is right, they would claim a certainty."""
    if len(values) < 2:
        return None
    low, *_, high = quantiles(values, n=40, method="inclusive")
    return [low, high] if high - low > 1e-12 * abs(high) else None
