"""This finds the test runners in a command, and rewrites the command so that each of them writes a report."""

import json
import posixpath
import re
import secrets
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files as package_files
from itertools import takewhile

from machine_core.records.case import Command
from machine_core.sandbox.test_runners import reports
from machine_core.sandbox.test_runners.reports import Reader

# It gives the text of one of the project's files, which is empty if there is no such file.
Source = Callable[[str], str]

RUNNERS = "pytest, unittest, node:test, jest, vitest, cargo test or go test"

_PYTHON = re.compile(r"python[\d.]*")
_PYTHON_SWITCH = re.compile(r"-[BbdEOqsuv]+|-[WX].+")
# Starts the Python that a `pytest` was installed for.
_BESIDE = (
    'at=$(command -v "$0") || exit 127; for p in "${at%/*}/python" "${at%/*}/python3" python python3; '
    'do command -v "$p" >/dev/null && exec "$p" "$@"; done; exit 127'
)
_NODE_DRIVER = ".machine-test-driver.mjs"
_ROOT = "<root>"  # It stands for the folder in which the command starts, since the command may leave it.
_LOCAL_PROGRAMS = 'PATH="$PWD/node_modules/.bin:$PATH"'

_WORD = r"""(?:[<>]&|[^\s'"\\;&|()`#]|(?<=\S)#|\\.|'[^']*'|"(?:[^"\\`]|\\.)*")+"""
_TOKEN = re.compile(rf"[ \t]*(?:(&&|\|(?!\|)|;|\n)|({_WORD}))")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
# Each of these runs the rest of its words as a command.
_LAUNCHER = re.compile(
    r"((\w+=\S*|env|exec|cross-env|timeout \d+\w?|(uv|poetry|pdm) run|(npm|pnpm|yarn) exec|npx|pnpm|yarn|c8|nyc)"
    r"( -\S+)* )*"
)
_QUIETLY = "(?: -s| --silent)?"
_RUNS_A_SCRIPT = re.compile(rf"(npm|pnpm|yarn){_QUIETLY}(?: run| run-script)?{_QUIETLY} (?P<name>\w\S*){_QUIETLY} ")
_JEST_OR_VITEST = re.compile(r"(?:.*/)?(jest|vitest)(?:\.m?js)?")
_DEEPEST_SCRIPT = 8


@dataclass
class Invocation:
    """A command with no `runners` and no `reports` is judged by its exit code alone."""

    words: list[str]
    runners: list[str] = field(default_factory=list)
    reports: dict[str, Reader] = field(default_factory=dict)  # by the file that each runner writes
    files: dict[str, str] = field(default_factory=dict)  # to be written first
    probes: list[tuple[str, list[str]]] = field(default_factory=list)  # each program, and a command that needs it


def invocation_of(test: Command, source: Source, *, in_environment: bool = False, goes_on: bool = False) -> Invocation:
    """With `goes_on`, a failing step such as a linter does not keep the runners after it from starting."""
    words = [test.command, *test.args]
    is_a_line = len(words) == 3 and words[:2] in (["sh", "-c"], ["bash", "-c"])
    rewriter = _Rewriter(Invocation(words), source, in_environment, ";" if goes_on else "&&")
    line = "" if test.junit else rewriter.line(words[2] if is_a_line else shlex.join(words), ".", 0)
    if not rewriter.found.runners:
        return Invocation(words, probes=[] if "/" in test.command else [_is_installed(test.command)])
    shell = words[0] if is_a_line else "sh"
    driver = [_driver("python_driver.py")] if {"pytest", "unittest"} & set(rewriter.found.runners) else []
    rewriter.found.words = [shell, "-c", f"machine_root=$PWD; {line}", shell, *driver]
    return rewriter.found


class _Word(str):
    """This is a word of the user's. It remembers how it was typed, so that a shell still expands it."""

    typed: str


