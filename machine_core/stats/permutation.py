"""If the sides were alike, any of a case's runs could as well have been the other side's. How rare is this result?"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from machine_core.stats.tail import Term, upper_tail

# A case with more ways to deal out its scores than this is shuffled in blocks, which keeps the time linear in trials.
_MOST_DEALS = 512
_MOST_RUNS = 200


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
