"""The bootstrap gives an interval for any figure, by working it out again on cases that are drawn with replacement."""

import random
from collections.abc import Iterator, Sequence
from statistics import fmean, quantiles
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


def interval_around(estimate: float, values: Sequence[float]) -> list[float] | None:
    """Give the middle 95% of the resamples' values, stretched to allow for the figure's bias.

    Resamples stray from the estimate about as far as that strays from the truth, so the truth lies twice as far back.
    Ends that meet, as when every reply is right, would claim a certainty, so then there is no interval.
    """
    if len(values) < 2:
        return None
    low, *_, high = quantiles(values, n=40, method="inclusive")
    if high - low <= 1e-12 * abs(high):
        return None
    shift = 2 * (estimate - fmean(values))
    low, high = low + min(shift, 0), high + max(shift, 0)
    is_share = min(values) >= 0 and max(values) <= 1
    return [max(low, 0.0), min(high, 1.0)] if is_share else [low, high]
