"""This module lays out charts. Templates draw them as SVG, in fractions of whatever room they have."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from machine_core.jobs.matrix import CellResult
from machine_core.records.money import format_money
from machine_core.records.text import excerpt, plural
from machine_core.stats.paired import half_interval
from machine_core.stats.summary import rate_interval

# These are in pixels. A chart is as wide as its card, so its texts must fit at any width between these two.
_NARROWEST, _WIDEST, _HEIGHT = 230, 1200, 210
_LETTER, _LINE, _DOT = 7, 14, 12
_LONGEST_LABEL = 14


@lru_cache(maxsize=1024)
def interval(mean: float, stderr: float | None, cases: int) -> tuple[float, float]:
    """Give a mean score's 95% interval. Cases that all scored alike show no spread, but may still have some."""
    half = half_interval(stderr, cases)
    if half is None or half < 1e-6:
        return rate_interval(mean, max(cases, 1))
    return max(0, mean - half), min(1, mean + half)


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def up_to(cls, most: float, label: Callable[[float], str] = "{:g}".format, least_step: float = 0) -> "Axis":
        """Make an axis from 0 to a round number, in at most five round steps."""
        most = most if most > 0 else 1
        power = 10.0 ** math.floor(math.log10(most / 5))
        step = max(least_step, next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 5 >= most))
        steps = math.ceil(most / step)
        return cls(0, steps * step, {n * step: label(n * step) for n in range(steps + 1)})

    @classmethod
    def of_labels(cls, labels: Sequence[str], most_shown: int = 8) -> "Axis":
        """Make an axis of the places 0, 1, 2 and so on, of which the last is always labelled."""
        places = range(len(labels) - 1, -1, -math.ceil(len(labels) / most_shown))
        return cls(-0.5, len(labels) - 0.5, {place: labels[place] for place in places})

    @property
    def spare_ticks(self) -> list[float]:
        """List the ticks whose labels a narrow screen must leave out, so that the others do not touch."""
        if len(places := list(self.ticks)) < 2:
            return []
        room = _NARROWEST * abs(self.at(places[1]) - self.at(places[0]))
        stride = math.ceil(_LETTER * max(map(len, self.ticks.values())) / room) or 1
        return [place for number, place in enumerate(places) if number % stride]

    def at(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


SCORES = Axis.up_to(1)


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    title: str
    link: str
    style: str = ""
    interval: tuple[float, float] | None = None
    label: str = ""


@dataclass(frozen=True)
class Bar:
    x: float
    bottom: float
    top: float
    title: str
    style: str


class Box(NamedTuple):
    """It hangs on a place, which is in fractions of the chart. Its own edges are in pixels from there."""

    x: float
    y: float
    left: float
    top: float
    width: float
    height: float

    @property
    def is_inside(self) -> bool:
        return 0 <= self.x * _NARROWEST + self.left <= _NARROWEST - self.width and self.bottom <= self.y * _HEIGHT

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def may_touch(self, other: "Box") -> bool:
        across = [(other.x - self.x) * width + other.left - self.left for width in (_NARROWEST, _WIDEST)]
        down = (self.y - other.y) * _HEIGHT + other.top - self.top
        return -other.height < down < self.height and min(across) < self.width and max(across) > -other.width


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    line: Iterable[tuple[float, float]] = ()
    dots: list[Dot] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)

    @property
    def points(self) -> str:
        """Give the line's points in a square of side 1, whose y runs down."""
        return " ".join(f"{self.x.at(x):.4f},{1 - self.y.at(y):.4f}" for x, y in self.line)

    @property
    def labels(self) -> list[tuple[str, Box]]:
        """Dots in one place share a label. One with no free corner is left out, but its dot's title says it."""
        by_place = defaultdict[tuple[float, float], list[str]](list)
        for dot in self.dots:
            by_place[round(self.x.at(dot.x), 2), round(self.y.at(dot.y), 2)] += [dot.label] * bool(dot.label)
        labels, taken = [], [Box(x, y, -_DOT / 2, -_DOT / 2, _DOT, _DOT) for x, y in by_place]
        for (x, y), texts in by_place.items():
            width = _LETTER * len(text := excerpt(", ".join(texts), _LONGEST_LABEL))
            corners = product((-_DOT / 2 - _LINE, _DOT / 2), (-_DOT / 2 - width, _DOT / 2)) if text else ()
            boxes = (Box(x, y, left, top, width, _LINE) for top, left in corners)
            if free := next((box for box in boxes if box.is_inside and not any(map(box.may_touch, taken))), None):
                labels.append((text, free))
                taken.append(free)
        return labels


def score_against_cost(cells: list[CellResult]) -> Chart | None:
    """Each dot bears its cell's rank, since a model's name would not fit."""
    dots = []
    for rank, cell in enumerate(cells, 1):
        if (mean := cell.report.mean) is not None and cell.cost_per_run is not None:
            title = f"{cell.key}: {mean:.3f} at {format_money(round(cell.cost_per_run))}"
            title += f", dropped after {plural(cell.dropped_after, 'run')}" if cell.dropped_after else ""
            span = interval(mean, cell.report.stderr, cell.report.scored_cases)
            span = (cell.report.sample and cell.report.sample.interval) or span
            style = "" if cell.on_frontier else "plain"
            dots.append(Dot(cell.cost_per_run, mean, title, f"/jobs/{cell.job}", style, span, str(rank)))
    if not dots:
        return None
    dearest = max(dot.x for dot in dots)
    across = Axis.up_to(dearest, lambda nanos: format_money(round(nanos)), 1) if dearest else Axis(-1, 1, {0: "free"})
    return Chart("Score against cost a run", across, SCORES, dots=dots)
