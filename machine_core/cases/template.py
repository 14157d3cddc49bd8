"""An input is built from a row's columns, as in "{{question}}\\n{{choices}}"."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.records.text import as_text

_LONGEST = 100_000  # Python's parser takes hundreds of bytes for a character
_STRING = r"""'(?>[^'\\\n]|\\.)*+'|"(?>[^"\\\n]|\\.)*+\""""
_NUMPY = re.compile(rf"({_STRING}|\d\.?)(\s+(?=['\"]|-?\d))?|\barray(?=\()|,\s*dtype=[^)]*")
_PLAIN = re.compile(rf"(?>{_STRING}|-?\d++(?:\.\d*+)?(?:e[-+]?\d++)?(?!\w)|None|True|False|[\[\]{{}}(),:\s])*+")


_PLACE = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")
_TYPED = re.compile(rf"{_PLACE.pattern}|\\\\n|\\n")  # a shell passes \n on as it was typed
_ESCAPES = {r"\n": "\n", r"\\n": r"\n"}
_OWN_LABEL = re.compile(r"^\(?([A-Za-z])(?:\)|[.:] )\s*")
MISSING: Any = object()
CHOICE_COLUMNS = ("choices", "options", "endings", "question.choices")


def literal_in(text: str) -> object:
    """Give the text itself, if it holds no such thing."""
    if not text.lstrip().startswith(("[", "{")):
        return text
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    if len(text) <= _LONGEST and _PLAIN.fullmatch(source := _as_python(text.strip())):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(source)))
    return text


def _as_python(text: str) -> str:
    r"""NumPy prints no commas, so Python would join its strings. An unknown escape, as in \sqrt, is plain text."""
    text = re.sub(r"""\\[\\'"nrtxuU]|(\\)""", lambda found: found[0] + (found[1] or ""), text)
    return _NUMPY.sub(lambda found: (found[1] or "") + ("," if found[2] else ""), text)


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    return " ".join(name.replace("\ufeff", "").replace("\u200b", "").split()).casefold()


def lookup(value: Any, name: str) -> Any:
    """Look up a column by its name, or by a dotted one such as `answers.text.0`. `MISSING` if there is none."""
    members = {str(place): item for place, item in enumerate(value)} if isinstance(value, list) else value
    if not isinstance(members, Mapping):
        return MISSING
    if name in members:
        return members[name]
    by_folded, name = dict(zip(map(folded, members), members.values(), strict=True)), folded(name)
    first, _, rest = name.partition(".")
    return by_folded.get(name, lookup(by_folded[first], rest) if rest and first in by_folded else MISSING)


def choices_under(name: str, value: object) -> dict[str, str] | None:
    """Give the choices by label, if a column's value lists them in one of the usual ways."""
    if isinstance(value, str) and folded(name).endswith(CHOICE_COLUMNS):
        value = literal_in(value)
    elif isinstance(value, str) and value.startswith('["'):  # under another name, [3, 1, 2] may be a list to sort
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
            if all((own := _OWN_LABEL.match(text)) and own[1].upper() == label for label, text in whole.items()):
                return {label: _OWN_LABEL.sub("", text) for label, text in whole.items()}
            return whole
    return None


class Template:
    def __init__(self, text: str, is_optional: Callable[[str], bool]) -> None:
        """Some rows may lack an optional column, as a question with four choices lacks a fifth."""
        self._text, self._is_optional = text, is_optional
        self.names = names_in(text)
        self._unseen = dict.fromkeys(self.names)
        if not self.names:
            raise CaseFileError("the input template names no column. Write each in double braces: {{question}}")

    def filled(self, row: Mapping[str, Any]) -> str:
        def text(found: re.Match[str]) -> str:
            if not (name := found[1]):
                return _ESCAPES[found[0]]
            if (value := lookup(row, name)) is MISSING:
                if not self._is_optional(name):
                    raise _absent(name, row)
                return ""
            self._unseen.pop(name, None)
            if choices := choices_under(name, value):
                return "\n".join(f"{label}) {choice}" for label, choice in choices.items())
            return "" if value is None else as_text(value)

        return _TYPED.sub(text, self._text).strip()

    def require_names_among(self, columns: Iterable[str]) -> None:
        """When every row has lacked a column, its name is mistyped."""
        if self._unseen:
            raise _absent(next(iter(self._unseen)), columns)

    def lines(self) -> list[str]:
        """They keep their braces and their escaped backslashes."""
        return _TYPED.sub(lambda found: "\n" if found[0] == r"\n" else found[0], self._text).split("\n")


def names_in(template: str) -> list[str]:
    return _PLACE.findall(template)


def _absent(name: str, columns: Iterable[str]) -> CaseFileError:
    return CaseFileError(f"the template's {quoted(name)} is not among {quoted(*columns)}. Correct it.")