def _commands(line: str) -> list[tuple[list[str], str]] | None:
    """Give each simple command's words and the operator after it, or None for a line with more structure."""
    commands, words, place = [], list[str](), 0
    line = line.replace("\\\n", " ").strip()
    while place < len(line):
        if not (token := _TOKEN.match(line, place)) or token[0].lstrip().startswith("<<"):
            return None
        if token[1]:
            commands.append((words, token[1]))
            words = []
        else:
            word = _Word("".join(shlex.split(token[2])))
            word.typed = token[2]
            words.append(word)
        place = token.end()
    return [*commands, (words, "")]


def _typed(words: Sequence[str]) -> str:
    def typed(word: str) -> str:
        if isinstance(word, _Word):
            return word.typed
        return shlex.quote(word).replace(_ROOT, "'\"$machine_root\"'")

    return " ".join(map(typed, words))


def _as_typed(text: str) -> _Word:
    word = _Word(text)
    word.typed = text
    return word


@dataclass
class _Rewriter:
    found: Invocation
    source: Source
    in_environment: bool
    then: str  # what stands for &&

    def line(self, line: str, folder: str, depth: int) -> str:
        if not (commands := _commands(line)):
            return line
        rewritten = []
        for words, operator in commands:
            if len(words) == 2 and words[0] == "cd":
                folder = posixpath.normpath(posixpath.join(folder, words[1]))
            rewritten.append(self._script(words, folder, depth) or _typed(self._command(words, folder)))
            rewritten.append(self.then if operator == "&&" else operator)
        return " ".join(rewritten)

    def _script(self, words: list[str], folder: str, depth: int) -> str | None:
        """Give what `npm test` or the like would run, if a runner is in that."""
        variables = list(takewhile(_ASSIGNMENT.fullmatch, words))
        words = words[len(variables) :]
        if depth > _DEEPEST_SCRIPT or not (call := _RUNS_A_SCRIPT.match(" ".join([*words, ""]))):
            return None
        name, args, scripts = call["name"], words[call[0].count(" ") :], self._scripts(folder)
        own = list(takewhile("--".__ne__, args))
        if name not in scripts or (call[1] == "npm" and any(arg.startswith("-") for arg in own)):
            return None
        scripts[name] += f" {_typed([*own, *args[len(own) + 1 :]])}"
        lines = [scripts[one] for one in (f"pre{name}", name, f"post{name}") if scripts.get(one)]
        if any("npm_" in line for line in lines):  # Only npm can set these variables.
            return None
        before = len(self.found.runners)
        body = f" {self.then} ".join(f"({self.line(line, folder, depth + 1)}\n)" for line in lines)
        exported = _typed(["export", *variables, _as_typed(_LOCAL_PROGRAMS)])
        return f"({exported}; {body})" if len(self.found.runners) > before else None

    def _scripts(self, folder: str) -> dict[str, str]:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            scripts = json.loads(self.source(posixpath.join(folder, "package.json")).lstrip("\ufeff"))["scripts"]
            return {name: line for name, line in scripts.items() if isinstance(line, str)}
        return {}

    def _command(self, words: list[str], folder: str) -> list[str]:
        launching = _LAUNCHER.match("".join(f"{word.replace(' ', '_')} " for word in words))
        count = launching[0].count(" ") if launching else 0
        launcher, rest = words[:count], words[count:]
        if rest and (reporting := self._reporting(launcher, rest[0], rest[1:], folder)):
            return [*launcher, *reporting]
        return words

    def _reporting(self, launcher: list[str], command: str, args: list[str], folder: str) -> list[str] | None:
        """No runner may stop at its first failure, which would hide the outcomes of the tests after it."""
        program = posixpath.basename(command)
        pytest = "own-pytest" if self.in_environment or "/" in command else "pytest"

        def uses(text: str, script: str) -> bool:
            return text in self.source(posixpath.join(folder, script))

        if program in ("pytest", "py.test"):
            python = ["python"] if pytest == "pytest" else ["sh", "-c", _BESIDE, command]
            return self._python(pytest, launcher, python, [], args)
        if _PYTHON.fullmatch(program):
            switches = list(takewhile(_PYTHON_SWITCH.fullmatch, args))
            rest = args[len(switches) :]
            if rest[:2] == ["-m", "pytest"]:
                return self._python(pytest, launcher, [command], switches, rest[2:])
            if rest[:2] == ["-m", "unittest"] or (rest and uses("unittest.main(", rest[0])):
                return self._python("unittest", launcher, [command], switches, rest)
            return None
        needed = next((word for word in launcher if not _ASSIGNMENT.fullmatch(word)), command)
        script = next((arg for arg in args if not arg.startswith("-")), "") if program == "node" else command
        if runner := _JEST_OR_VITEST.fullmatch(script):
            report = self._report(runner[1], reports.from_jest, needed)
            args = _without(args, "--bail", "-b", "--watch", "--watchAll")
            args = _without(args, "--outputFile", "--outputFile.json", "--reporter", takes_a_value=True)
            if runner[1] == "jest":
                return [command, *args, "--bail=0", "--json", f"--outputFile={report}"]
            ours = ["--run", "--bail=0", "--reporter=default", "--reporter=json", f"--outputFile.json={report}"]
            return [command, *_without(args, "--run"), *ours]
        if program == "node" and ("--test" in args or (args and uses("node:test", args[-1]))):
            report, driver = self._report("node", reports.from_driver, needed), f"{_ROOT}/{_NODE_DRIVER}"
            self.found.files[_NODE_DRIVER] = _driver("node_driver.mjs")
            ours = ["--test", f"--import={driver}", "--test-reporter=spec", "--test-reporter-destination=stdout"]
            ours += [f"--test-reporter={driver}", f"--test-reporter-destination={report}"]
            args = _without(args, "--test-reporter", "--test-reporter-destination", takes_a_value=True)
            return [command, *ours, *_without(args, "--test")]
        if program == "cargo" and next((arg for arg in args if arg[:1] not in "+-"), "") == "test":
            args = _without(args, "-q", "--quiet", "--no-fail-fast")
            args.insert(args.index("test") + 1, "--no-fail-fast")
            return [command, *args, *_into(self._report("cargo", reports.from_cargo, needed))]
        if program == "go" and args[:1] == ["test"]:
            ours = ["test", "-json", "-count=1"]
            args = _without(args[1:], "-failfast", "-json")
            return [command, *ours, *args, *_into(self._report("go", reports.from_go, needed))]
        return None

    def _python(
        self, mode: str, launcher: list[str], python: list[str], switches: list[str], args: list[str]
    ) -> list[str]:
        runner = mode.rpartition("-")[2]
        report = self._report(runner, reports.from_driver, python[0])
        importing = [*launcher, *python, "-c", f"import sys; del sys.path[0]; import {runner}"]
        self.found.probes.append((runner, ["sh", "-c", _typed(importing)]))
        return [*python, *switches, "-c", _as_typed('"$1"'), report, mode, *args]

    def _report(self, runner: str, reader: Reader, program: str) -> str:
        name = f".machine-test-report-{secrets.token_hex(8)}"
        self.found.runners.append(runner)
        self.found.reports[name] = reader
        self.found.probes.append(_is_installed(program))
        return f"{_ROOT}/{name}"


def _is_installed(program: str) -> tuple[str, list[str]]:
    return program, ["sh", "-c", f"{_LOCAL_PROGRAMS}; command -v {shlex.quote(program)}"]


def _into(report: str) -> list[str]:
    return [_as_typed(">"), report, _as_typed("2>&1")]


def _without(args: Sequence[str], *options: str, takes_a_value: bool = False) -> list[str]:
    """Leave out these options with their values. A number after any of them is its value."""
    return [
        arg
        for before, arg in zip(["", *args], args, strict=False)
        if arg.partition("=")[0] not in options and not (before in options and (takes_a_value or arg.isdigit()))
    ]


@cache
def _driver(name: str) -> str:
    return package_files(__package__).joinpath(name).read_text(encoding="utf-8")
