"""YAML is read from PyYAML's nodes, since its loaders turn `no` into False and let a repeated key win."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from machine_core.cases.nodes import CaseFileError, Node, quoted, too_deep, too_large, too_many, unique_members
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_SET_BYTES, MAX_CASES, MAX_NESTING

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?")
_RULES = "Indent with plain spaces, and put quotes around text that holds a colon or starts with punctuation."


def yaml_documents(pieces: Callable[[], Iterator[str]]) -> Iterator[Node]:
    """The text is read twice: as a stream to be measured, and then whole."""
    stream = _Stream(pieces())
    try:
        _require_within_limits(stream)
        yield from _documents("".join(pieces()))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        line = min(mark.line + 1, stream.lines) if (mark := getattr(error, "problem_mark", None)) else None
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        failure = CaseFileError(f"this is not valid YAML ({cause}). {_RULES}", line)
        raise (too_deep(line) if "depth" in cause else failure) from None


class _Stream:
    """This offers pieces of text as a file. It refuses a value that is too long before the parser has all of it."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = filter(None, pieces)
        self.lines = self.since_last_value = 0

    def read(self, _: int = -1, /) -> str:
        if self.since_last_value > 3 * MAX_CASE_BYTES:  # escapes and indents take more room than their text
            raise too_large(self.lines)
        piece = next(self._pieces, "")
        self.lines += len(piece.splitlines())
        self.since_last_value += len(piece)
        return piece


@dataclass
class _Open:
    """This is a list, an object or the series of documents, as far as it has been read."""

    is_list: bool
    case_start: int | None = None  # where the case that it is or belongs to began, if that is known
    items: int = 0


def _require_within_limits(stream: _Stream) -> None:
    """PyYAML's nodes take a hundred times the memory of their text, so its events are measured first."""
    opened, size = [_Open(is_list=False)], 0
    for event in yaml.parse(stream, _LOADER):
        stream.since_last_value = 0
        if isinstance(event, yaml.CollectionEndEvent):
            opened.pop()
        elif isinstance(event, yaml.NodeEvent):
            parent, line = opened[-1], event.start_mark.line + 1 if event.start_mark else None
            parent.items += 1
            start = size if parent.is_list and parent.case_start is None else parent.case_start
            size += 2 + len(getattr(event, "value", ""))
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append(_Open(isinstance(event, yaml.SequenceStartEvent), start))
            if start is not None and size - start > MAX_CASE_BYTES:
                raise too_large(line)
            if parent.case_start is None and parent.items > MAX_CASES:
                raise too_many(line)
            if len(opened) > MAX_NESTING + 4:
                raise too_deep(line)


def _documents(text: str) -> Iterator[Node]:
    lines, room = text.splitlines(), MAX_CASE_SET_BYTES + 100 * len(text)
    seen: dict[Any, tuple[Node, int]] = {}  # an alias is read once, and counted each time

    def read(node: Any, depth: int) -> Node:
        nonlocal room
        if node in seen:
            room -= seen[node][1]
        else:
            before, room = room, room - 100 - len(node.value)
            seen[node] = convert(node, depth), before - room
        if room < 0:
            problem = "the aliases expand past what a cases file may hold. Use fewer."
            raise CaseFileError(problem, node.start_mark.line + 1, kind=TooLarge)
        return seen[node][0]

    def convert(node: Any, depth: int) -> Node:
        line, end = node.start_mark.line + 1, node.end_mark
        if depth > MAX_NESTING + 2:  # the cases may be in a list in an object
            raise too_deep(line)
        if node.tag.removeprefix("tag:yaml.org,2002:") not in ("str", "seq", "map"):
            raise CaseFileError(f"the tag {quoted(node.tag)} is not read. Put the text in quotes.", line)
        if isinstance(node, yaml.SequenceNode):
            items = [read(item, depth + 1) for item in node.value]
            return Node([item.value for item in items], line, items.copy)
        if isinstance(node, yaml.MappingNode):
            members = [(key.value, read(value, depth + 1)) for key, value in node.value]
            return Node(_merged(members, line), line, lambda: [value for key, value in members if key != "<<"])
        if node.style or (line <= len(lines) and lines[line - 1].startswith("!!str", node.start_mark.column)):
            return Node(node.value, line)
        if depth == 0 and node.value:
            raise CaseFileError('YAML would join these lines into one text. Start each case with "- ".', line)
        if end.line < len(lines) and re.match(r" #[^\s#]", lines[end.line][end.column : end.column + 3]):
            raise CaseFileError("YAML would drop the text from # on. Quote it, or put a space after #.", end.line + 1)
        return Node(_unquoted(node.value), line)

    return (node for root in yaml.compose_all(text, _LOADER) if (node := read(root, 0)).value is not None)


def _merged(members: list[tuple[Any, Node]], line: int) -> object:
    bases = [node.value if isinstance(node.value, list) else [node.value] for key, node in members if key == "<<"]
    inherited = [base for group in bases for base in reversed(group)]
    if not all(isinstance(key, str) for key, _ in members) or not all(isinstance(one, dict) for one in inherited):
        raise CaseFileError(f"a key must be text, and << merges objects only. {_RULES}", line)
    own = unique_members([(key, node.value) for key, node in members if key != "<<"])
    if isinstance(own, dict):
        own |= {key: value for base in inherited for key, value in base.items() if key not in own}
    return own


def _unquoted(text: str) -> object:
    """It is a number only where it prints back as it was written, so `007` and `3.10` stay text."""
    if _LITERAL.fullmatch(text) and json.dumps(value := json.loads(text)) == text:
        return value
    return None if text in ("", "~") else text
