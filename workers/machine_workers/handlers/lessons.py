"""Gathering the failures that an optimizer may read."""

import heapq
from collections import Counter

from machine_core.improve.lessons import Lesson, Lessons, LessonsSpec, lesson
from machine_core.improve.overlap import plain
from machine_core.jobs.report import RunSummary
from machine_workers.attempt import Attempt
from machine_workers.store import results, run_choices, runs, snapshots
from machine_workers.store.runs import Feedback, RunDetail

_MOST_FAILURES = 12
_MOST_MARKED = 8
_DISTINCTIVE_LENGTH = 20  # a shorter input may stand inside any text


def gather(attempt: Attempt, spec: LessonsSpec) -> Lessons:
    database = attempt.host.database
    with database.read() as tx:
        suite = run_choices.sibling(tx, attempt.order.id, spec.suite)
        marked = run_choices.faulted_by_people(tx, suite.project, suite.machine, _MOST_MARKED)
        held_out = {plain(case.input) for case in snapshots.get_cases(tx, spec.held_out.hash)} if spec.held_out else ()
        answers = Counter(str(case.expected) for case in snapshots.get_cases(tx, spec.cases.hash))
    labels = {answer for answer, cases in answers.items() if cases > 1}

    worst: dict[str | None, tuple[float, str]] = {}
    for task in results.task_results(database, suite.id):
        run = RunSummary.model_validate_json(task.result)
        if run.score is not None and not run.passed:
            worst[run.case_id] = min(worst.get(run.case_id, (1, run.id)), (run.score, run.id))
    failed = [run_id for _, run_id in heapq.nsmallest(_MOST_FAILURES, worst.values())]
    with database.read() as tx:
        lessons = [_lesson(runs.detail(tx, run_id), labels) for run_id in dict.fromkeys([*marked, *failed])]

    def is_safe(found: Lesson) -> bool:
        text = plain(found.text)
        quotes_one = any(input in text for input in held_out if len(input) >= _DISTINCTIVE_LENGTH)
        return plain(found.input) not in held_out and not quotes_one

    return Lessons(lessons=[found for found in lessons if found and is_safe(found)])


def _lesson(detail: RunDetail, labels: set[str]) -> Lesson | None:
    if detail.run is None:
        return None
    said = [feedback for feedback in detail.feedback if feedback.mark != "good"][:3]
    corrections = [feedback.text for feedback in said if feedback.mark == "correct"]
    answers = [str(answer) for answer in (detail.run.expected, *corrections) if answer is not None]
    scorecard = next(iter(detail.scorecards), None)
    return lesson(detail.run, scorecard, list(map(_remark, said)), [one for one in answers if one not in labels])


def _remark(feedback: Feedback) -> str:
    if feedback.mark == "correct":
        return f"[person] The reply should have been: {feedback.text}"
    return f"[person] This run is bad. {feedback.text or ''}".strip()
