"""This module lays out charts. Templates draw them as SVG, in fractions of whatever room they have."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from machine_core.jobs.matrix import CellResult
from machine_core.records.money import format_money
from machine_core.records.text import plural
from machine_core.stats.paired import half_interval
from machine_core.stats.summary import rate_interval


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


def score_against_cost(cells: list[CellResult]) -> Chart | None:
    """Each dot bears its cell's rank, since a model's name would not fit."""
    dots = []
    for rank, cell in enumerate(cells, 1):
        if (mean := cell.report.mean) is not None and cell.cost_per_run:
            title = f"{cell.key}: {mean:.3f} at {format_money(round(cell.cost_per_run))}"
            title += f", dropped after {plural(cell.dropped_after, 'run')}" if cell.dropped_after else ""
            span = interval(mean, cell.report.stderr, cell.report.graded_cases or cell.report.planned_cases)
            span = (cell.report.sample and cell.report.sample.interval) or span
            style = "" if cell.on_frontier else "plain"
            dots.append(Dot(cell.cost_per_run, mean, title, f"/jobs/{cell.job}", style, span, str(rank)))
    if not dots:
        return None
    across = Axis.up_to(max(dot.x for dot in dots), lambda nanos: format_money(round(nanos)), 1)
    return Chart("Score against cost a run", across, SCORES, dots=dots)
