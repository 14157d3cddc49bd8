"""A rewrite learns from runs that failed, with the graders' reasons and what people said of them."""

import heapq
from collections import Counter
from collections.abc import Collection
from typing import Protocol

from pydantic import Field

from machine_core.grading.material import parts_of
from machine_core.grading.scorecard import Scorecard
from machine_core.improve.gate.compare import plain
from machine_core.jobs.step import StepContext, step
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.run import Run
from machine_core.records.text import both_ends

_LONGEST_PART = 2_000
_LONGEST_RUN = 6_000
MOST_OF_A_CAUSE = 12
_MOST_FAILURES, _MOST_MARKED, _MOST_REMARKS = 12, 8, 3
_DISTINCTIVE_LENGTH = 20  # A shorter input may stand inside any text.

Marks = list[tuple[str, str]]  # Each is a person's mark on a run, with its text. The newest comes first.


class Lesson(Record):
    input: str
    answers: list[str] = Field(description="Right answers that belong to this case alone, unlike a class's label.")
    text: str


class Lessons(Record):
    lessons: list[Lesson]


class Focus(Record):
    """A person chose this group of `machine explain` for the rewrites to cure."""

    cause: str = Field(max_length=2_000)
    runs: list[str] = Field(min_length=1, max_length=MOST_OF_A_CAUSE)


class LessonsContext(StepContext, Protocol):
    def faulted_by_people(self, project: str, machine: str, limit: int) -> list[str]: ...
    def scorecards_of(self, run: str) -> list[Scorecard]: ...
    def feedback_on(self, run: str) -> Marks: ...
    def is_held_out(self, run: str) -> bool: ...


@step()
def lessons(
    context: LessonsContext, *, suite: str, cases: CaseSet, held_out: CaseSet | None, focus: Focus | None = None
) -> Lessons:
    """Read a sibling suite's worst runs, and those that people faulted or chose. None may hold a held-out input."""
    secret = {plain(case.input) for case in context.get_cases(held_out.hash)} if held_out else ()
    answers = Counter(str(case.expected) for case in context.get_cases(cases.hash))
    labels = {answer for answer, count in answers.items() if count > 1}
    worst: dict[str | None, tuple[float, str]] = {}
    ran = context.sibling(suite)
    for one in ran.runs:
        if one.score is not None and not one.passed:
            worst[one.case_id] = min(worst.get(one.case_id, (1, one.id)), (one.score, one.id))
    failed = [run_id for _, run_id in heapq.nsmallest(_MOST_FAILURES, worst.values())]
    marked = context.faulted_by_people(context.job.project, ran.machine, _MOST_MARKED)
    causes = {run: focus.cause for run in focus.runs if not context.is_held_out(run)} if focus else {}
    found = []
    for run in filter(None, map(context.whole_run, dict.fromkeys([*causes, *marked, *failed]))):
        if not _holds_any(run, marks := context.feedback_on(run.id), secret):
            found.append(_lesson(run, context.scorecards_of(run.id), marks, labels, causes.get(run.id)))
    return Lessons(lessons=found)


def _holds_any(run: Run, marks: Marks, inputs: Collection[str]) -> bool:
    """The whole run is searched, since a lesson may keep only a part of a long input."""
    text = plain(" ".join(text for _, text in (*parts_of(run), *marks)))
    return plain(run.input) in inputs or any(one in text for one in inputs if len(one) >= _DISTINCTIVE_LENGTH)


def _lesson(run: Run, scorecards: list[Scorecard], marks: Marks, labels: set[str], cause: str | None) -> Lesson:
    story = "\n".join(f"[{label}] {both_ends(text, _LONGEST_PART)}" for label, text in parts_of(run))
    answers = [] if run.expected is None else [str(run.expected)]
    comments = [
        f"[grader] {name} scored {score.value:g}: {score.reason}"
        for name, score in (scorecards[0].scores if scorecards else {}).items()
        if score.value < 1
    ]
    if cause:
        comments.append(f"[person] Above all, prevent this cause of failure: {cause}")
    for mark, text in [one for one in marks if one[0] != "good"][:_MOST_REMARKS]:
        if mark == "correct":
            answers.append(text)
            comments.append(f"[person] The reply should have been: {text}")
        else:
            comments.append(f"[person] This run is bad. {text}".strip())
    return Lesson(
        input=both_ends(run.input, _LONGEST_PART),
        answers=[answer[:_LONGEST_PART] for answer in answers if answer not in labels],
        text="\n".join([both_ends(story, _LONGEST_RUN), *(both_ends(one, _LONGEST_PART) for one in comments)]),
    )
