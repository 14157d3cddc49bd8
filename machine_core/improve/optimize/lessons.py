"""What there is to learn from: runs that failed, with the graders' reasons and what people said of them."""

from typing import Literal

from pydantic import Field

from machine_core.grading.judge import parts_of
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.spec import JobSpec
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet
from machine_core.records.run import Run

_LONGEST_PART = 2_000
_LONGEST_RUN = 6_000


class Lesson(Record):
    input: str
    answers: list[str] = Field(description="Right answers that belong to this case alone, unlike a class's label.")
    text: str


class Lessons(Record):
    lessons: list[Lesson]


class LessonsSpec(JobSpec):
    """Reads the worst runs of a sibling suite, and the runs that people marked bad or corrected."""

    Result = Lessons
    kind: Literal["lessons"] = "lessons"

    suite: str = Field(description="The sibling's key.")
    cases: CaseSet
    held_out: CaseSet | None = Field(description="No lesson holds the input of any of these.")


def lesson(run: Run, scorecard: Scorecard | None, remarks: list[str], answers: list[str]) -> Lesson:
    story = "\n".join(f"[{label}] {_shortened(text, _LONGEST_PART)}" for label, text in parts_of(run))
    reasons = [
        f"[grader] {name} scored {score.value:g}: {score.reason}"
        for name, score in (scorecard.scores if scorecard else {}).items()
        if score.value < 1
    ]
    comments = (_shortened(comment, _LONGEST_PART) for comment in [*reasons, *remarks])
    return Lesson(
        input=_shortened(run.input, _LONGEST_PART),
        answers=[answer[:_LONGEST_PART] for answer in answers],
        text="\n".join([_shortened(story, _LONGEST_RUN), *comments]),
    )


def _shortened(text: str, most: int) -> str:
    """Keeps both ends: the task is at the start, and the answer at the end."""
    return text if len(text) <= most else f"{text[: most // 2]}\n[…]\n{text[-most // 2 :]}"
