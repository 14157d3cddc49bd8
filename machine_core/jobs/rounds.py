"""A suite that may stop early lets its trials out in rounds, and takes a look when every trial of one has ended.

So the runs that end first, which are the quick and cheap ones, have no more say than the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.text import plural
from machine_core.stats import stopping
from machine_core.stats.stopping import Span


@dataclass(frozen=True)
class Scores:
    """These are the scores of a suite's first `runs` trials, as far as a look needs them."""

    runs: int
    spans: Mapping[int, Span]  # by the case's place in the order
    unscored: int = 0
    graded: int = 0
    is_unscaled: bool = False


@dataclass(frozen=True)
class NextRound:
    """A look gives this. It names suites by their jobs."""

    runs: Mapping[str, int]  # how many trials each that goes on has then let out, in all
    ended: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    headline: str | None = None


def towards_precision(job: str, scores: Scores, precision: float, all_cases: int, all_runs: int) -> NextRound | None:
    """None means that it ends. So it does if its runs give no mean, since more would only be paid for in vain."""
    if not scores.graded or scores.is_unscaled:
        return None
    if (wanted := stopping.next_round(scores.spans.values(), precision, scores.runs, all_cases)) is None:
        return None
    low, high = stopping.mean_interval(scores.spans.values())
    runs = min(wanted, all_runs)
    so_far = f"After {plural(scores.runs, 'run')}, the interval is {low:.3f} to {high:.3f}."
    return NextRound({job: runs}, headline=f"{so_far} The next look is at {runs:,}.")


def in_a_race(left: Mapping[str, Scores], jobs: Mapping[str, str], cells: int, all_runs: int) -> NextRound:
    """`left` and `jobs` go by the cells' keys."""
    if any(one.is_unscaled for one in left.values()) or not any(one.graded for one in left.values()):
        return NextRound({}, ended=[jobs[key] for key in left])
    behind = stopping.clearly_behind({key: one.spans for key, one in left.items()}, cells, all_runs)
    ahead, so_far = sorted(left.keys() - behind), max(one.runs for one in left.values())
    runs = next(look for look in stopping.race_looks(all_runs) if look > so_far)
    going_on = {jobs[key]: runs for key in ahead if len(ahead) > 1}
    return NextRound(
        going_on,
        ended=[jobs[key] for key in left if jobs[key] not in going_on],
        dropped=[jobs[key] for key in behind],
        headline=f"Left after {plural(so_far, 'run')} each: {', '.join(ahead)}.",
    )


class SuiteSample(Record):
    """This says what the figures are worth, of a suite that may stop early or has not ended."""

    all_cases: int
    all_runs: int = Field(description="Had it run every trial.")
    withheld: int = Field(0, description="Trials that were not let out.")
    unscored: int = Field(0, description="Trials that were begun and have no score. The interval allows them any.")
    interval: tuple[float, float] | None = Field(description="Of the mean over cases like these, at 95%.")
    precision: float | None = Field(None, description="How near to the mean each end was asked to be.")
    precision_reached: bool | None = None
    dropped: bool = Field(False, description="From a race.")

    @classmethod
    def of(cls, scores: Scores, mean: float | None, precision: float | None, **known: int | bool) -> "SuiteSample":
        interval = stopping.mean_interval(scores.spans.values()) if mean is not None and scores.spans else None
        reach = max(abs(end - mean) for end in interval) if interval and mean is not None else 1
        reached = precision and reach <= precision + stopping.SLACK
        return cls(unscored=scores.unscored, interval=interval, precision=precision, precision_reached=reached, **known)


def precision_caution(precision: float, cases: int) -> str | None:
    """Say beforehand if there are too few cases. More trials do not make up for them."""
    fewest, most = stopping.cases_needed(precision, [0.5]), stopping.cases_needed(precision, [0, 1])
    if cases >= most:
        return None
    need = f"Scores of 0 or 1 need {stopping.first_round(precision):,} to {most:,} cases"
    if cases < fewest:
        return f"--precision {precision:g} cannot be reached with {plural(cases, 'case')}, so every trial runs. {need}."
    return (
        f"--precision {precision:g} may not be reached with {plural(cases, 'case')}. {need}, the most at a mean of 0.5."
    )


def race_caution(cells: int, cases: int, runs: int) -> str | None:
    if stopping.can_drop(cells, cases, runs):
        return None
    return f"With {plural(cases, 'case')} the race can drop no cell, so every trial runs. It needs more cases."
