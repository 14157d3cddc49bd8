"""The lettered choices that a case offers, and which of them its expected answer names."""

import re
from collections.abc import Mapping
from typing import Any

from machine_core.cases.template import as_text, choices_in, lookup

_COLUMNS = ("choices", "options", "endings", "question.choices")
_LISTED = re.compile(r"(?m)^\(?([A-Z])[).] +(.+)$")


def offered(input: str, metadata: Mapping[str, Any]) -> dict[str, str]:
    return next(filter(None, (choices_in(lookup(metadata, name)) for name in _COLUMNS)), dict(_LISTED.findall(input)))


def stated_choice(expected: object, choices: dict[str, str]) -> str | None:
    """A label, a choice's text, or its place from 0. None where those disagree."""
    text, labels = as_text(expected).strip(), list(choices)
    label = text.strip("().").upper()
    if label in choices or (not choices and re.fullmatch("[A-Z]", label)):
        return label
    meant = {labels[int(text)]} if re.fullmatch(r"\d\d?", text, re.ASCII) and int(text) < len(labels) else set()
    if not isinstance(expected, int):
        meant |= {label for label, choice in choices.items() if choice.strip() == text}
    return meant.pop() if len(meant) == 1 else None
