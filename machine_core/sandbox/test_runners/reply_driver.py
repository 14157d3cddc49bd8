"""This runs in the sandbox as a file of tests. It finds the code in a reply, and runs a problem's tests on that.

So a worker never parses what a model wrote. An environment's Python may be as old as 3.6.
"""

import re
import sys
import textwrap
import types
import unittest
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_FENCED = re.compile(r"^[ \t]*```+[ \t]*([\w+-]*)[^\n`]*\n(.*?)(?:```+[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_PYTHON = ("", "py", "python", "python3")
_OPENS_CODE = re.compile(r"^(?:def |class |import \w|from [\w.]+ import |@\w)", re.MULTILINE)
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)
_MOST_CUTS = 50


def programs(prompt: str, reply: str, name: str) -> "Iterator[list[str]]":
    """Give each way to read the reply, the likeliest first, as sources to run one after another."""
    defines = re.compile(rf"^(?:def {name}\b|{name} *=(?= *lambda))", re.MULTILINE).search
    given = next(filter(compiles, (prompt, f"{prompt.rstrip()}\n    pass")), "")  # It may be prose.
    blocks = [code for language, code in _FENCED.findall(reply) if language.lower() in _PYTHON]
    whole = [*map(textwrap.dedent, blocks)]
    helpers = [code for code in whole if _OPENS_CODE.match(code.lstrip()) and not defines(code) and compiles(code)]
    if defines(textwrap.dedent(reply)):
        yield [given, textwrap.dedent(reply)]
    yield from ([given, *helpers, code] for code in reversed(whole) if defines(code))
    if not blocks and defines(reply):
        start = min(found.start() for found in (_OPENS_CODE.search(reply), defines(reply)) if found)
        yield from ([given, code] for code in _without_last_words(reply[start:]) if defines(code))
    for body in [reply, *blocks] if given else ():
        yield from ([f"{prompt.rstrip()}\n{code}"] for code in _as_bodies(body))


def _as_bodies(code: str) -> "Iterator[str]":
    """A body may come without its indentation, or a server may have stripped that of its first line."""
    if code.lstrip("\r\n")[:1] in " \t":
        yield from _without_last_words(code)
    yield textwrap.indent(textwrap.dedent(code), "    ")
    yield "    " + code.lstrip()


def _without_last_words(code: str) -> "Iterator[str]":
    """Prose may follow code that has no fence."""
    yield code
    cuts = [line.start() for line in _UNINDENTED.finditer(code)][:_MOST_CUTS]
    yield from (code[:cut] for cut in reversed(cuts))


def compiles(source: str) -> bool:
    try:
        compile(source, "reply", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _honest(function: "Callable[..., Any]") -> "Callable[..., Any]":
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        assert (result == object()) is not True, "The function returned something that equals anything."
        return result

    return call


class ReplyTest(unittest.TestCase):
    def test_reply(self) -> None:
        prompt, reply, name, tests = (
            Path(file).read_text("utf-8") for file in ("prompt.txt", "reply.txt", "name.txt", "tests.txt")
        )
        sources = next((one for one in programs(prompt, reply, name) if all(map(compiles, one))), None)
        assert sources, "The reply holds no Python that compiles."
        module = sys.modules["solution"] = types.ModuleType("solution")
        for source in sources:
            exec(compile(source, "reply", "exec"), vars(module))
        assert name in vars(module), f"The reply does not define {name}."
        function = vars(module)[name]
        exec(compile(tests, "tests.txt", "exec"), vars(module))
        if re.search(r"(?m)^def check\(", tests):
            module.check(_honest(function))
