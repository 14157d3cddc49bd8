"""Building an input from a row's columns, as in "{{question}}\\n{{choices}}"."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from string import ascii_uppercase
from typing import Any

from machine_core.cases.errors import CaseFileError, quoted

_PLACE = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")
_TYPED_NEWLINE = re.compile(r"\\n(?![a-z])")  # as a shell passes it on, but not LaTeX's \neq
MISSING: Any = object()


def folded(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").replace("\u200b", "").split()).casefold()


def lookup(value: Any, name: str) -> Any:
    """By a column's name, or a dotted one such as `answers.text.0`. `MISSING` if there is none."""
    members = {str(place): item for place, item in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(members, Mapping):
        return MISSING
    if name in members:
        return members[name]
    by_folded, (first, _, rest) = {folded(key): item for key, item in members.items()}, folded(name).partition(".")
    return by_folded.get(folded(name), lookup(by_folded.get(first), rest) if rest else MISSING)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def choices_in(value: object) -> dict[str, str] | None:
    """By label, if the value lists choices in one of the usual ways."""
    if isinstance(value, str) and value.startswith('["'):  # a table's cell
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    match value:
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            return dict(zip(map(str, labels), map(as_text, texts), strict=True))
        case list() if value and all(isinstance(one, dict) and {"label", "text"} <= one.keys() for one in value):
            return {str(one["label"]): as_text(one["text"]) for one in value}
        case dict() if value and "".join(value).upper() == ascii_uppercase[: len(value)]:
            return {label.upper(): as_text(text) for label, text in value.items()}
        case list() if 0 < len(value) <= 26 and not any(isinstance(one, dict | list) for one in value):
            whole = dict(zip(ascii_uppercase, map(as_text, value), strict=False))
            bare = {label: re.sub(rf"(?i)^\(?{label}(\)|[.:] )\s*", "", text) for label, text in whole.items()}
            return bare if all(bare[label] != whole[label] for label in whole) else whole
    return None


class Template:
    def __init__(self, text: str) -> None:
        self._text = _TYPED_NEWLINE.sub("\n", text)
        self.names: list[str] = _PLACE.findall(text)
        if not self.names:
            raise CaseFileError("the input template names no column. Write each in double braces: {{question}}")

    def filled(self, row: Mapping[str, Any]) -> str:
        def text(place: re.Match[str]) -> str:
            if (value := lookup(row, place[1])) is MISSING:
                raise CaseFileError(f"the template's {quoted(place[1])} is not among {quoted(*row)}. Correct it.")
            if choices := choices_in(value):
                return "\n".join(f"{label}) {choice}" for label, choice in choices.items())
            return "" if value is None else as_text(value)

        return _PLACE.sub(text, self._text).strip()
