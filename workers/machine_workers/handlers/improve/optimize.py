"""Gathering the failures that an optimizer may read."""

import heapq
from collections import Counter
from collections.abc import Collection

from machine_core.grading.judge import parts_of
from machine_core.improve.gate.overlap import plain
from machine_core.improve.optimize.lessons import Lesson, Lessons, LessonsSpec, lesson
from machine_core.jobs.report import RunSummary
from machine_core.records.run import Run
from machine_workers.runtime.attempt import Attempt
from machine_workers.store.runs import run_choices, runs
from machine_workers.store.runs.runs import Feedback, RunDetail
from machine_workers.store.scheduling import jobs, results
from machine_workers.store.versions import snapshots

_MOST_FAILURES = 12
_MOST_MARKED = 8
_MOST_REMARKS = 3
_DISTINCTIVE_LENGTH = 20  # a shorter input may stand inside any text


def gather(attempt: Attempt, spec: LessonsSpec) -> Lessons:
    database = attempt.host.database
    with database.read() as tx:
        suite = jobs.sibling(tx, attempt.job.id, spec.suite)
        marked = run_choices.faulted_by_people(tx, suite.project, suite.machine, _MOST_MARKED)
        held_out = {plain(case.input) for case in snapshots.get_cases(tx, spec.held_out.hash)} if spec.held_out else ()
        answers = Counter(str(case.expected) for case in snapshots.get_cases(tx, spec.cases.hash))
    labels = {answer for answer, cases in answers.items() if cases > 1}

    worst: dict[str | None, tuple[float, str]] = {}
    for run in results.Outcomes(database, suite.id, RunSummary):
        if run.score is not None and not run.passed:
            worst[run.case_id] = min(worst.get(run.case_id, (1, run.id)), (run.score, run.id))
    failed = [run_id for _, run_id in heapq.nsmallest(_MOST_FAILURES, worst.values())]
    lessons = []
    for run_id in dict.fromkeys([*marked, *failed]):
        with database.read() as tx:
            detail = runs.detail(tx, run_id)
        if detail.run and not _holds_any(detail.run, detail.feedback, held_out):
            lessons.append(_lesson(detail.run, detail, labels))
    return Lessons(lessons=lessons)


def _holds_any(run: Run, feedback: list[Feedback], inputs: Collection[str]) -> bool:
    """The whole run is searched, since a lesson may keep only a part of a long input."""
    text = plain(" ".join([*(text for _, text in parts_of(run)), *(said.text or "" for said in feedback)]))
    return plain(run.input) in inputs or any(one in text for one in inputs if len(one) >= _DISTINCTIVE_LENGTH)


def _lesson(run: Run, detail: RunDetail, labels: set[str]) -> Lesson:
    said = [feedback for feedback in detail.feedback if feedback.mark != "good"][:_MOST_REMARKS]
    corrections = [feedback.text for feedback in said if feedback.mark == "correct"]
    answers = [str(answer) for answer in (run.expected, *corrections) if answer is not None]
    scorecard = next(iter(detail.scorecards), None)
    return lesson(run, scorecard, list(map(_remark, said)), [one for one in answers if one not in labels])


def _remark(feedback: Feedback) -> str:
    if feedback.mark == "correct":
        return f"[person] The reply should have been: {feedback.text}"
    return f"[person] This run is bad. {feedback.text or ''}".strip()
