"""YAML, built from the parser's events: PyYAML's loaders turn `no` into False and let a repeated key win."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from machine_core.cases.node import Node
from machine_core.cases.problems import Problem, line_at, quoted, repeated_key, too_deep, too_many
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_SET_BYTES, MAX_CASES, MAX_NESTING

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?[0-9]{1,100}(\.[0-9]+)?")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_CUT = re.compile(r" #[^\s#]")
# About what one value takes in memory, so that a bomb of empty lists has a size too.
_BYTES_PER_VALUE = 100
# The levels that can hold cases: a list, and an object around it.
_OUTER_LEVELS = 2


def yaml_documents(text: str) -> Iterator[Node]:
    if control := _UNPRINTABLE.search(text):
        raise Problem(
            f"YAML allows no control character (U+{ord(control[0]):04X}). Remove it.", line_at(text, control.start())
        )
    try:
        yield from _Builder(text).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_problem(error, text) from None
    except ValueError:
        raise Problem("a tag or an escape names a character that does not exist. Remove it.") from None


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> Problem:
    lines = text.rstrip().splitlines() or [""]
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    if "nesting depth" in str(error.problem):  # libyaml has a limit of its own, and scans ahead of us
        return too_deep(line)
    if "\t" in lines[line - 1]:
        remedy = "Indent with spaces, not tabs."
    elif any("\xa0" in nearby for nearby in lines[max(line - 2, 0) : line]):
        remedy = "Replace the no-break spaces (U+00A0) here or on the line above with plain ones."
    else:
        remedy = "Check the indentation, and put quotes around text that holds a colon or starts with punctuation."
    context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return Problem(f"this is not valid YAML ({error.problem}{context}). {remedy}", line)


class _Builder:
    def __init__(self, text: str) -> None:
        self._next_event = _LOADER(text).get_event
        self._lines = text.splitlines() if _CUT.search(text) else []
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._written_size = 0
        self._aliased_size = 0

    def documents(self) -> Iterator[Node]:
        while (event := self._next_event()) is not None:
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)).value is not None:
                if isinstance(event, yaml.ScalarEvent) and not event.style:
                    raise Problem('YAML would join these lines into one text. Start each case with "- ".', node.line)
                yield node

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event.anchor, line)
        if event.tag not in _PLAIN_TAGS:
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise Problem(f"the tag {quoted(tag)} is not read. Remove it, or put the text in quotes.", line)
        size_before = self._written_size + self._aliased_size
        self._written_size += _BYTES_PER_VALUE
        if kind is yaml.ScalarEvent:
            self._written_size += len(event.value)
            if self._lines and not event.style:
                self._refuse_cut_text(event.end_mark)
            node = Node(event.value if event.style or event.tag else _unquoted(event.value), line)
        elif depth > MAX_NESTING + _OUTER_LEVELS:
            raise too_deep(line)
        elif kind is yaml.SequenceStartEvent:
            items = self._items(depth + 1)
            node = Node([item.value for item in items], line, items.copy if depth < _OUTER_LEVELS else tuple)
        else:
            members = self._members(depth + 1)
            values = {key: member.value for key, member in members.items()}
            node = Node(values, line, members.values if depth == 0 else tuple)
        if event.anchor:
            self._anchors[event.anchor] = node, self._written_size + self._aliased_size - size_before
        return node

    def _items(self, depth: int) -> list[Node]:
        items = []
        while type(event := self._next_event()) is not yaml.SequenceEndEvent:
            items.append(self._node(event, depth))
            if len(items) > MAX_CASES and depth <= _OUTER_LEVELS:
                raise too_many(items[-1].line)
        return items

    def _members(self, depth: int) -> dict[str, Node]:
        members: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while type(event := self._next_event()) is not yaml.MappingEndEvent:
            line = event.start_mark.line + 1
            if type(event) is not yaml.ScalarEvent:
                raise Problem("a key must be text. Put quotes around text that starts with a brace.", line)
            if event.value in members:
                raise repeated_key(event.value, line)
            member = self._node(self._next_event(), depth)
            if event.value == "<<" and not event.style:
                merged |= _merged(member)
            else:
                members[event.value] = member
        return merged | members if merged else members

    def _refuse_cut_text(self, end: yaml.Mark) -> None:
        """In `Who is #1?` or `colour: #fff`, YAML drops all from the # on, which the writer hardly meant."""
        if end.line < len(self._lines) and _CUT.match(self._lines[end.line], end.column):
            raise Problem(
                "YAML would drop the text from # on. Put the text in quotes, or a space after # if it is a comment.",
                end.line + 1,
            )

    def _alias(self, name: str, line: int) -> Node:
        if name not in self._anchors:
            raise Problem(f"{quoted('*' + name)} names no finished anchor. If it is text, put it in quotes.", line)
        node, size = self._anchors[name]
        self._aliased_size += size
        if self._aliased_size > MAX_CASE_SET_BYTES:
            raise Problem("the aliases expand to more than a cases file may hold. Use fewer.", line, kind=TooLarge)
        return node._replace(line=line)


def _merged(node: Node) -> dict[str, Node]:
    members: dict[str, Node] = {}
    for source in reversed(node.value) if isinstance(node.value, list) else [node.value]:
        if not isinstance(source, dict):
            raise Problem("<< merges objects only. Give it an alias of one, such as *defaults.", node.line)
        members |= {key: Node(value, node.line) for key, value in source.items()}
    return members


def _unquoted(text: str) -> object:
    """A number only where it prints back as it was written, so `007` and `3.10` stay text."""
    if text in _WORDS:
        return _WORDS[text]
    if digits := _NUMBER.fullmatch(text):
        number = float(text) if digits[1] else int(text)
        if str(number) == text:
            return number
    return text
