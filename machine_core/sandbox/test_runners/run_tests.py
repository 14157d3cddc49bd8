"""This runs a test command once, makes its runner write a report, and says whether the tests passed."""

import json
import re
import secrets
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files as package_files
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Literal

from pydantic import Field, ValidationError

from machine_core.records.base import Record
from machine_core.records.case import Case, Command
from machine_core.records.errors import MachineError
from machine_core.records.text import plural, printable
from machine_core.sandbox.protocol import CommandResult, Sandbox, Sandboxes
from machine_core.sandbox.test_runners.project import is_named_as_test, overlaid

_PYTHON = re.compile(r"python[\d.]*")
_PYTHON_SWITCH = re.compile(r"-[BbdEOqsuv]+|-[WX].+")
_PLAIN_WORDS = re.compile(r"""[\w./-]+( [\w ./:=,'"-]*)?""")
# Starts the Python that a `pytest` was installed for.
_BESIDE = (
    'at=$(command -v "$0") || exit 127; for p in "${at%/*}/python" "${at%/*}/python3" python python3; '
    'do command -v "$p" >/dev/null && exec "$p" "$@"; done; exit 127'
)
_NODE_DRIVER = ".machine-test-driver.mjs"


_NOT_FOUND = 127
_ASKS_TO_SKIP = re.compile(
    r"[@.](skip(If|Unless|Test|if)?|xfail|importorskip|todo)\b|\bSkipTest\b|\b(skip|todo)\s*:\s*\S"
)
_MODULE_NOT_FOUND = re.compile(r"(?:No module named|Cannot find (?:module|package)) '((?:@[\w-]+/)?[A-Za-z_][\w-]*)")
_SKIPS_WITHOUT = re.compile(r"""importorskip\(\s*["'](\w+)""")
_QUOTED_CHARACTERS = 600


_MOST_NAMES = 5
_CAN_IMPORT = 'python -P -c "import $0" || node -e "require.resolve(process.argv[1])" "$0"'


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
    """Say how to run `test` so that its runner, if we know it, leaves its totals in the file `report`.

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
    """Give the one plain command that `npm test` or `sh -c` would run, if that is all they do."""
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


class MissingProgram(MachineError):
    """The tests cannot run here, which says nothing of the code under test."""


@dataclass(frozen=True)
class RunnerResult:
    """`summary` is one clause. `output` is the end of what the command printed."""

    passed: bool
    summary: str
    output: str
    timed_out: bool
    has_report: bool
    not_found: frozenset[str] = frozenset()  # the modules that it says it could not import
    skipped: int = 0
    outcomes: Mapping[str, str] = field(default_factory=dict)  # "passed", "failed" or "skipped", by each test's name


@dataclass(frozen=True)
class Verdict:
    """This is the verdict of a case's tests in an environment."""

    score: float
    summary: str
    output: str = ""
    timed_out: bool = False
    skipped: int = 0
    doubt: str | None = None  # why the score may say nothing of the work


class _Report(Record):
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    outcomes: dict[str, Literal["passed", "failed", "skipped"]] = Field(default_factory=dict)


def run_tests(test: Command, files: Mapping[str, str], sandboxes: Sandboxes, timeout: float) -> RunnerResult:
    with sandboxes(overlaid(files, invocation_of(test, files, "").files)) as sandbox:
        return run_tests_in(sandbox, test, files, timeout)


