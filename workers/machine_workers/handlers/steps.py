"""This context gives the core's steps a task's models and sandboxes, and the store."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from machine_core.grading.scorecard import Scorecard
from machine_core.improve.evolve.steps import SearchContext
from machine_core.improve.gate.propose import GateContext
from machine_core.improve.optimize.lessons import LessonsContext, Marks
from machine_core.improve.specialize.steps import AuthorContext
from machine_core.improve.train.context import TrainingContext
from machine_core.improve.train.examples import ScoredRun
from machine_core.jobs.report import Report, RunSummary
from machine_core.jobs.spec import Failure
from machine_core.jobs.step import Sibling
from machine_core.records.base import Record
from machine_core.records.messages import SampledTokens
from machine_core.records.run import Run
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.database.connection import Database, Transaction
from machine_workers.store.database.lookup import Page, every
from machine_workers.store.improve import (
    archive,
    archive_folder,
    candidates,
    checkpoints,
    finetunes,
    good_runs,
    training_plan,
)
from machine_workers.store.improve.good_runs import GoodRunFilter
from machine_workers.store.runs import run_choices, runs, tokens
from machine_workers.store.runs.runs import Origin, RunFilter, RunRows
from machine_workers.store.scheduling import jobs, results
from machine_workers.store.versions import snapshots

P = ParamSpec("P")
T = TypeVar("T")

_RECENT_RUNS = _MOST_FEEDBACK = 1000


def _method(
    function: Callable[Concatenate[Transaction, P], T],
    begin: Callable[[Database], AbstractContextManager[Transaction]] = Database.read,
) -> Callable[Concatenate["AttemptContext", P], T]:
    """Make a method that calls a function of the store in a transaction of its own."""

    def method(context: "AttemptContext", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with begin(context.database) as tx:
            return function(tx, *args, **kwargs)

    return method


_UNLOCKED = partial(Database.write, locked=False)


class AttemptContext(GateContext, LessonsContext, AuthorContext, SearchContext, TrainingContext):
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, host = attempt, attempt.host
        self.database, self.call_timeout = host.database, host.settings.call_timeout
        self.job, self.meter, self.emit = attempt.job, attempt.meter, attempt.emit
        self.loaded, self.model, self.sandbox = attempt.loaded, attempt.model, attempt.sandbox
        self.stored_run, self.saved_progress = attempt.stored_run, attempt.claim.result
        self.take_lora, self.keep_lora = host.loras.take, host.loras.put

    get_snapshot = _method(snapshots.get_snapshot)
    put_snapshot = _method(snapshots.put_snapshot, _UNLOCKED)
    get_cases = _method(snapshots.get_cases)
    cases_at = _method(snapshots.cases_at)
    put_cases = _method(snapshots.put_cases, _UNLOCKED)
    whole_run = _method(runs.whole)
    scorecards_of = _method(runs.scorecards_of)
    faulted_by_people = _method(run_choices.faulted_by_people)

    enter_candidate = _method(candidates.enter, Database.write)
    count_attempts = _method(candidates.attempt)
    keep_decision = _method(candidates.decide, Database.write)

    revision = _method(archive.get)
    revision_with_files = _method(archive_folder.revision_with_files)
    add_revision = _method(archive.register, Database.write)
    amend_revision = _method(archive.amend, Database.write)
    browse = _method(archive_folder.browse)
    proposal = _method(archive.get_proposal)

    set_headline = _method(jobs.set_headline, Database.write)
    base_of = _method(checkpoints.base_of)
    trainable_base = _method(checkpoints.trainable_base)
    add_checkpoint = _method(checkpoints.add_checkpoint, Database.write)
    rl_so_far = _method(finetunes.rl_so_far)
    plan = _method(training_plan.plan_for)
    require_budget = _method(training_plan.require_budget)
    spent_and_left = _method(training_plan.spent_and_left)

    def sibling(self, key: str) -> Sibling:
        with self.database.read() as tx:
            row = jobs.sibling(tx, self.job.id, key)
            report = results.stored_result(tx, row.id)
        result = report if isinstance(report, Report) else Failure(reason=row.reason)
        made = (run for run in results.Outcomes(self.database, row.id, RunSummary) if run.status != "left_out")
        return Sibling(row.id, row.machine, result, made, row.max_call_cost)

    def feedback_on(self, run: str) -> Marks:
        with self.database.read() as tx:
            return [(one.mark, one.text or "") for one in runs.find_feedback(tx, run, None, _MOST_FEEDBACK).items]

    def is_held_out(self, run: str) -> bool:
        with self.database.read() as tx:
            return bool((origin := runs.origin_of(tx, run)) and origin.held_out)

    def graded_runs(self, imperfect: bool) -> list[RunSummary]:
        wanted = RunFilter(
            project=self.job.project, machine=self.job.machine, status="graded", imperfect=imperfect, distinct=True
        )
        with self.database.read() as tx:
            return runs.find(tx, wanted, None, _RECENT_RUNS).items

    def good_runs(self, machine: str, base_model: str | None) -> Iterator[ScoredRun]:
        def page(before: int | None) -> Page[ScoredRun]:
            self.meter.wait(0)
            with self.database.read() as tx:
                return good_runs.find_good_runs(
                    tx, GoodRunFilter(self.job.project, machine, base_model=base_model), before
                )

        return every(page)

    def sampled_tokens(self, run: Run) -> list[SampledTokens]:
        with self.database.read() as tx:
            return list(tokens.of_run(tx, run))

    def note_run(self, run: Run, scorecard: Scorecard | None) -> None:
        origin = Origin(self.job.project, self.job.member, self.job.root)
        self._attempt.note(RunRows.of(run, origin, scorecard, graded_in=self.job.id))

    def save_run(self, run: Run) -> None:
        rows = RunRows.of(run, Origin(self.job.project, self.job.member, self.job.id), None, graded_in=self.job.id)
        with self.database.write() as tx:
            runs.save(tx, [rows])

    def keep_progress(self, progress: Record) -> None:
        self._attempt.progress = replace(self._attempt.progress, result=progress.model_dump_json())
        self._attempt.keep()
