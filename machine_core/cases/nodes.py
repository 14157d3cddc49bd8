"""Every format is parsed into nodes, which know their place in the file, so that a problem can name it."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from machine_core.cases.shelf import Shelf
from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_SET_BYTES, MAX_CASES, MAX_NESTING, MIB
from machine_core.records.text import excerpt, printable


@dataclass
class CaseFileError(Exception):
    """It names a cause and its remedy. The line and the file are added on its way up to `reported`."""

    message: str
    line: int | None = None
    kind: type[MachineError] = MachineError


@contextmanager
def reported(path: Path | None) -> Iterator[None]:
    """Without a file, an error's line is a position in a list of cases."""
    try:
        yield
    except CaseFileError as error:
        place = (f"{path}, line" if path else "Case") + f" {error.line}" if error.line else path or "Cases"
        raise error.kind(printable(f"{place}: {error.message}")) from None


def too_deep(line: int | None = None) -> CaseFileError:
    return CaseFileError(f"values are nested more than {MAX_NESTING} deep. Flatten them.", line, kind=TooLarge)


def too_large(line: int | None = None) -> CaseFileError:
    return CaseFileError(f"the case is larger than {MAX_CASE_BYTES // MIB} MiB. Shorten it.", line, TooLarge)


def too_many(line: int | None = None) -> CaseFileError:
    most = f"{MAX_CASES:,} cases or {MAX_CASE_SET_BYTES // MIB} MiB"
    return CaseFileError(f"there are more than {most}. Split them.", line, TooLarge)


def quoted(*names: str) -> str:
    return ", ".join(f'"{excerpt(name, 40)}"' for name in names[:8]) + (", …" if len(names) > 8 else "")


class Node(NamedTuple):
    """`parts` gives a list's items or an object's values, in order."""

    value: Any
    line: int
    parts: Callable[[], Iterable["Node"]] = tuple


class Spool:
    """This list waits in a temporary file. A small file can unpack to gigabytes, which must not fill the memory."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.count = self.size = 0
        self._rows = Shelf(map(self._checked, nodes))

    def _checked(self, node: Node) -> tuple[bytes, int]:
        written = checked_json(node.value, node.line)
        self.count, self.size = self.count + 1, self.size + len(written)
        may_be_in_a_case = self.size + 2 * self.count <= MAX_CASE_BYTES
        if self.size > MAX_CASE_SET_BYTES or (self.count > MAX_CASES and not may_be_in_a_case):
            raise too_many(node.line)
        return written, node.line

    def __iter__(self) -> Iterator[Node]:
        return (Node(_DECODER.raw_decode(written.decode())[0], line) for written, line in self._rows)


def _unspooled(value: object) -> list[Any]:
    if not isinstance(value, Spool):
        raise TypeError(f"it is of type {type(value).__name__}")
    if value.size > MAX_CASE_BYTES:
        raise too_large()
    return [node.value for node in value]


_DECODER = json.JSONDecoder()
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, default=_unspooled)


def unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any] | CaseFileError:
    """A parser's hook is not told its line, so the error is left for `checked_json` to raise."""
    if len(members := dict(pairs)) == len(pairs):
        return members
    [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
    return CaseFileError(f"the key {quoted(key)} appears twice in one object. Remove or rename one.")


def checked_json(value: object, line: int | None = None) -> bytes:
    try:
        _check_shape(value, 0)
        written = _ENCODER.encode(value).encode()
    except CaseFileError as error:
        raise replace(error, line=line) from None
    except (TypeError, ValueError) as error:
        problem = f"a value cannot be stored as JSON ({error}). Remove it, or give it as text."
        raise CaseFileError(problem, line) from None
    if len(written) > MAX_CASE_BYTES:
        raise too_large(line)
    return written


def _check_shape(value: object, depth: int) -> None:
    if isinstance(value, CaseFileError):
        raise value
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise CaseFileError("a key is not text. Make every key a string.")
        value = value.values()
    elif not isinstance(value, list | tuple):
        return
    if depth >= MAX_NESTING:
        raise too_deep()
    for part in value:
        if not isinstance(part, str):
            _check_shape(part, depth + 1)
