"""These functions write a report's metrics as plain strings, for the terminal, the dashboard and files."""

from collections.abc import Iterator
from typing import NamedTuple

from machine_api.formats import metric
from machine_core.jobs.report import Report
from machine_core.records.text import excerpt, plural
from machine_core.stats.classification import MEASURES, NO_LABEL, Confusion, classes_in, pairs_in

_MOST_CLASSES, _CLASSES_WHEN_FOLDED = 20, 10
_MOST_IN_A_MATRIX, _WIDEST_HEADINGS = 8, 48
_MOST_CONFUSIONS = 10
_LONGEST_LABEL = 48
_NONE = "(no label)"


class MetricTable(NamedTuple):
    """A column named `>x` is set to the right, and one named `~x` may be wrapped."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


def metric_tables(report: Report, *, folded: bool = False) -> list[MetricTable]:
    """Give the machine's own metrics, and then the averages, classes and confusions of each `label()`."""
    tables = [*_own(report)]
    for criterion, confusion in report.confusion.items():
        tables += [_averages(report, criterion), _classes(report, criterion, folded)]
        tables += _confusions(criterion, confusion, folded)
    return tables


def with_interval(report: Report, name: str) -> str:
    ends = report.metric_intervals.get(name)
    return metric(report.metrics.get(name)) + (f" ({metric(ends[0])} to {metric(ends[1])})" if ends else "")


def _own(report: Report) -> Iterator[MetricTable]:
    of_labels = tuple(f"{criterion}/" for criterion in report.confusion)
    names = [name for name in report.metrics if not name.startswith(of_labels)]
    if names and not report.task_scores:
        rows = [[excerpt(name, 60), with_interval(report, name)] for name in names]
        yield MetricTable("Metrics", ["~metric", "value"], rows, _about_intervals(report, names))


def _about_intervals(report: Report, names: list[str]) -> str:
    has_one = [name in report.metric_intervals for name in names if name not in report.metric_faults]
    notes = ["In brackets are 95% bootstrap intervals over cases."] * any(has_one)
    notes += ["A figure has no interval if its cases are too few or too alike."] * (report.is_fair and not all(has_one))
    return " ".join(notes)


def _averages(report: Report, criterion: str) -> MetricTable:
    names = {how: [f"{criterion}/{how}_{measure}" for measure in MEASURES] for how in ("macro", "weighted", "micro")}
    rows = [[how, *_measures(report, three)] for how, three in names.items()]
    columns = ["average", ">precision", ">recall", "F1"]
    note = _about_intervals(report, [f1 for _, _, f1 in names.values()])
    return MetricTable(f"{criterion}: over all classes", columns, rows, note)


def _measures(report: Report, names: list[str]) -> list[str]:
    precision, recall, f1 = names
    return [metric(report.metrics.get(precision)), metric(report.metrics.get(recall)), with_interval(report, f1)]


def _classes(report: Report, criterion: str, folded: bool) -> MetricTable:
    classes, note = classes_in(pairs_in(report.confusion[criterion])), ""
    shown = list(classes)
    if folded and len(shown) > _MOST_CLASSES:
        shown = sorted(shown, key=lambda label: (classes[label].measures[-1], -classes[label].expected))
        shown = shown[:_CLASSES_WHEN_FOLDED]
        note = f"These are the {len(shown)} of {len(classes):,} classes with the lowest F1."
    rows = [
        [
            _shown(label),
            f"{classes[label].expected:,}",
            *_measures(report, [f"{criterion}/{measure}/{label}" for measure in MEASURES]),
        ]
        for label in shown
    ]
    return MetricTable(f"{criterion}: by class", ["~class", ">runs", ">precision", ">recall", "F1"], rows, note)


def _confusions(criterion: str, confusion: Confusion, folded: bool) -> Iterator[MetricTable]:
    """Give the matrix if it is narrow enough to read. Otherwise list its cells off the diagonal, the largest first."""
    pairs = pairs_in(confusion)
    given = [*classes_in(pairs), *[NO_LABEL] * any(NO_LABEL in row for row in confusion.values())]
    if len(given) <= _MOST_IN_A_MATRIX + (NO_LABEL in given):
        yield _matrix(criterion, confusion, given)
    elif mistakes := sorted((pair for pair in pairs if pair[0] != pair[1]), key=lambda pair: -pairs[pair]):
        shown = mistakes[: _MOST_CONFUSIONS if folded else None]
        rest = sum(pairs[pair] for pair in mistakes[len(shown) :])
        note = f"And {plural(len(mistakes) - len(shown), 'more pair')}, with {plural(rest, 'run')}." if rest else ""
        rows = [[*map(_shown, pair), f"{pairs[pair]:,}"] for pair in shown]
        yield MetricTable(f"{criterion}: commonest confusions", ["~expected", "~given", ">runs"], rows, note)


def _matrix(criterion: str, confusion: Confusion, given: list[str]) -> MetricTable:
    """Long labels head their columns by number."""
    is_numbered = sum(map(len, given)) > _WIDEST_HEADINGS
    headings = [f"#{n}" if is_numbered and label else _shown(label) for n, label in enumerate(given, 1)]
    rows = [
        [f"{heading} " * is_numbered + _shown(label), *(f"{confusion.get(label, {}).get(one, 0):,}" for one in given)]
        for heading, label in zip(headings, given, strict=True)
        if label
    ]
    columns = ["~expected ↓ given →", *(f">{heading}" for heading in headings)]
    return MetricTable(f"{criterion}: confusion matrix", columns, rows)


def _shown(label: str) -> str:
    return excerpt(label, _LONGEST_LABEL) or _NONE
