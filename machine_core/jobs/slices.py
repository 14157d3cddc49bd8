"""A slice holds the figures of those cases of a suite that have one value in some column."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import not_
from statistics import fmean

from pydantic import Field

from machine_core.jobs.report import CaseFigures, Regraded
from machine_core.records.base import Record
from machine_core.stats.summary import estimate

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?", re.IGNORECASE)


class Slice(Record):
    value: str
    cases: int
    mean: float
    stderr: float | None
    pass_rate: float


class Slices(Record):
    by: str
    slices: list[Slice]
    regraded: Regraded | None = Field(None, exclude_if=not_)

    @classmethod
    def of(cls, by: str, values: Mapping[str, str], cases: Iterable[CaseFigures]) -> "Slices":
        """`values` gives each case's, by its id."""
        groups = defaultdict[str, list[CaseFigures]](list)
        for case in cases:
            groups[values[case.id]].append(case)

        def of(value: str, cases: list[CaseFigures]) -> Slice:
            mean, stderr = estimate([case.mean for case in cases])
            pass_rate = fmean(case.pass_rate for case in cases)
            return Slice(value=value, cases=len(cases), mean=mean, stderr=stderr, pass_rate=pass_rate)

        return cls(by=by, slices=[of(value, groups[value]) for value in sorted(groups, key=_natural_order)])


def _natural_order(value: str) -> tuple[int, float, list[str | tuple[int, str]]]:
    """Numbers come first, by their size. Inside a text too, as in "level 10", a longer number comes later."""
    parts = re.split(r"([0-9]+)", value)
    pieces = [(len(part.lstrip("0")), part.lstrip("0")) if place % 2 else part for place, part in enumerate(parts)]
    return (0, float(value), pieces) if _NUMBER.fullmatch(value) else (1, 0, pieces)
