"""Rust keeps tests inside its source files. This tells them from the code around them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NOT_CODE = re.compile(r"""//[^\n]*|/\*|\b[bc]?r(\#*)".*?"\1|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.[^']*)'""", re.DOTALL)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_DOC = "\0"  # It takes the place of a doc comment's first character, since such a comment belongs to the next item.
_PREAMBLE = re.compile(r"(?:\s|#!\[[^\]]*\])*")
_ATTRIBUTES = re.compile(r"(?:[\s\0]|#\[(?:[^\[\]]|\[[^\]]*\])*\])*")
_FOR_TESTS = re.compile(r"#\[\s*(cfg\s*\(\s*(all\s*\((?:[^()]*,)?\s*)?test\s*[,)]|(\w+::)*(test|rstest)\b)")
_NAMED = re.compile(r"(?:pub\s*(?:\([^)]*\))?\s*)?(?:async\s+)?(mod|fn)\s+(\w+)")
_MARK = re.compile(r"[(\[{]|[)\]]|\}(?:\s*;)?|;")


class _Item(NamedTuple):
    name: str  # such as "mod tests"
    start: int
    end: int
    is_for_tests: bool
    body: slice | None  # of a module that is written out here


def tests_in(source: str) -> list[str]:
    """Give each item that is compiled only for tests, at any depth of modules."""
    found = []
    for item in _items(source):
        if item.is_for_tests:
            found.append(source[item.start : item.end])
        elif item.body:
            found += tests_in(source[item.body])
    return found


def with_tests_of(source: str, other: str) -> str:
    """Give `source` with the tests of `other` in place of its own. Each stays in its place, for the sake of macros."""
    wanted, own = list(_items(other)), list(_items(source))
    pieces, place = [], 0
    for item in own:
        twin = next((one for one in wanted if (one.name, one.is_for_tests) == (item.name, item.is_for_tests)), None)
        wanted = [one for one in wanted if one is not twin]
        if item.is_for_tests and (twin or _NAMED.match(item.name)):
            pieces += [source[place : item.start], other[twin.start : twin.end] if twin else ""]
            place = item.end
        elif item.body:
            inner = with_tests_of(source[item.body], other[twin.body] if twin and twin.body else "")
            pieces += [source[place : item.body.start], inner]
            place = item.body.stop
    missing = [f"\n{other[item.start : item.end]}\n" for item in wanted if item.is_for_tests]
    return "".join([*pieces, source[place:], *missing])


def _items(source: str) -> Iterator[_Item]:
    code, start, depth = _code_alone(source), 0, 0
    for mark in _MARK.finditer(code):
        depth += (mark[0] in "([{") - (mark[0][0] in ")]}")
        if depth or mark[0] in ")]":
            continue
        start = _end_of(_PREAMBLE, code, start)
        head = _end_of(_ATTRIBUTES, code, start)
        named = _NAMED.match(code, head)
        name = " ".join(named.groups() if named else code[head : mark.end()].partition("{")[0].split())
        is_module = named and named[1] == "mod" and mark[0] != ";"
        body = slice(code.find("{", head) + 1, mark.start()) if is_module else None
        yield _Item(name, start, mark.end(), bool(_FOR_TESTS.search(code, start, head)), body)
        start = mark.end()


def _end_of(pattern: re.Pattern[str], code: str, start: int) -> int:
    return found.end() if (found := pattern.match(code, start)) else start


def _code_alone(source: str) -> str:
    """Blank out comments and literals, in which a brace means nothing."""
    pieces, place = [], 0
    while found := _NOT_CODE.search(source, place):
        end, depth = found.end(), int(found[0] == "/*")
        while depth and (mark := _COMMENT_MARK.search(source, end)):
            end, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        first = _DOC if source.startswith(("///", "/**"), found.start()) else " "
        pieces += [source[place : found.start()], first.ljust(end - found.start())]
        place = end
    return "".join([*pieces, source[place:]])
