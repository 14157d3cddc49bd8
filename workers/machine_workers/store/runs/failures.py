"""These queries read a job's finished runs, as that job graded them, and find the causes of failures and errors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import Field
from sqlalchemy import Select, exists, func, or_, select, true, tuple_

from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.explain.causes import FailedRun, causes_of, causes_of_errors
from machine_core.jobs.explain.explanation import Diagnosis, Explanation, SuiteRuns, Trial, explained
from machine_core.jobs.explain.signs import evidence_of, signs_of
from machine_core.jobs.report import RunSummary, require_scaled
from machine_core.jobs.tally import LONGEST_ERROR, MOST_CAUSES
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.text import excerpt
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import cases, jobs, runs, scorecards, tasks, trajectories

_ROWS_AT_A_TIME = 2_000
_OTHER = scorecards.alias("other")
# A run's row follows its newest scorecard. If it passed and has no other, that scorecard need not be read.
_IS_PLAIN_PASS = runs.c.passed.is_(True) & ~exists().where(_OTHER.c.run == runs.c.id, _OTHER.c.job != scorecards.c.job)
_BODIES = (
    select(*runs.c["id", "summary"], scorecards.c.body)
    .join_from(runs, scorecards, scorecards.c.run == runs.c.id)
    .where(one_of(runs.c.id, "runs"), one_of(scorecards.c.job, "jobs"))
)


class RunsOf(NamedTuple):
    """A suite has the runs that its waves made. A grading job has those that it graded."""

    job: str
    waves: tuple[str, ...]
    is_grading: bool = False


class ErrorGroup(Record):
    cause: str
    tasks: int
    run: str | None = Field(description="An example.")


def errors_below(tx: Transaction, among: Sequence[str]) -> list[ErrorGroup]:
    """Group the errors of these jobs, and of every job below them. The commonest cause comes first."""
    roots = select(jobs.c.root).where(jobs.c.id.in_(among)).correlate(None)
    below = select(jobs.c.id).where(jobs.c.root.in_(roots), or_(*map(jobs.c.lineage.contains, among)))
    errored = select(tasks.c.error, tasks.c.run).where(tasks.c.state == "errored", tasks.c.job.in_(below))
    found = [(excerpt(row.error or "", LONGEST_ERROR), row.run) for row in tx.all(errored.order_by(tasks.c.id))]
    causes = causes_of_errors(Counter(error for error, _ in found))
    examples = {causes[error]: run for error, run in reversed(found) if run}
    counts = Counter(causes[error] for error, _ in found).most_common(MOST_CAUSES)
    return [ErrorGroup(cause=cause, tasks=count, run=examples.get(cause)) for cause, count in counts]


def explain(tx: Transaction, suites: Sequence[RunsOf], *, with_passes: bool = True) -> Explanation:
    """The causes of two suites are found together, so that both have the same names for them."""
    listed, failed = [], []
    for suite in suites:
        trials, failures = finished(tx, suite, with_passes=with_passes)
        require_scaled(f"Job {suite.job}", trials.unscaled)
        listed.append(trials)
        failed += failures
    causes = causes_of(failed)
    return explained(listed, {one.run: Diagnosis(causes[one.run], one.evidence) for one in failed})


def finished(tx: Transaction, suite: RunsOf, *, with_passes: bool = True) -> tuple[SuiteRuns, list[FailedRun]]:
    rows = tx.all(_finished(suite) if with_passes else _finished(suite).where(~_IS_PLAIN_PASS))
    trials, failed, unscaled = [], [], set[str]()
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        page = rows[start : start + _ROWS_AT_A_TIME]
        wanted = [row.id for row in page if row.job and not row.is_plain_pass]
        bodies = {row.id: row for row in tx.all(_BODIES, runs=wanted, jobs=list(suite.waves))}
        for row in page:
            scorecard = Scorecard.model_validate_json(bodies[row.id].body) if row.id in bodies else None
            passed = scorecard.passed if scorecard else True if row.job else None
            trials.append(one := Trial(row.id, row.case_id or row.id, passed, row.reused_from or row.id, row.job or ""))
            unscaled.update(scorecard.unscaled if scorecard else ())
            if scorecard and passed is False:
                signs = signs_of(summary := RunSummary.model_validate_json(bodies[row.id].summary), scorecard)
                failed.append(FailedRun(one.run, one.case, signs, evidence_of(summary, signs)))
    return SuiteRuns(job=suite.job, trials=trials, unscaled=sorted(unscaled)), failed


def _finished(suite: RunsOf) -> Select[*tuple[Any, ...]]:
    is_own_grading = (scorecards.c.run == runs.c.id) & scorecards.c.job.in_(suite.waves)
    return (
        select(*runs.c["id", "case_id", "reused_from"], scorecards.c.job, _IS_PLAIN_PASS.label("is_plain_pass"))
        .join_from(runs, scorecards, is_own_grading, isouter=not suite.is_grading)
        .where(runs.c.status.in_(("graded", "ungraded")), true() if suite.is_grading else runs.c.job.in_(suite.waves))
        .order_by(*runs.c["case_set", "case_position", "number"])
    )


def has_held_out(tx: Transaction, suite: RunsOf) -> bool:
    graded = exists().where(scorecards.c.run == runs.c.id, scorecards.c.job.in_(suite.waves))
    is_own = graded if suite.is_grading else runs.c.job.in_(suite.waves)
    return tx.first(select(runs.c.id).where(is_own, runs.c.held_out).limit(1)) is not None


def one_for_each_case(tx: Transaction, among: list[str], most: int) -> list[str]:
    """Only runs that have not been pruned are chosen. Their ids are random, so the choice is too."""
    whole = select(func.min(runs.c.id).label("id")).join_from(runs, trajectories, trajectories.c.run == runs.c.id)
    chosen = whole.where(one_of(runs.c.id, "runs")).group_by(runs.c.case_id).order_by("id").limit(most)
    return list(tx.run(chosen, runs=among).scalars())


def count_pruned(tx: Transaction, among: list[str]) -> int:
    whole = select(func.count()).where(one_of(trajectories.c.run, "runs"))
    return len(set(among)) - int(tx.run(whole, runs=among).scalar_one())


def has_single_runs(tx: Transaction, among: list[str]) -> bool:
    of_suite = exists().where(jobs.c.id == runs.c.job, jobs.c.kind != "run")
    return tx.first(select(runs.c.id).where(one_of(runs.c.id, "runs"), ~of_suite).limit(1), runs=among) is not None


def case_with_two_inputs(tx: Transaction, among: list[str]) -> str | None:
    """Two files may give one id to different cases, as when each numbers its rows."""
    is_its_case = (cases.c.case_set == runs.c.case_set) & (cases.c.position == runs.c.case_position)
    used = (
        select(cases.c.case_set, cases.c.position).join_from(runs, cases, is_its_case).where(one_of(runs.c.id, "runs"))
    )
    inputs: dict[str, int] = {}
    for body in tx.run(select(cases.c.body).where(tuple_(cases.c.case_set, cases.c.position).in_(used)), runs=among):
        one = Case.model_validate_json(body[0])
        if inputs.setdefault(one.id, hash(one.input)) != hash(one.input):
            return one.id
    return None
