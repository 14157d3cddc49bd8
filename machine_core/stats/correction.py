"""People's labels on a random sample of runs correct a grader's score.

The grader splits all runs into a high part and a low one. People's pass rate in each part gets Jeffreys' posterior, and
the parts weigh by their shares of all runs. A bad grader only widens the interval. The interval also allows for the
choice of cases, as a suite's standard error does, so it is of cases like these, and not of these runs alone.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Set
from statistics import NormalDist, fmean
from typing import NamedTuple, Self

from pydantic import Field

from machine_core.records.base import Record

_Z = NormalDist().inv_cdf(0.975)
# Two sides that agree on a few cases may yet differ on others, so their correlation is shrunk by so many labels.
_UNSEEN_PAIRS = 4


class LabelledRun(Record):
    case: str
    is_high: bool = Field(description="The grader put it in the high part.")
    label: float | None = Field(description="The share of its labellers who passed it. Null if it was skipped.")


class LabelSample(Record):
    """This is a random sample of a suite's runs on one criterion. It has at most one run of each case."""

    shares: dict[str, float] = Field(description="For each case that could be drawn, the high share of its trials.")
    runs: list[LabelledRun]
    late_cases: int = Field(0, description="These were graded after the last draw, so they could not be drawn.")

    @property
    def labels(self) -> list[float]:
        return [run.label for run in self.runs if run.label is not None]

    @property
    def skipped(self) -> int:
        return len(self.runs) - len(self.labels)

    def among(self, cases: Set[str]) -> Self:
        shares = {case: share for case, share in self.shares.items() if case in cases}
        return self.model_copy(update={"shares": shares, "runs": [run for run in self.runs if run.case in cases]})


class CorrectedScore(Record):
    """This is the share of runs that people would pass on one criterion, with each case weighing alike."""

    mean: float
    low: float = Field(description="Of the 95% interval, which is of cases like these.")
    high: float
    cases: int
    labels: int = Field(description="Runs of the random sample that have a label.")
    skipped: int = Field(description="Runs that people passed over. The interval allows them any label.")
    disputed: int = Field(description="Runs on which people differ. Each counts once, with their mean.")
    late_cases: int = Field(description="Graded after the last draw. The interval allows them any label.")
    labels_to_halve: int | None = Field(description="More that would halve the interval. Null if no number would.")


class CorrectedDifference(Record):
    """This is the second suite's corrected score less the first's, over the cases that both could draw."""

    cases: int
    before: float
    after: float
    difference: float
    low: float = Field(description="Of the 95% interval, which is of cases like these.")
    high: float
    labels: tuple[int, int]
    unknown: int = Field(description="Skipped runs and late cases. The interval allows them any label.")


def cut_between(scores: Iterable[float]) -> float:
    """Give the lowest score of the high part. The cut leaves the least spread within the parts, as in Otsu's method."""
    counts = Counter(scores)
    size, total = counts.total(), math.fsum(score * count for score, count in counts.items())
    best, below, sum_below = (0.0, 0.5), 0, 0.0
    for score, count in sorted(counts.items()):
        if below:
            best = max(best, ((below * total / size - sum_below) ** 2 / (below * (size - below)), score))
        below, sum_below = below + count, sum_below + score * count
    return best[1]


def corrected(sample: LabelSample) -> CorrectedScore | None:
    """Give None until a run has a label."""
    if not (labels := sample.labels):
        return None
    seen, (worst, best) = _Fit(sample), _extremes(sample)
    low, high = min(worst.bounds.low, seen.mean), max(best.bounds.high, seen.mean)
    more = range(max(sample.skipped, 1), len(sample.shares) + sample.late_cases - len(labels) + 1)
    enough = bisect_left(more, True, key=lambda count: seen.width_after(count) <= (high - low) / 2)
    return CorrectedScore(
        mean=seen.mean,
        low=low,
        high=high,
        cases=len(sample.shares),
        labels=len(labels),
        skipped=sample.skipped,
        disputed=sum(0 < label < 1 for label in labels),
        late_cases=sample.late_cases,
        labels_to_halve=more[enough] if enough < len(more) else None,
    )


def corrected_difference(before: LabelSample, after: LabelSample) -> CorrectedDifference | None:
    """Give None unless each side has a label on a case that both could draw."""
    cases = before.shares.keys() & after.shares.keys()
    before, after = before.among(cases), after.among(cases)
    if not (before.labels and after.labels):
        return None
    first, second = _Fit(before).mean, _Fit(after).mean
    (worst_before, best_before), (worst_after, best_after) = _extremes(before), _extremes(after)
    return CorrectedDifference(
        cases=len(cases),
        before=first,
        after=second,
        difference=second - first,
        low=min(_least_lead(worst_after, best_before), second - first),
        high=max(-_least_lead(worst_before, best_after), second - first),
        labels=(len(before.labels), len(after.labels)),
        unknown=sum(side.skipped + side.late_cases for side in (before, after)),
    )


