"""JSON and JSON Lines, read alike as a series of values, so that the file's name need not tell them apart."""

import json
import re
import sys
from collections.abc import Iterator
from functools import partial

from machine_core.cases.node import Node
from machine_core.cases.problems import Problem, line_at, quoted, repeated_key, too_deep
from machine_core.records.limits import MAX_NESTING

# Joining files leaves byte-order marks between values.
_BETWEEN_DOCUMENTS = re.compile(r"[\s\ufeff]*")
_BETWEEN_PARTS = re.compile(r"[\s,:]*")
_TOKEN = re.compile(r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*")(?P<colon>\s*:)?|[][{}]|NaN|Infinity|[\d.]+')


def json_documents(text: str) -> Iterator[Node]:
    return _series(text, 0, 1, _BETWEEN_DOCUMENTS, closer="")


def _series(text: str, offset: int, line: int, gap: re.Pattern[str], closer: str) -> Iterator[Node]:
    counted = offset
    while True:
        start = skipped.end() if (skipped := gap.match(text, offset)) else offset
        if text[start : start + 1] == closer:
            return
        line += text.count("\n", counted, start)
        counted = start
        value, offset = _value_at(text, start)
        yield Node(value, line, partial(_parts, text, start, line))


def _parts(text: str, start: int, line: int) -> Iterator[Node]:
    if text[start] == "[":
        yield from _series(text, start + 1, line, _BETWEEN_PARTS, closer="]")
    elif text[start] == "{":
        keys_and_values = _series(text, start + 1, line, _BETWEEN_PARTS, closer="}")
        for _key, value in zip(keys_and_values, keys_and_values, strict=True):
            yield value


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("repeated key")
    return members


def _constant(name: str) -> object:
    raise ValueError(name)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)


def _value_at(text: str, start: int) -> tuple[object, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise _syntax_problem(error, start) from None
    except (ValueError, RecursionError):
        raise _refused_value(text, start) from None


def _syntax_problem(error: json.JSONDecodeError, start: int) -> Problem:
    text, at = error.doc, error.pos
    before, rest = text[:at].rstrip(), text[at : at + 200].partition("\n")[0]
    opened = line_at(text, start)
    if at >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
        return Problem(
            f"the file ends before the JSON that starts on line {opened} is closed. Complete or remove that part.",
            line_at(text, len(text.rstrip())),
        )
    if (before.endswith(",") and rest.startswith(("]", "}"))) or "trailing comma" in error.msg:
        return Problem("JSON allows no comma after the last item. Remove it.", line_at(before, at))
    if error.msg.startswith("Invalid control"):
        remedy = r"Close the text's quote, or write a line break as \n and a tab as \t."
    elif "escape" in error.msg:
        remedy = r"Write a backslash as \\."
    elif rest.startswith(("//", "/*", "#")):
        remedy = "JSON has no comments: remove this one, or use YAML."
    elif rest.startswith(("'", "“", "”", "„")):
        remedy = 'Put text in straight double quotes (").'
    elif at == start and rest.startswith(","):
        remedy = "Remove the commas between the cases, or put [ and ] around them all."
    elif opened < error.lineno:
        remedy = f"Check the quotes, commas and brackets from line {opened} to here."
    else:
        remedy = "Check the quotes, commas and brackets."
    near = f", at {quoted(rest)}" if rest.strip() else ""
    return Problem(f"this is not valid JSON (column {error.colno}{near}). {remedy}", error.lineno)


def _refused_value(text: str, start: int) -> Problem:
    """Find what the decoder stopped at: its hooks are not told their position."""
    open_keys: list[set[str]] = []
    for token in _TOKEN.finditer(text, start):
        word = token[0]
        if word in ("[", "{"):
            open_keys.append(set())
            if len(open_keys) > 2 * MAX_NESTING:
                return too_deep(line_at(text, token.start()))
        elif word in ("]", "}"):
            open_keys.pop()
        elif token["colon"]:
            key = json.loads(token["string"])
            if key in open_keys[-1]:
                return repeated_key(key, line_at(text, token.start()))
            open_keys[-1].add(key)
        elif word in ("NaN", "Infinity"):
            return Problem(
                f"{word} is not a JSON value. Write null, or put it in quotes.", line_at(text, token.start())
            )
        elif word.isdigit() and 0 < sys.get_int_max_str_digits() < len(word):
            return Problem("a number has too many digits. Put it in quotes.", line_at(text, token.start()))
    return too_deep(line_at(text, start))
