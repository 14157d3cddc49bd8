"""Checks on the values inside a case."""

import json
import math
from collections.abc import Iterable

from machine_core.cases.problems import Problem, listed, quoted, too_deep
from machine_core.records.case import Command
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_NESTING, MIB

# Python refuses to print a whole number much longer than this.
_MAX_INTEGER_BITS = 14_000


def checked_size(value: object, depth: int = 0) -> int:
    """About how many bytes a value takes as JSON. Refuses one that JSON cannot carry, or that passes a limit."""
    if isinstance(value, str):
        size = _encoded_size(value) + 2
    elif isinstance(value, dict):
        size = _parts_size(value.values(), depth) + _keys_size(value)
    elif isinstance(value, list | tuple):
        size = _parts_size(value, depth)
    else:
        size = _scalar_size(value)
    if size > MAX_CASE_BYTES:
        raise Problem(f"the case is larger than {MAX_CASE_BYTES // MIB} MiB. Shorten it.", kind=TooLarge)
    return size


def _parts_size(parts: Iterable[object], depth: int) -> int:
    if depth >= MAX_NESTING:
        raise too_deep()
    size = 2
    for part in parts:
        size += len(part) + 3 if isinstance(part, str) and part.isascii() else checked_size(part, depth + 1) + 1
        if size > MAX_CASE_BYTES:
            break
    return size


def _keys_size(members: dict[str, object]) -> int:
    try:
        return _encoded_size("".join(members)) + 3 * len(members)
    except TypeError:
        raise Problem("a key is not text. Make every key a string.") from None


def _encoded_size(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        escape = f"\\u{ord(text[error.start]):04x}"
        raise Problem(f"the text holds {escape}, which is half of a character. Complete or remove it.") from None


def _scalar_size(value: object) -> int:
    if isinstance(value, float) and not math.isfinite(value):
        raise Problem(f"{value} is not a finite number. Leave it out, or give it as text.")
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        raise Problem("a number has too many digits. Give it as text.")
    if value is not None and not isinstance(value, int | float):
        raise Problem(
            f"a value of type {type(value).__name__} cannot be stored. Give text, a number, a list or a dict."
        )
    return len(str(value))


def as_text(value: object, what: str) -> str:
    """Text as it is, and a number or a boolean as it was written."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return json.dumps(value)
    raise Problem(f"{what} is {kind_of(value)}. Give it as text, in quotes.")


def as_files(value: object, field: str) -> dict[str, str]:
    if not isinstance(value, dict):
        raise Problem(f'{field} is {kind_of(value)}. Map each path to its text, as in {{"a.py": "x = 1"}}.')
    return {
        path: text if isinstance(text, str) else as_text(text, f"{quoted(path)} in {field}")
        for path, text in value.items()
    }


def as_command(value: object, field: str) -> Command:
    example = 'Write it as {"command": "pytest", "args": ["-q"]}.'
    if not isinstance(value, dict):
        raise Problem(f"{field} is {kind_of(value)}. {example}")
    if unknown := [key for key in value if key not in ("command", "args")]:
        raise Problem(f"{field} has no use for {listed(unknown)}. {example}")
    command, args = value.get("command"), value.get("args")
    if not isinstance(command, str) or not command.strip():
        raise Problem(f"{field} names no command. {example}")
    if not isinstance(args, list | tuple | None):
        raise Problem(f"the args of {field} are {kind_of(args)}, not a list. {example}")
    return Command(command=command, args=[as_text(arg, f"an argument of {field}") for arg in args or ()])


def kind_of(value: object) -> str:
    match value:
        case None:
            return "empty"
        case str():
            return "text"
        case bool():
            return "true or false"
        case int() | float():
            return "a number"
        case dict():
            return "an object"
        case _:
            return "a list"
