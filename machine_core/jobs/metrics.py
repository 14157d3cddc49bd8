"""A metric is a figure over a whole suite: one of `label()`'s, or one that a machine's own function works out."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import SupportsFloat

from machine_core.definition.awaiting import awaited
from machine_core.definition.machine import Metric
from machine_core.jobs.report import Report
from machine_core.models.registry import without_keys
from machine_core.records.errors import describe
from machine_core.records.run import Run
from machine_core.records.text import excerpt
from machine_core.stats.bootstrap import interval_around, resamples
from machine_core.stats.classification import Confusion, Pair, confusion_of, figures_of, intervals_of, pairs_in

_MOST_UNDEFINED = 0.025  # With more resamples that have no value, a whole tail of the interval could be missing.


class MetricFault(Exception):
    """The metric has no value, or no interval. Every other figure stands."""


@dataclass
class SuiteMetrics:
    """This gathers a report's metrics. Every method takes the graded runs case by case."""

    with_intervals: bool
    values: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    confusion: dict[str, Confusion] = field(default_factory=dict)

    def add_labels(self, criterion: str, cases: Sequence[Sequence[Pair]]) -> None:
        self.confusion[criterion] = confusion = confusion_of(chain.from_iterable(cases))
        self.values |= {f"{criterion}/{name}": value for name, value in figures_of(pairs_in(confusion)).items()}
        if self.with_intervals:
            self.intervals |= {f"{criterion}/{name}": ends for name, ends in intervals_of(cases).items()}

    def add_own(self, name: str, metric: Metric, cases: Sequence[Sequence[Run]], check_in: Callable[[], None]) -> None:
        """`check_in` is called before each resample, and may raise `MetricFault` to give the interval up."""
        self.values[name] = None
        try:
            self.values[name] = value = _value(metric, [*chain.from_iterable(cases)])
            if self.with_intervals and (ends := interval_around(value, _on_resamples(metric, cases, check_in))):
                self.intervals[name] = ends
        except MetricFault as fault:
            self.faults[name] = f"has no {'value' if self.values[name] is None else 'interval'}: {fault}"

    def leave_out(self, names: Sequence[str], why: str) -> None:
        self.values |= dict.fromkeys(names)
        self.faults |= dict.fromkeys(names, f"has no value: {why}")

    def put_in(self, report: Report) -> Report:
        found: Mapping[str, object] = {
            "metrics": report.metrics | self.values,
            "metric_intervals": self.intervals,
            "metric_faults": self.faults,
            "confusion": self.confusion,
        }
        return report.model_copy(update=found)


def _value(metric: Metric, runs: list[Run]) -> float:
    try:
        result = awaited(metric(runs))
        value = float(result) if isinstance(result, SupportsFloat) else math.nan
    except (Exception, SystemExit) as error:
        raise MetricFault(f"it raised {excerpt(without_keys(describe(error)), 300)}") from None
    if not math.isfinite(value):
        raise MetricFault(f"it returned {excerpt(without_keys(repr(result)))}, which is not a finite number.")
    return value


def _on_resamples(metric: Metric, cases: Sequence[Sequence[Run]], check_in: Callable[[], None]) -> list[float]:
    values, faults = list[float](), list[MetricFault]()
    for runs in _resampled(cases):
        check_in()
        try:
            values.append(_value(metric, runs))
        except MetricFault as fault:
            faults.append(fault.with_traceback(None))
    if len(faults) > _MOST_UNDEFINED * (tried := len(values) + len(faults)):
        raise MetricFault(f"on {len(faults):,} of {tried:,} resamples of the cases, {faults[0]}")
    return values


def _resampled(cases: Sequence[Sequence[Run]]) -> Iterator[list[Run]]:
    """A case that is drawn again gets a new id, or a metric that groups runs by case would count it once."""
    repeats = {(place, 1): runs for place, runs in enumerate(cases)}
    for drawn in resamples(range(len(cases)), sum(map(len, cases))):
        sample: list[Run] = []
        for place, times in Counter(drawn).items():
            for time in range(1, times + 1):
                if (place, time) not in repeats:
                    renamed = {"case_id": f"{cases[place][0].case_id}#{time}"}
                    repeats[place, time] = [run.model_copy(update=renamed) for run in cases[place]]
                sample += repeats[place, time]
        yield sample