class _Part(NamedTuple):
    share: float
    labels: float
    passed: float

    @property
    def rate(self) -> float:
        return self.passed / self.labels if self.labels else 0.5

    @property
    def posterior_mean(self) -> float:
        return (self.passed + 0.5) / (self.labels + 1)

    @property
    def posterior_variance(self) -> float:
        return self.posterior_mean * (1 - self.posterior_mean) / (self.labels + 2)

    @property
    def posterior_third_moment(self) -> float:
        return 2 * self.posterior_variance * (1 - 2 * self.posterior_mean) / (self.labels + 3)

    def after(self, more: int) -> "_Part":
        own = more * self.share
        return _Part(self.share, self.labels + own, self.passed + own * self.posterior_mean)


class _Bounds(NamedTuple):
    low: float
    mean: float
    high: float


class _Fit:
    """With `guess`, that is the label of each skipped run and each late case. Without it, they are left out."""

    def __init__(self, sample: LabelSample, guess: float | None = None) -> None:
        size, share = len(sample.shares), fmean(sample.shares.values())
        filled = ((run, guess if run.label is None else run.label) for run in sample.runs)
        known = [(run, label) for run, label in filled if label is not None]

        def part(is_high: bool) -> _Part:
            labels = [label for run, label in known if run.is_high == is_high]
            return _Part(share if is_high else 1 - share, len(labels), sum(labels))

        self.labels = len(known)
        self._parts = low, high = part(False), part(True)
        self.mean = low.share * low.rate + high.share * high.rate

        # Each case moves the mean through the grader's verdicts, and a labelled one through its label too.
        self._by_verdicts = {case: (own - share) / size for case, own in sample.shares.items()}
        self._by_label = {
            run.case: (label - own.rate) * own.share / own.labels
            for run, label in known
            for own in [self._parts[run.is_high]]
        }
        self._share_variance = math.fsum(pull**2 for pull in self._by_verdicts.values()) * size / max(size - 1, 1)
        # It is zero with one trial a case. With more, a case's other trials say something of the labelled one.
        self._covariance = math.fsum(self._by_verdicts[case] * pull for case, pull in self._by_label.items())

        lowest, highest = self._interval(low, high)
        late = 0 if guess is None else sample.late_cases
        ends = min(lowest, self.mean), self.mean, max(highest, self.mean)
        self.bounds = _Bounds(*((end * size + (guess or 0) * late) / (size + late) for end in ends))

    def _interval(self, low: _Part, high: _Part) -> tuple[float, float]:
        """Take it from the posterior's first three moments. Without the skew, it would miss too often at 30 labels."""
        mean = low.share * low.posterior_mean + high.share * high.posterior_mean
        gap = high.posterior_mean - low.posterior_mean
        variance = low.share**2 * low.posterior_variance + high.share**2 * high.posterior_variance
        variance += gap**2 * self._share_variance + max(0, 2 * gap * self._covariance)
        skew = sum(part.share**3 * part.posterior_third_moment for part in (low, high)) / variance**1.5
        lowest, highest = (mean + math.sqrt(variance) * _skewed(z, skew) for z in (-_Z, _Z))
        return max(lowest, 0), min(highest, 1)

    def width_after(self, more: int) -> float:
        """Foresee the interval's width, if so many more labels fall as those so far suggest."""
        lowest, highest = self._interval(*(part.after(more) for part in self._parts))
        return highest - lowest

    def pulls(self) -> dict[str, float]:
        """Say how far each case moves the mean."""
        gap = self._parts[1].rate - self._parts[0].rate
        return {case: gap * pull + self._by_label.get(case, 0) for case, pull in self._by_verdicts.items()}


def _skewed(z: float, skew: float) -> float:
    """Turn a normal quantile into that of a skewed distribution, by Wilson and Hilferty's cube."""
    step = z / 6 - skew / 36
    return 2 * step * (3 + 3 * skew * step + (skew * step) ** 2)


def _extremes(sample: LabelSample) -> tuple[_Fit, _Fit]:
    """People skip the runs that are hard to judge, so nothing can be assumed of those."""
    return _Fit(sample, 0), _Fit(sample, 1)


def _least_lead(ahead: _Fit, behind: _Fit) -> float:
    """Give the low end of a difference from its two sides' intervals, as Newcombe (1998) does for paired rates."""
    fall, rise = ahead.bounds.mean - ahead.bounds.low, behind.bounds.high - behind.bounds.mean
    own, others = ahead.pulls(), behind.pulls()
    together = math.fsum(pull * others[case] for case, pull in own.items())
    scale, labels = math.hypot(*own.values()) * math.hypot(*others.values()), min(ahead.labels, behind.labels)
    correlation = together / scale * labels / (labels + _UNSEEN_PAIRS) if scale else 0
    return ahead.bounds.mean - behind.bounds.mean - math.sqrt(fall**2 + rise**2 - 2 * correlation * fall * rise)
