"""A label is a review of a run that was drawn at random. Only labels correct a grader's score."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, func, select

from machine_core.stats.correction import CorrectedScore, LabelledRun, LabelSample, corrected
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import reviews, runs, sample_cases
from machine_workers.store.runs import copies, sides
from machine_workers.store.runs.reviews import CriterionReview

IS_DRAWN = sample_cases.c.drawn_at.is_not(None)


class DrawnRun(NamedTuple):
    run: str
    counted: str  # the run that holds its reviews, which is another if it is a copy
    case: str
    lot: int
    is_high: bool
    drawn_at: float
    labels: list[CriterionReview]


class SampleKey(NamedTuple):
    """A suite has one sample on each criterion. The waves of a comparison's side share theirs."""

    suites: Sequence[str]
    criterion: str

    @property
    def job(self) -> str:
        return self.suites[0]

    @property
    def is_own(self) -> ColumnElement[bool]:
        return (sample_cases.c.job == self.job) & (sample_cases.c.criterion == self.criterion)

    @property
    def is_late(self) -> ColumnElement[bool]:
        """This holds for a graded run whose case has not entered the sample."""
        has_entered = exists().where(self.is_own, sample_cases.c.case_id == runs.c.case_id)
        return runs.c.job.in_(self.suites) & (runs.c.status == "graded") & ~has_entered


def drawn(tx: Transaction, sample: SampleKey) -> list[DrawnRun]:
    """List them in the order of the draw. A review from before a run was drawn is of a run that someone picked."""
    own = sample.is_own, IS_DRAWN, runs.c.id == sample_cases.c.run
    holders = select(copies.COUNTED).select_from(sample_cases, runs).where(*own)
    given = defaultdict[str, list[CriterionReview]](list)
    for review in tx.all(select(reviews).where(reviews.c.criterion == sample.criterion, reviews.c.run.in_(holders))):
        given[review.run].append(CriterionReview(**review._mapping))
    columns = runs.c.id, copies.COUNTED.label("counted"), *sample_cases.c["case_id", "lot", "is_high", "drawn_at"]
    rows = tx.all(select(*columns).where(*own).order_by(sample_cases.c.lot.desc()))
    return [DrawnRun._make((*row, [one for one in given[row.counted] if one.at >= row.drawn_at])) for row in rows]


def of_suite(tx: Transaction, job: str) -> dict[str, LabelSample]:
    """Give its samples by criterion."""
    suites = sides.suites(tx, job)
    criteria = select(sample_cases.c.criterion).where(sample_cases.c.job == suites[0]).distinct()
    return {name: _read(tx, SampleKey(suites, name)) for name in sorted(tx.run(criteria).scalars())}


def corrected_scores(tx: Transaction, job: str) -> dict[str, CorrectedScore]:
    return {name: score for name, sample in of_suite(tx, job).items() if (score := corrected(sample))}


def _read(tx: Transaction, sample: SampleKey) -> LabelSample:
    shares = select(*sample_cases.c["case_id", "high_share"]).where(sample.is_own, sample_cases.c.run.is_not(None))
    draws = (list(draw) for _, draw in groupby(drawn(tx, sample), lambda run: run.drawn_at))
    return LabelSample(
        shares={row.case_id: row.high_share for row in tx.run(shares)},
        runs=[_labelled(run) for draw in draws for run in _reached(draw)],
        late_cases=tx.run(select(func.count(runs.c.case_id.distinct())).where(sample.is_late)).scalar_one(),
    )


def _reached(draw: list[DrawnRun]) -> list[DrawnRun]:
    """Any beginning of a draw is a random sample too, so the runs after its last label were not skipped."""
    return draw[: max((place for place, run in enumerate(draw, 1) if run.labels), default=0)]


def _labelled(run: DrawnRun) -> LabelledRun:
    label = fmean(one.passed is True for one in run.labels) if run.labels else None
    return LabelledRun(case=run.case, is_high=run.is_high, label=label)
