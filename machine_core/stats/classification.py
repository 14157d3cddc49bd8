"""These are the figures of a classifier, as scikit-learn defines them with `zero_division=0`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from machine_core.stats.bootstrap import interval_around, resamples

NO_LABEL = ""  # A reply gave none, or several. That is a miss for its class, and a prediction of no other.

Pair = tuple[str, str]  # the expected label, and the given one
Confusion = dict[str, dict[str, int]]  # how many runs there are, by those two

MEASURES = ("precision", "recall", "f1")
ENOUGH_CASES = 10  # of a class, for an interval


class ClassCounts(NamedTuple):
    right: int
    expected: int
    given: int

    @property
    def measures(self) -> tuple[float, float, float]:
        if not self.right:
            return 0.0, 0.0, 0.0
        return self.right / self.given, self.right / self.expected, 2 * self.right / (self.expected + self.given)


def confusion_of(pairs: Iterable[Pair]) -> Confusion:
    rows = defaultdict[str, dict[str, int]](dict)
    for (expected, given), count in sorted(Counter(pairs).items()):
        rows[expected][given] = count
    return dict(rows)


def pairs_in(confusion: Confusion) -> dict[Pair, int]:
    return {(expected, given): count for expected, row in confusion.items() for given, count in row.items()}


def classes_in(pairs: Mapping[Pair, int]) -> dict[str, ClassCounts]:
    """A class counts if some run expected it or gave it."""
    expected, given = defaultdict[str, int](int), defaultdict[str, int](int)
    for (wanted, said), count in pairs.items():
        expected[wanted] += count
        given[said] += count
    names = sorted({*expected, *given} - {NO_LABEL})
    return {name: ClassCounts(pairs.get((name, name), 0), expected[name], given[name]) for name in names}


def figures_of(pairs: Mapping[Pair, int]) -> dict[str, float]:
    """Give the averages, and then each class's own. Micro recall is the accuracy."""
    classes = classes_in(pairs)
    total = ClassCounts(*map(sum, zip(*classes.values(), strict=True)))
    own = {name: counts.measures for name, counts in classes.items()}
    averages = {
        "macro": _averaged(own.values(), [1] * len(own)),
        "weighted": _averaged(own.values(), [counts.expected for counts in classes.values()]),
        "micro": total.measures,
    }
    return {
        **{f"{how}_{name}": one for how, three in averages.items() for name, one in zip(MEASURES, three, strict=True)},
        **{f"{name}/{label}": one for label, three in own.items() for name, one in zip(MEASURES, three, strict=True)},
    }


def _averaged(rows: Iterable[Sequence[float]], weights: Sequence[int]) -> list[float]:
    return [
        math.fsum(value * weight for value, weight in zip(column, weights, strict=True)) / sum(weights)
        for column in zip(*rows, strict=True)
    ]


def intervals_of(cases: Sequence[Sequence[Pair]]) -> dict[str, list[float]]:
    """Each case brings the pairs of all its trials, so that those stay together."""
    kinds = {kind: number for number, kind in enumerate(dict.fromkeys(map(tuple, cases)))}
    trials_of, values = list(kinds), defaultdict[str, list[float]](list)
    for drawn in resamples([kinds[tuple(case)] for case in cases], len(cases)):
        pairs = defaultdict[Pair, int](int)
        for kind, count in Counter(drawn).items():
            for pair in trials_of[kind]:
                pairs[pair] += count
        for name, value in figures_of(pairs).items():
            values[name].append(value)
    estimates = figures_of(Counter(chain.from_iterable(cases)))
    intervals = {name: interval_around(estimates[name], values[name]) for name in _with_enough_cases(estimates, cases)}
    return {name: interval for name, interval in intervals.items() if interval}


def _with_enough_cases(names: Iterable[str], cases: Sequence[Sequence[Pair]]) -> Iterator[str]:
    """With only a few cases of each class, an interval of a class's figure or of a macro average misses too often."""
    sizes = Counter(case[0][0] for case in cases)
    for name in names:
        if label := name.partition("/")[2]:
            yield from [name] * (sizes[label] >= ENOUGH_CASES)
        elif not name.startswith("macro") or len(cases) >= len(sizes) * min(len(sizes), ENOUGH_CASES):
            yield name
