"""JSON and JSON Lines are read alike, as a series of values, so that the file's name need not tell them apart."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial

from machine_core.cases.nodes import (
    CaseFileError,
    Node,
    Spool,
    checked_json,
    quoted,
    too_deep,
    too_large,
    unique_members,
)
from machine_core.records.limits import MAX_CASE_BYTES, MAX_NESTING, MIB

LOOKAHEAD = MIB  # a list or an object that is longer may be read part by part
_LONGEST_STRING = 3 * MAX_CASE_BYTES  # an escape such as \u00e9 takes six characters for two bytes
_LEAST_MEMBER_BYTES = 64  # each member counts as this much, so that tiny ones cannot fill the memory
_DECODER = json.JSONDecoder(object_pairs_hook=unique_members)
_SPACE = re.compile(r"[\s\ufeff]*")
_RULES = r"Check the brackets and commas. JSON needs double quotes, \\ for a backslash, no comments and no last comma."


def json_documents(text: str) -> Iterator[Node]:
    return json_in_pieces([text])


def json_in_pieces(pieces: Iterable[str]) -> Iterator[Node]:
    """A large file is never whole in memory: a long list comes as a `Spool`."""
    reader = _Reader(pieces, 1)
    while reader.next_character():
        yield reader.value(0)


class _Reader:
    def __init__(self, pieces: Iterable[str], line: int) -> None:
        self._pieces, self._has_ended = iter(pieces), False
        self._text, self._at, self._line = "", 0, line

    def next_character(self) -> str:
        """It skips white space, and gives an empty string at the end."""
        while True:
            self._look_ahead(1)
            if space := _SPACE.match(self._text, self._at):
                self._move_to(space.end())
            if self._at < len(self._text) or self._has_ended:
                return self._text[self._at : self._at + 1]

    def value(self, depth: int) -> Node:
        self._look_ahead(LOOKAHEAD)
        while not (node := self._value_in_sight()):
            if depth > MAX_NESTING + 2:  # the cases may be in a list in an object
                raise too_deep(self._line)
            if self._text[self._at] in "[{":
                return self._long_list(depth) if self._text[self._at] == "[" else self._long_object(depth)
            if (in_sight := len(self._text) - self._at) > _LONGEST_STRING:
                raise too_large(self._line)
            self._look_ahead(min(2 * in_sight, _LONGEST_STRING + 1))
        return node

    def members(self, depth: int) -> Iterator[tuple[str, Node]]:
        """Yield the members of the object or the list that starts here. A list's have empty keys."""
        closer = "]" if self._take("[{") == "[" else "}"
        is_open = self.next_character() != closer or not self._take(closer)
        while is_open:
            key = ""
            if closer == "}":
                if self.next_character() != '"':
                    raise self._invalid("Expecting property name enclosed in double quotes", self._at)
                key = self.value(depth).value
                self._take(":")
            self.next_character()
            yield key, self.value(depth + 1)
            is_open = self._take("," + closer) == ","

    def _value_in_sight(self) -> Node | None:
        """Return None if it goes on past the text that has been read."""
        text, start, line = self._text, self._at, self._line
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or error.pos > len(text) - len(r"\ud83d\ude00")
            if is_cut and not self._has_ended:
                return None
            raise self._invalid(error.msg.removesuffix(" at"), error.pos) from None
        except RecursionError:
            raise too_deep(line) from None
        except ValueError:
            raise CaseFileError("a number has too many digits. Put it in quotes.", line) from None
        self._move_to(end)
        return Node(value, line, partial(_parts, text[start:end], line)) if text[start] in "[{" else Node(value, line)

    def _long_list(self, depth: int) -> Node:
        line, items = self._line, Spool(node for _, node in self.members(depth))
        return Node(items, line, lambda: items)

    def _long_object(self, depth: int) -> Node:
        line, members, size = self._line, [], 0
        for key, node in self.members(depth):
            members.append((key, node))
            may_hold_the_cases = depth == 0 and isinstance(node.value, Spool)
            written = b"" if may_hold_the_cases else checked_json(node.value, node.line)
            if (size := size + max(len(key) + len(written), _LEAST_MEMBER_BYTES)) > MAX_CASE_BYTES:
                raise too_large(line)
        value = unique_members([(key, node.value) for key, node in members])
        return Node(value, line, lambda: [node for _, node in members])

    def _take(self, allowed: str) -> str:
        if not (character := self.next_character()) or character not in allowed:
            raise self._invalid(f"Expecting '{allowed[0]}' delimiter", self._at)
        self._at += 1
        return character

    def _look_ahead(self, characters: int) -> None:
        while len(self._text) - self._at < characters and not self._has_ended:
            if (piece := next(self._pieces, None)) is None:
                self._has_ended = True
            else:
                self._text, self._at = self._text[self._at :] + piece, 0

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _invalid(self, cause: str, position: int) -> CaseFileError:
        near = quoted(self._text[position : position + 50].partition("\n")[0])
        line = self._line + self._text.count("\n", self._at, position)
        return CaseFileError(f"this is not valid JSON ({cause} at {near}). {_RULES}", line)


def _parts(text: str, line: int) -> Iterator[Node]:
    return (node for _, node in _Reader([text], line).members(0))
