"""This runs a test command once, reads its runners' reports, and says whether the tests passed."""

import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from machine_core.records.case import Case, Command
from machine_core.records.errors import MachineError
from machine_core.records.limits import MIB
from machine_core.records.text import plural, printable, well_formed
from machine_core.sandbox.protocol import CommandResult, InspectableSandbox, Sandbox, Sandboxes
from machine_core.sandbox.test_runners import reports
from machine_core.sandbox.test_runners.invocation import Invocation, invocation_of
from machine_core.sandbox.test_runners.project import is_named_as_test, overlaid
from machine_core.sandbox.test_runners.reports import RunnerReport

_NOT_FOUND = 127
_CAN_BE_MADE_TO_SKIP = frozenset({"pytest", "unittest", "node"})  # by the code under test
_ASKS_TO_SKIP = re.compile(
    r"[@.](skip(If|Unless|Test|if)?|xfail|importorskip|todo)\b|\bSkipTest\b|\b(skip|todo)\s*:\s*\S"
)
_MODULE_NOT_FOUND = re.compile(r"(?:No module named|Cannot find (?:module|package)) '((?:@[\w-]+/)?[A-Za-z_][\w-]*)")
_SKIPS_WITHOUT = re.compile(r"""importorskip\(\s*["'](\w+)""")
_QUOTED_CHARACTERS = 600
_LARGEST_REPORT = 64 * MIB
_EACH_MATCH = 'IFS=; for file in $0; do [ ! -f "$file" ] || {} "$file"; done'

_MOST_NAMES = 5
_CAN_IMPORT = 'python -P -c "import $0" || node -e "require.resolve(process.argv[1])" "$0"'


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
    names_tests: bool = False  # False for a command that gives only an exit code.


@dataclass(frozen=True)
class Verdict:
    """This is the verdict of a case's tests in an environment."""

    score: float
    summary: str
    output: str = ""
    timed_out: bool = False
    doubt: str | None = None  # why the score may say nothing of the work


def run_tests(
    test: Command, files: Mapping[str, str], sandboxes: Sandboxes, timeout: float, *, goes_on: bool = False
) -> RunnerResult:
    ours = invocation_of(test, lambda path: files.get(posixpath.normpath(path), "")).files
    with sandboxes(overlaid(files, ours)) as sandbox:
        return run_tests_in(sandbox, test, files, timeout, goes_on=goes_on)


def run_tests_in(
    sandbox: InspectableSandbox,
    test: Command,
    files: Mapping[str, str],
    timeout: float,
    *,
    in_environment: bool = False,
    goes_on: bool = False,
) -> RunnerResult:
    """`files` are those that we know of it. An environment has many more, so its skips are the caller's to judge."""
    source = partial(text_at, sandbox)
    invocation = invocation_of(test, source, in_environment=in_environment, goes_on=goes_on)
    for path, text in invocation.files.items() if in_environment else ():
        sandbox.write(path, text)
    if test.junit:  # The work may have left a report of its own there.
        sandbox.exec("sh", ["-c", _EACH_MATCH.format("rm -f --"), test.junit])
    result = sandbox.exec(invocation.words[0], invocation.words[1:], timeout=timeout)
    if result.exit_code == _NOT_FOUND:
        _require_programs(invocation, sandbox)
    report = _report(test, invocation, sandbox)
    tests = (text for path, text in files.items() if is_named_as_test(path))
    may_skip = in_environment or _CAN_BE_MADE_TO_SKIP.isdisjoint(invocation.runners)
    may_skip = may_skip or any(map(_ASKS_TO_SKIP.search, tests))
    failure = f"timed out after {timeout:g} s" if result.timed_out else _failure(result, report, may_skip)
    success = f"{plural(report.count('passed'), 'test')} passed" if report else "the command exited with 0"
    found = report or RunnerReport(is_whole=False)
    not_found = frozenset(_MODULE_NOT_FOUND.findall(result.stdout + result.stderr))
    if found.count("skipped"):
        not_found |= {name for text in files.values() for name in _SKIPS_WITHOUT.findall(text)}
    return RunnerResult(
        passed=not failure,
        summary=failure or success,
        output=end_of_output(replace(result, stdout=result.stdout + found.output)),
        timed_out=result.timed_out,
        has_report=found.is_whole,
        not_found=not_found,
        skipped=found.count("skipped"),
        outcomes={well_formed(name): outcome for name, outcome in found.outcomes.items()},
        names_tests=report is not None,
    )


def text_at(sandbox: Sandbox, path: str) -> str:
    """Give a file's text, which is empty if there is no such text file."""
    with suppress(MachineError):
        return sandbox.read(path)
    return ""


def end_of_output(result: CommandResult) -> str:
    return printable(f"{result.stdout.strip()}\n{result.stderr.strip()}".strip()[-_QUOTED_CHARACTERS:])


def _failure(result: CommandResult, report: RunnerReport | None, may_skip: bool) -> str | None:
    if report:
        if failed := report.count("failed"):
            return f"{plural(failed, 'test')} failed"
        if report.missing:
            return f"the command ended, with code {result.exit_code}, and wrote no {report.missing}"
        if not report.is_whole:
            return f"the process ended, with code {result.exit_code}, before the tests had all run"
        if not report.count("passed"):
            return "every test was skipped" if report.count("skipped") else "no test ran"
        if report.count("skipped") and not may_skip:
            return f"the code under test skipped {plural(report.count('skipped'), 'test')}"
    return f"the command exited with {result.exit_code}" if result.exit_code else None


def _report(test: Command, invocation: Invocation, sandbox: InspectableSandbox) -> RunnerReport | None:
    """Give None for a command that writes no report."""
    readers = invocation.reports
    if test.junit:
        written = sandbox.exec("sh", ["-c", _EACH_MATCH.format("echo"), test.junit]).stdout.splitlines()
        if not (readers := dict.fromkeys(written, reports.from_junit)):
            return RunnerReport(is_whole=False, missing=test.junit)
    found = [reports.read(reader, _content(sandbox, path)) for path, reader in readers.items()]
    return reports.joined(found) if found else None


def _content(sandbox: InspectableSandbox, path: str) -> bytes | None:
    with suppress(MachineError), sandbox.open(posixpath.join(getattr(sandbox, "workdir", ""), path)) as file:
        return file.read(_LARGEST_REPORT)
    return None


def _require_programs(invocation: Invocation, sandbox: Sandbox) -> None:
    """Exit code 127 says that a program is missing, but the code under test can say so too."""
    for name, (command, *args) in invocation.probes:
        if sandbox.exec(command, args).exit_code:
            raise MissingProgram(
                f"The test command needs {str(name)!r}, which the sandbox lacks. Install it where tests run."
            )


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
