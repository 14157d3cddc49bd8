"""A run's row follows its newest scorecard. These queries say when that is no longer the one that its suite gave."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from sqlalchemy import exists, select

from machine_core.jobs.report import Regraded, RunSummary
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import jobs, runs, scorecards
from machine_workers.store.runs import run_choices

_OWN = scorecards.alias("own")


def find(tx: Transaction, waves: Sequence[str]) -> Regraded | None:
    """Scores by different rubrics make no mean, so the newest are shown only if they all follow one."""
    suite = tx.run(select(*jobs.c["project", "machine", "created_at"]).where(jobs.c.id == waves[0])).one()
    since = jobs.c.kind == "grade", jobs.c.machine == suite.machine, jobs.c.created_at >= suite.created_at
    if not tx.first(gradings := select(jobs.c.id).where(*since)):
        return None
    is_outdated = exists().where(_OWN.c.run == runs.c.id, _OWN.c.job == runs.c.job, _OWN.c.at > scorecards.c.at)
    later = (
        select(*scorecards.c["job", "run"], runs.c.rubric)
        .join_from(runs, scorecards, scorecards.c.run == runs.c.id)
        .where(runs.c.job.in_(waves), scorecards.c.job.in_(gradings), ~is_outdated)
    )
    if not (rows := tx.all(later.order_by(scorecards.c.at.desc()))):
        return None
    others = select(runs.c.id).where(runs.c.job.in_(waves), runs.c.rubric != rows[0].rubric).limit(1)
    is_whole = not tx.first(others) or not tx.first(
        others.where(~run_choices.graded_by(tx, suite.project, suite.machine, rows[0].rubric))
    )
    count = len({row.run for row in rows})
    return Regraded(suite=waves[0], job=rows[0].job, runs=count, is_whole=is_whole, is_shown=is_whole)


def summaries(tx: Transaction, waves: Sequence[str]) -> Iterator[RunSummary]:
    """Each case's runs come in the order of their trials."""
    own = select(runs.c.summary).where(runs.c.job.in_(waves)).order_by(*runs.c["job", "case_position"])
    for _, of_case in groupby(map(RunSummary.model_validate_json, tx.run(own).scalars()), lambda run: run.case_id):
        yield from sorted(of_case, key=lambda run: run.trial)
