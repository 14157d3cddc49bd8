"""Recognising a test runner in a command, and making it write a report."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files as package_files
from itertools import takewhile
from pathlib import PurePosixPath

from machine_core.records.case import Command

_PYTHON = re.compile(r"python[\d.]*")
_PYTHON_SWITCH = re.compile(r"-[BbdEOqsuv]+|-[WX].+")
_PLAIN_WORDS = re.compile(r"""[\w./-]+( [\w ./:=,'"-]*)?""")
# Starts the Python that a `pytest` was installed for.
_BESIDE = (
    'at=$(command -v "$0") || exit 127; for p in "${at%/*}/python" "${at%/*}/python3" python python3; '
    'do command -v "$p" >/dev/null && exec "$p" "$@"; done; exit 127'
)
_NODE_DRIVER = ".machine-test-driver.mjs"


@dataclass(frozen=True)
class Invocation:
    """`runner` is None for a command that is judged by its exit code alone."""

    runner: str | None
    command: str
    args: list[str]
    files: dict[str, str] = field(default_factory=dict)
    python: list[str] = field(default_factory=list)  # the words that start its interpreter


def invocation_of(
    test: Command, files: Mapping[str, str], report: str, *, in_environment: bool = False, runner: str | None = None
) -> Invocation:
    """How to run `test` so that its runner, if we know it, leaves its totals in the file `report`.

    `runner` is "unittest" for a script that is known to use it.
    """
    command, *args = _unwrapped([test.command, *test.args], files)
    program = PurePosixPath(command).name
    pytest = "own-pytest" if in_environment or "/" in command else "pytest"
    if program in ("pytest", "py.test"):
        return _python(pytest, ["python"] if pytest == "pytest" else ["sh", "-c", _BESIDE, command], [], args, report)
    if _PYTHON.fullmatch(program):
        switches = list(takewhile(_PYTHON_SWITCH.fullmatch, args))
        rest = args[len(switches) :]
        if rest[:2] == ["-m", "pytest"]:
            return _python(pytest, [command], switches, rest[2:], report)
        if rest[:2] == ["-m", "unittest"] or (rest and (runner or "unittest.main(" in _source(rest[0], files))):
            return _python("unittest", [command], switches, rest, report)
    if program == "node" and ("--test" in args or (args and "node:test" in _source(args[-1], files))):
        return _node(args, report)
    return Invocation(None, test.command, test.args)


def _unwrapped(words: list[str], files: Mapping[str, str]) -> list[str]:
    """The one plain command that `npm test` or `sh -c` would run, if that is all they do."""
    line = words[2] if len(words) == 3 and words[:2] in (["sh", "-c"], ["bash", "-c"]) else ""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        if words in (["npm", "test"], ["npm", "run", "test"]):
            scripts = json.loads(files["package.json"])["scripts"]
            line = "" if "pretest" in scripts or "posttest" in scripts else scripts["test"]
        if _PLAIN_WORDS.fullmatch(line):
            return shlex.split(line)
    return words


def _source(path: str, files: Mapping[str, str]) -> str:
    return files.get(path.removeprefix("./"), "")


def _python(runner: str, python: list[str], switches: list[str], args: list[str], report: str) -> Invocation:
    words = [*python[1:], *switches, "-c", _driver("python_driver.py"), report, runner, *args]
    return Invocation(runner.removeprefix("own-"), python[0], words, python=python)


def _node(args: list[str], report: str) -> Invocation:
    ours = ["--test", f"--import=./{_NODE_DRIVER}", "--test-reporter=spec", "--test-reporter-destination=stdout"]
    ours += [f"--test-reporter=./{_NODE_DRIVER}", f"--test-reporter-destination={report}"]
    theirs = [
        arg
        for before, arg in zip(["", *args], args, strict=False)
        if arg != "--test"
        and not arg.startswith("--test-reporter")
        and before not in ("--test-reporter", "--test-reporter-destination")
    ]
    return Invocation("node", "node", ours + theirs, {_NODE_DRIVER: _driver("node_driver.mjs")})


@cache
def _driver(name: str) -> str:
    return package_files(__package__).joinpath(name).read_text(encoding="utf-8")
