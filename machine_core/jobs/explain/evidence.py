"""A model answers a question about each run with a quote, and code checks that the quote stands in that run."""

import re
from typing import ClassVar, Literal

from pydantic import Field

from machine_core.grading.material import Parts, parts_of
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.reading import ReadingSpec, RunReading, UnusableReply, reading_of
from machine_core.models.prompt import Model
from machine_core.records.run import Run

_ELISION = re.compile(r"\[?(?:…|\.{3})\]?")
_LAYOUT = re.compile(r"""\\[nrt]|[\s\\"'“”\u2018’`*_]""")
_OUR_TAG = re.compile(r"</?[a-z-]+-[0-9a-f]{12}>")  # A model may copy these along with the text between them.
_SHORTEST_QUOTE = 8  # Fewer letters stand in almost any run.
_NOT_THE_RUN = ("expected-answer", "instructions")


class ReadRuns(ReadingSpec):
    kind: Literal["read_runs"] = "read_runs"
    wording: ClassVar[set[str]] = {"task"}

    task: str
    answers: list[str] = Field(default_factory=list, description="With none, the model's reason is its answer.")
    unquoted: list[str] = Field(default_factory=list, description="The answers that need no quote.")

    def read(self, model: Model, run: Run, scorecard: Scorecard | None, other: Run | None) -> RunReading:
        own = _story(run)
        parts = own + [
            ("grader", f"{name} scored {score.value:g}. {score.reason}")
            for name, score in (scorecard.scores.items() if scorecard else ())
            if score.value < 1
        ]
        if other:
            parts += [(f"passing-trial-{label}", text) for label, text in _story(other) if label not in _NOT_THE_RUN]

        def check(reply: dict[str, str]) -> None:
            if not (reply["reason"] or self.answers):
                raise UnusableReply("The reason is missing.")
            reply["quote"] = _OUR_TAG.sub("", reply["quote"])
            if not stands_in(reply["quote"], own):
                if reply.get("answer") not in self.unquoted:
                    raise UnusableReply("The quote does not stand in the run. Copy a passage of it exactly.")
                reply["quote"] = ""

        form = {"reason": "one sentence", "quote": "a short passage of the run that shows it, copied exactly"}
        return reading_of(
            model, run, parts, self.task, form | ({"answer": self.answers} if self.answers else {}), check
        )


def _story(run: Run) -> Parts:
    """Give the run as a judge sees it, with what a judge is spared: the instructions, the reasoning and the files."""
    instructions = [("instructions", one.text) for one in run.trajectory if one.role == "system" and one.text]
    changed = dict.fromkeys([*run.file_changes, *(run.sandbox_changes or ())])
    files = [("changed-files", "\n".join(changed))] if changed else []
    crash = [("crash", one.loop_fault) for one in run.replies if one.loop_fault]
    return [
        *instructions,
        *parts_of(run, with_reasoning=True),
        *crash,
        *files,
        *[("patch", run.patch)] * bool(run.patch),
    ]


def stands_in(quote: str, parts: Parts) -> bool:
    """Case, spacing, quotation marks and emphasis may differ, and an ellipsis may stand for words left out."""
    pieces = [piece for piece in map(_letters, _ELISION.split(quote)) if piece]
    for text in (_letters(text) for label, text in parts if label not in _NOT_THE_RUN):
        is_telling = max(map(len, pieces), default=0) >= _SHORTEST_QUOTE or pieces == [text]
        if is_telling and _in_order(pieces, text):
            return True
    return False


def _letters(text: str) -> str:
    return _LAYOUT.sub("", text).strip(".,;:").casefold()


def _in_order(pieces: list[str], text: str) -> bool:
    end = 0
    for piece in pieces:
        if (start := text.find(piece, end)) < 0:
            return False
        end = start + len(piece)
    return True
