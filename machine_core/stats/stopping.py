"""These rules say when a suite is precise enough, and when a cell of a race is clearly behind.

Both rest on one bound, Gaffke's: the Bayesian bootstrap of the cases' means, joined by one unseen case that is as bad
as can be. It allows for rare failures, and for scores of 0 and 1 it is the pass rate's interval and the sign test.
A trial that was let out and has no score counts as 0 or as 1, whichever tells against stopping.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from machine_core.stats.distributions import beta_cdf, bisect
from machine_core.stats.paired import unseen_failure_p

ERROR_RATE = 0.05
FIRST_LOOK_OF_A_RACE = 50
SLACK = 1e-6  # The ends of an interval are found to within this.

_GRID = 100
_HALVINGS = 24
# Each round multiplies the runs by at least this, so rounds are few. A further trial tells less than a new case.
_GROWTH, _GROWTH_BY_TRIALS = 1.1, 1.5

# This says how many cases have each value. A count need not be whole.
Counts = Mapping[float, float]


class Span(NamedTuple):
    """A case's mean lies between these, whatever its trials that have no score would have got."""

    low: float
    high: float

    @classmethod
    def of(cls, total: float, trials: int, unscored: int) -> "Span":
        return cls(total / trials, (total + unscored) / trials)


def _counts(values: Iterable[float]) -> Counts:
    """Share each value between its neighbours on a grid. That keeps the mean, and bounds the time that a test takes."""
    counts: dict[float, float] = {}
    for value, count in Counter(values).items():
        step, rest = divmod(value * _GRID, 1)
        for neighbour, share in ((step / _GRID, 1 - rest), ((step + 1) / _GRID, rest)):
            if share:
                counts[neighbour] = counts.get(neighbour, 0) + count * share
    return counts


def _mean(counts: Counts) -> float:
    return fmean(counts, counts.values())


def _mirrored(counts: Counts) -> Counts:
    return {1 - value: count for value, count in counts.items()}


def _is_above(counts: Counts, bound: float, scale: float = 1) -> bool:
    """Say whether scores like these, but `scale` times as many, put the interval's low end above the bound."""
    if bound <= 0:
        return True
    if counts.keys() <= {0, 1}:
        return beta_cdf(bound, counts[1] * scale, counts.get(0, 0) * scale + 1) <= ERROR_RATE / 2
    shifted = {value - bound: count * scale for value, count in counts.items()}
    return unseen_failure_p(shifted, -bound, unseen=1) <= ERROR_RATE / 2


def _low_end(counts: Counts) -> float:
    return bisect(lambda bound: not _is_above(counts, bound), 0, _mean(counts), _HALVINGS)


def mean_interval(spans: Iterable[Span]) -> tuple[float, float]:
    """Give the 95% interval of the mean score, over cases like these."""
    lows, highs = zip(*spans, strict=True)
    return _low_end(_counts(lows)), 1 - _low_end(_mirrored(_counts(highs)))


def _is_precise(counts: Counts, precision: float, scale: float = 1) -> bool:
    return all(_is_above(side, _mean(side) - precision, scale) for side in (counts, _mirrored(counts)))


def _shortage(counts: Counts, precision: float) -> float:
    """Say how many times as many cases like these it takes to reach the precision."""
    least, most = -math.log(math.fsum(counts.values())), math.log(4 / precision**2)
    return math.exp(bisect(lambda power: _is_precise(counts, precision, math.exp(power)), least, most, _HALVINGS))


def cases_needed(precision: float, scores: Iterable[float]) -> int:
    """Say how many cases it takes, if their scores are spread like these."""
    counts = _counts(scores)
    return math.ceil(math.fsum(counts.values()) * _shortage(counts, precision))


def first_round(precision: float) -> int:
    """So many cases are enough if all of them pass, or all fail."""
    return math.ceil(math.log(ERROR_RATE / 2) / math.log1p(-precision))


def next_round(spans: Iterable[Span], precision: float, runs: int, all_cases: int) -> int | None:
    """Say after how many runs to look again, by the spread so far. None means that these `runs` are enough."""
    counted = list(spans)
    outcomes = [_counts(span.low for span in counted)]
    if any(span.low != span.high for span in counted):
        centre = _mean(outcomes[0])
        outcomes += [_counts(span.high for span in counted)]
        outcomes += [_counts(max(span, key=lambda end: abs(end - centre)) for span in counted)]
    if all(_is_precise(counts, precision) for counts in outcomes):
        return None
    shortage = max(_shortage(counts, precision) for counts in outcomes)
    if runs >= all_cases:
        return math.ceil(runs * max(shortage, _GROWTH_BY_TRIALS))
    return min(math.ceil(runs * max(shortage, _GROWTH)), all_cases)


def race_looks(runs: int) -> list[int]:
    """List after how many runs of each cell a race looks. The last look is its table."""
    looks = [FIRST_LOOK_OF_A_RACE]
    while looks[-1] < runs:
        looks.append(2 * looks[-1])
    return [*looks[:-1], runs]


def _bar(cells: int, runs: int) -> float:
    """The best cell could be lost to any other, at any look, so all those tests share the error rate."""
    return ERROR_RATE / (len(race_looks(runs)) * (cells - 1))


def can_drop(cells: int, cases: int, runs: int) -> bool:
    """Say whether a race would drop even a cell that fails every case, behind one that passes them all."""
    looks = race_looks(runs)[:-1]
    return bool(looks) and 0.5 ** min(cases, looks[-1]) <= _bar(cells, runs)


def clearly_behind(left: Mapping[str, Mapping[int, Span]], cells: int, runs: int) -> list[str]:
    """Name those to drop. Each that is `left` comes with its cases. The race began with `cells`, of `runs` each."""
    leader = max(sorted(left), key=lambda key: math.fsum(span.low for span in left[key].values()))

    def p_value(key: str) -> float:
        leads = (left[leader][case].low - span.high for case, span in left[key].items() if case in left[leader])
        return unseen_failure_p(_counts(leads), unseen=1)

    return [key for key in sorted(left) if key != leader and p_value(key) <= _bar(cells, runs)]
