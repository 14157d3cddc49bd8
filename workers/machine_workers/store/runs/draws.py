"""Runs are drawn at random for people to label, on a sheet or in the dashboard's queue.

Every case gets a lot, and one of its trials. Each draw takes the highest lots that are left. The grader's verdicts are
kept as they were before the draw, since a grader that was mended to fit the labels would look flawless on them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

from pydantic import Field
from pydantic_core import from_json
from sqlalchemy import exists, func, select

from machine_core.jobs.report import require_scaled
from machine_core.records.base import Record
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.text import excerpt
from machine_core.stats.correction import cut_between
from machine_workers.store.database.connection import AnyRow, Database, Transaction
from machine_workers.store.database.tables import runs, sample_cases, trajectories
from machine_workers.store.runs import labels, reviews
from machine_workers.store.runs.labels import IS_DRAWN, SampleKey
from machine_workers.store.runs.reviews import CriterionReview, Queue

_ROWS_AT_A_TIME = 5_000


class Label(Record):
    run: str = Field(max_length=64)
    criterion: str = Field(max_length=1000)
    passed: bool
    line: int = Field(description="Of its sheet, for an error to name.")


class LabelsTaken(Record):
    added: int
    changed: int = Field(description="These replaced another verdict of yours.")
    unchanged: int
    jobs: list[str] = Field(description="The suites that the runs were drawn from.")


def enter_cases(database: Database, sample: SampleKey) -> None:
    """Give a lot to each graded case that has none. A large suite's are stored without holding up other writers."""
    with database.read() as tx:
        trials = _late_trials(tx, sample)
        is_first = not tx.first(select(sample_cases.c.job).where(sample.is_own).limit(1))
    if is_first and not any(trials.values()):
        raise NotFound(f"No run of job {sample.job} has a score on {excerpt(sample.criterion)!r}, so none is drawn.")
    rows = _entries(sample, trials)
    with database.write(locked=False) as tx:
        while batch := list(islice(rows, _ROWS_AT_A_TIME)):
            tx.upsert(sample_cases, batch, "job", "criterion", "case_id")


def _late_trials(tx: Transaction, sample: SampleKey) -> dict[str, dict[str, float]]:
    """Give the scores by case and run. A case has none if the criterion does not apply to it."""
    trials = defaultdict[str, dict[str, float]](dict)
    for row in _late_runs(tx, sample):
        summary, own = from_json(row.summary), trials[row.case_id]
        require_scaled(f"Job {sample.job}", [name for name in summary.get("unscaled", ()) if name == sample.criterion])
        if (score := summary.get("scores", {}).get(sample.criterion)) is not None:
            own[row.id] = score
    return trials


def _late_runs(tx: Transaction, sample: SampleKey) -> Iterator[AnyRow]:
    query = select(*runs.c["number", "id", "case_id", "summary"]).where(sample.is_late).order_by(runs.c.number)
    last = 0
    while rows := tx.all(query.where(runs.c.number > last).limit(_ROWS_AT_A_TIME)):
        yield from rows
        last = rows[-1].number


def _entries(sample: SampleKey, trials: dict[str, dict[str, float]]) -> Iterator[dict[str, Any]]:
    cut = cut_between(score for scores in trials.values() for score in scores.values())
    for case in sorted(trials):  # Two writers that take their rows in one order cannot deadlock.
        scores = trials[case]
        run = max(scores, key=lambda run: _lot(sample.job, run), default=None)
        yield {
            "job": sample.job,
            "criterion": sample.criterion,
            "case_id": case,
            "lot": _lot(sample.job, case),
            "run": run,
            "is_high": scores[run] >= cut if run else None,
            "high_share": fmean(score >= cut for score in scores.values()) if run else None,
        }


def _lot(job: str, name: str) -> int:
    """A job's id is random, so nobody chooses the order, and no two jobs share it."""
    return int.from_bytes(hashlib.sha256(f"{job} {name}".encode()).digest()[:7])


