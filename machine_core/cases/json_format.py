"""JSON and JSON Lines, read alike as a series of values, so that the file's name need not tell them apart."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from machine_core.cases.errors import CaseFileError, quoted, too_deep
from machine_core.cases.fields import unique_members

_DECODER = json.JSONDecoder(object_pairs_hook=unique_members)
_BETWEEN_DOCUMENTS, _BETWEEN_PARTS = re.compile(r"[\s\ufeff]*"), re.compile(r"[\s,:]*")
_RULES = r"Check the brackets and commas. JSON needs double quotes, \\ for a backslash, no comments and no last comma."


class Node(NamedTuple):
    """What every format is parsed into. `parts` gives a list's items or an object's values, in order."""

    value: Any
    line: int
    parts: Callable[[], Iterable["Node"]] = tuple


def json_in_pieces(pieces: Iterable[str]) -> Iterator[Node]:
    """So that a large file of JSON Lines is never in memory beside its cases."""
    rest, line = iter(pieces), 1
    for text in rest:
        try:
            documents: Iterable[Node] = list(json_documents(text, line=line))
        except CaseFileError:  # a value may go on in the next piece
            documents = json_documents("".join([text, *rest]), line=line)
        yield from documents
        line += text.count("\n")


def json_documents(text: str, end: int = 0, line: int = 1, closer: str = "") -> Iterator[Node]:
    gap, counted = _BETWEEN_PARTS if closer else _BETWEEN_DOCUMENTS, end
    while (skipped := gap.match(text, end)) and text[(start := skipped.end()) : start + 1] != closer:
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            near = quoted(text[error.pos : error.pos + 50].partition("\n")[0])
            problem = f"this is not valid JSON ({error.msg.removesuffix(' at')} at {near}). {_RULES}"
            raise CaseFileError(problem, line + text.count("\n", start, error.pos)) from None
        except RecursionError:
            raise too_deep(line) from None
        except ValueError:
            raise CaseFileError("a number has too many digits. Put it in quotes.", line) from None
        yield Node(value, line, partial(_parts, text, start, line))


def _parts(text: str, start: int, line: int) -> Iterable[Node]:
    parts = json_documents(text, start + 1, line, "]" if text[start] == "[" else "}")
    return parts if text[start] == "[" else list(parts)[1::2]  # an object's keys are parts too
