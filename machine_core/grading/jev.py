"""These graders ask Jev a typed question."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

from machine_core.definition.rubric import Criterion, GraderSummary, Grading, Score
from machine_core.grading.material import Parts, graded_to_fit, marked_up, parts_of
from machine_core.grading.verdict import read_verdict
from machine_core.models.prompt import Prompt
from machine_core.records.errors import DefinitionError
from machine_core.records.faults import GraderFault
from machine_core.records.messages import SystemMessage, UserMessage

DEFAULT_MODEL = "jev-latest"

_ASKS = {
    "noul": "Does the agent's run meet this criterion?",
    "score": "How well does the agent's run meet this criterion?",
    "choice": "Which label fits the agent's run, as to this criterion?",
}


@dataclass(frozen=True)
class JevGrader:
    model: str
    type: Literal["noul", "score", "choice"]
    question: str | None
    levels: Sequence[str] = ()
    choices: Mapping[str, float] = field(default_factory=dict)
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.question is not None and not _is_text(self.question):
            raise DefinitionError("Jev's question must be text. Leave it out to ask about the criterion.")
        if self.threshold is not None and not _is_score(self.threshold):
            raise DefinitionError(f"A threshold must be a number from 0 to 1, not {self.threshold!r}.")

    @cached_property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="jev", name=self.type, model=self.model)

    def grade(self, criterion: Criterion, grading: Grading) -> Score:
        return graded_to_fit(parts_of(grading.run), partial(self._ask, criterion, grading))

    def _ask(self, criterion: Criterion, grading: Grading, parts: Parts) -> Score:
        asked = self.question or f"{_ASKS[self.type]} {criterion.description}"
        question = {"type": self.type, "instructions": asked, "levels": self.levels, "choices": self.choices}
        state, _ = marked_up([("agent-purpose", grading.intent), *parts])
        prompt = Prompt(
            messages=[SystemMessage(text=json.dumps(question)), UserMessage(text=state)],
            max_output_tokens=1,
            purpose="judge",
        )
        reply = grading.judge_model(self.summary).complete(prompt).text
        if not reply.startswith("{"):
            raise GraderFault(f"{reply}.")
        score = read_verdict(reply, ())
        return score if self.threshold is None else Score(float(score.value >= self.threshold), score.reason)


@dataclass(frozen=True)
class Jev:
    """Each question is by default about the criterion's description. A `threshold` turns the score into 1 or 0."""

    model: str

    def noul(self, question: str | None = None, *, threshold: float | None = None) -> JevGrader:
        """Score the probability that the answer is yes."""
        return JevGrader(self.model, "noul", question, threshold=threshold)

    def score(self, levels: Sequence[str], question: str | None = None, *, threshold: float | None = None) -> JevGrader:
        """Score a place among levels, described from the worst (0) to the best (1)."""
        if not isinstance(levels, list | tuple) or len(levels) < 2 or not all(map(_is_text, levels)):
            raise DefinitionError('jev().score takes two or more levels, worst first, as in ["rude", "curt", "kind"].')
        return JevGrader(self.model, "score", question, levels=tuple(levels), threshold=threshold)

    def choice(self, choices: Mapping[str, float], question: str | None = None) -> JevGrader:
        """Score whatever the chosen label is worth."""
        is_sound = isinstance(choices, Mapping) and all(_is_text(key) and _is_score(choices[key]) for key in choices)
        if not is_sound or len(choices) < 2:
            raise DefinitionError('jev().choice takes two or more labels with scores, as in {"kind": 1, "rude": 0}.')
        return JevGrader(self.model, "choice", question, choices=dict(choices))


def jev(*, model: str = DEFAULT_MODEL) -> Jev:
    """Grade with Jev, by `.noul()`, `.score(levels)` or `.choice(choices)`. It needs TYPESAFE_API_KEY."""
    if not _is_text(model):
        raise DefinitionError(f"Jev's model must be a name such as {DEFAULT_MODEL!r}.")
    return Jev(model)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_score(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1