def draw(tx: Transaction, sample: SampleKey, count: int) -> list[str]:
    """Draw so many more runs, or all that are left. Give them in order, after any that an earlier draw missed."""
    is_left = sample.is_own & ~IS_DRAWN & sample_cases.c.run.is_not(None)
    missed = _join_earlier_draws(tx, sample)
    lots = select(sample_cases.c.lot).where(is_left).order_by(sample_cases.c.lot.desc()).limit(count).subquery()
    if (lowest := tx.run(select(func.min(lots.c.lot))).scalar()) is None:
        return missed
    is_taken = is_left & (sample_cases.c.lot >= lowest)
    is_whole = exists().where(trajectories.c.run == sample_cases.c.run).label("is_whole")
    taken = tx.all(select(sample_cases.c.run, is_whole).where(is_taken).order_by(sample_cases.c.lot.desc()))
    if not all(row.is_whole for row in taken):
        raise MachineError(f"Runs of job {sample.job} have been pruned, so nobody can judge them. Run the suite again.")
    tx.run(sample_cases.update().where(is_taken).values(drawn_at=tx.now))
    return missed + [row.run for row in taken]


def _join_earlier_draws(tx: Transaction, sample: SampleKey) -> list[str]:
    """A case that was graded late joins the draw that would have taken its lot."""
    other = sample_cases.alias("other")
    is_alike = other.c.job == sample.job, other.c.criterion == sample.criterion, other.c.drawn_at.is_not(None)
    lowest = select(func.min(other.c.lot)).where(*is_alike).scalar_subquery()
    was_missed = sample.is_own, ~IS_DRAWN, sample_cases.c.run.is_not(None), sample_cases.c.lot > lowest
    missed = tx.run(select(sample_cases.c.run).where(*was_missed).order_by(sample_cases.c.lot.desc())).scalars().all()
    if missed:
        its_draw = select(func.min(other.c.drawn_at)).where(*is_alike, other.c.lot < sample_cases.c.lot)
        tx.run(sample_cases.update().where(*was_missed).values(drawn_at=its_draw.scalar_subquery()))
    return list(missed)


def take(tx: Transaction, member: str, given: Sequence[Label]) -> LabelsTaken:
    """Store them as the member's reviews. One that says nothing new is left as it is."""
    of_runs = select(*sample_cases.c["job", "criterion"]).where(IS_DRAWN).distinct()
    found = tx.all(of_runs.where(sample_cases.c.run.in_({label.run for label in given})))
    drawn = {(run.run, name): run for job, name in found for run in labels.drawn(tx, SampleKey([job], name))}
    news, changed = [], 0
    for label in given:
        if not (run := drawn.get((label.run, label.criterion))):
            raise NotFound(
                f"Line {label.line}: run {excerpt(label.run)!r} was not drawn for {excerpt(label.criterion)!r} in this "
                "store. Put the row back as it was written, or delete it."
            )
        earlier = next((one.passed for one in run.labels if one.member == member), None)
        if earlier != label.passed:
            changed += earlier is not None
            news.append(CriterionReview(**dict(label, run=run.counted), member=member, at=tx.now))
    reviews.put_all(tx, news)
    jobs = sorted({row.job for row in found})
    return LabelsTaken(added=len(news) - changed, changed=changed, unchanged=len(given) - len(news), jobs=jobs)


def queue(tx: Transaction, sample: SampleKey, member: str, before: int | None) -> Queue:
    """Go through the drawn runs that nobody has labelled, in the order of the draw."""
    drawn = labels.drawn(tx, sample)
    head = next((run for run in drawn if not run.labels and run.lot < (before or 2**62)), None)
    own = [(label, run.lot) for run in drawn for label in run.labels if label.member == member]
    last, last_lot = max(reversed(own), key=lambda pair: pair[0].at, default=(None, None))
    return Queue(head.run if head else None, head.lot if head else None, len(own), last, last_lot)