def run_tests_in(
    sandbox: Sandbox,
    test: Command,
    files: Mapping[str, str],
    timeout: float,
    *,
    in_environment: bool = False,
    runner: str | None = None,
) -> RunnerResult:
    """`files` are those that we know of it. An environment has many more, so its skips are the caller's to judge."""
    report_name = f".machine-test-report-{secrets.token_hex(8)}"
    invocation = invocation_of(test, files, report_name, in_environment=in_environment, runner=runner)
    for path, text in invocation.files.items() if in_environment else ():
        sandbox.write(path, text)
    result = sandbox.exec(invocation.command, invocation.args, timeout=timeout)
    if result.exit_code == _NOT_FOUND:
        _require_program(invocation, sandbox)
    report = _read_report(sandbox, report_name)
    tests = (text for path, text in files.items() if is_named_as_test(path))
    may_skip = in_environment or any(map(_ASKS_TO_SKIP.search, tests))
    failure = f"timed out after {timeout:g} s" if result.timed_out else _failure(invocation, result, report, may_skip)
    success = f"{plural(report.passed, 'test')} passed" if report else "the command exited with 0"
    not_found = frozenset(_MODULE_NOT_FOUND.findall(result.stdout + result.stderr))
    if report and report.skipped:
        not_found |= {name for text in files.values() for name in _SKIPS_WITHOUT.findall(text)}
    summary, output, totals = failure or success, end_of_output(result), report or _Report()
    return RunnerResult(
        not failure, summary, output, result.timed_out, report is not None, not_found, totals.skipped, totals.outcomes
    )


def end_of_output(result: CommandResult) -> str:
    return printable(f"{result.stdout.strip()}\n{result.stderr.strip()}".strip()[-_QUOTED_CHARACTERS:])


def _failure(invocation: Invocation, result: CommandResult, report: _Report | None, may_skip: bool) -> str | None:
    if report is None:
        if invocation.runner:
            return f"the process ended, with code {result.exit_code}, before the tests had all run"
    elif report.failed:
        return f"{plural(report.failed, 'test')} failed"
    elif not report.passed:
        return "every test was skipped" if report.skipped else "no test ran"
    elif report.skipped and not may_skip:
        return f"the code under test skipped {plural(report.skipped, 'test')}"
    return f"the command exited with {result.exit_code}" if result.exit_code else None


def _read_report(sandbox: Sandbox, name: str) -> _Report | None:
    try:
        return _Report.model_validate_json(sandbox.read(name))
    except (MachineError, ValidationError):
        return None


def _require_program(invocation: Invocation, sandbox: Sandbox) -> None:
    """Exit code 127 says that a program is missing, but the code under test can say so too."""
    if invocation.python:
        python, *words = invocation.python
        if not words and sandbox.exec(python, ["-c", ""]).exit_code:
            raise MissingProgram(
                f"The test command needs {python!r}, which the sandbox lacks. Install it where tests run."
            )
        probe = f"import sys; del sys.path[0]; import {invocation.runner}"
        name, found = invocation.runner, sandbox.exec(python, [*words, "-c", probe])
    elif "/" in invocation.command:
        return
    else:
        name, found = invocation.command, sandbox.exec("sh", ["-c", 'command -v "$0"', invocation.command])
    if found.exit_code:
        raise MissingProgram(f"The test command needs {name!r}, which the sandbox lacks. Install it where tests run.")


def missing_package(case: Case, outcome: RunnerResult, sandboxes: Sandboxes) -> str | None:
    """The code under test may forge the output, so the case's own files must need it, and we must miss it too."""
    files = [*case.files.items(), *case.solution.items(), *case.hidden.items()]
    own = {PurePosixPath(part).stem for path, _ in files for part in path.split("/")}
    needed = [
        name
        for name in sorted(outcome.not_found - own)
        if not re.search(rf"\b{name}(\.py\b|/)", case.input) and any(_imports(text, name) for _, text in files)
    ]
    if not needed:
        return None
    with sandboxes({}) as sandbox:
        return next(
            (name for name in needed[:_MOST_NAMES] if sandbox.exec("sh", ["-c", _CAN_IMPORT, name]).exit_code), None
        )


def _imports(source: str, name: str) -> bool:
    python = rf"^[ \t]*(from|import( [\w., ]{{1,200}},)?) +{name}\b"
    quoted = rf"""(from|import|require|importorskip)[ (]+["']{name}["'/.]"""
    return re.search(f"{python}|{quoted}", source, re.MULTILINE) is not None
