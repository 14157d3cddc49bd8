"""Grading one written reply, and writing it in other Unicode forms."""

import unicodedata
from types import SimpleNamespace

from hypothesis import strategies as st

from machine_core import AssistantMessage, Run
from machine_core.definition.rubric import UnreadableScore

FULLWIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def verdict(grader, reply, expected, *, input="Which metal?", finish_reason=None, **run):
    said = AssistantMessage(text=reply, finish_reason=finish_reason)
    score = grader.grade(None, SimpleNamespace(run=Run(input=input, expected=expected, trajectory=[said], **run)))
    return "unreadable" if isinstance(score, UnreadableScore) else {0: "wrong", 1: "right"}[score.value]


def disguises(text):
    """The same text to a reader, in other characters."""
    return st.sampled_from(
        [
            text,
            unicodedata.normalize("NFD", text),
            text.translate(FULLWIDTH),
            "\u200b".join(text),
            "\ufeff" + text.replace("\n", "\r\n"),
            text.replace(" ", "\u00a0").replace("-", "\u2011").replace("'", "’"),
        ]
    )
