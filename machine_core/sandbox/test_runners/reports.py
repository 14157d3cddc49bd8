"""Each reader turns what one kind of test runner wrote into the outcome of every test."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args
from xml.etree import ElementTree

Outcome = Literal["passed", "failed", "skipped"]

_COLOUR = re.compile(r"\x1b(\[[0-9;]*m|\(B)")
_CARGO_PROGRAM = re.compile(r"^ +(?:Running .*[/\\]([\w.-]+)-[0-9a-f]{16}\b.*|Doc-tests .*)$", re.MULTILINE)
_CARGO_START = re.compile(r"^running \d+ tests?$", re.MULTILINE)
_CARGO_TEST = re.compile(r"\btest ([\w:#]+)(?: - should panic)? \.\.\. (ignored)?")
_CARGO_END = re.compile(
    r"(?:^failures:\n((?:    .*\n)+)\n)?^test result: \w+\. (\d+) passed; (\d+) failed", re.MULTILINE
)
_GO: dict[Any, Outcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_JUNIT: dict[str, Outcome] = {"failure": "failed", "error": "failed", "skipped": "skipped"}


@dataclass
class RunnerReport:
    """`is_whole` is false if the runner stopped before it had been through its tests."""

    tests: list[tuple[str, Outcome]] = field(default_factory=list)
    unnamed: Counter[Outcome] = field(default_factory=Counter)  # tests that have no name which outlasts an edit
    is_whole: bool = True
    output: str = ""  # what the runner would have printed, had it not been writing the report
    missing: str = ""  # the file that the case says it writes, if there is none

    def count(self, outcome: Outcome) -> int:
        return self.unnamed[outcome] + sum(found == outcome for _, found in self.tests)

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """Tests that share a name are numbered in order, so that none hides another."""
        seen, outcomes = Counter[str](), {}
        for name, outcome in self.tests:
            seen[name] += 1
            outcomes[name if seen[name] == 1 else f"{name} #{seen[name]}"] = outcome
        return outcomes


Reader = Callable[[bytes], RunnerReport]


def read(reader: Reader, content: bytes | None) -> RunnerReport:
    """The code under test can write anything in a report's place, so what cannot be read is an unfinished report."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, ElementTree.ParseError):
        if content is not None:
            return reader(content)
    return RunnerReport(is_whole=False)


def joined(reports: Iterable[RunnerReport]) -> RunnerReport:
    whole = RunnerReport()
    for report in reports:
        whole.tests += report.tests
        whole.unnamed += report.unnamed
        whole.is_whole &= report.is_whole
        whole.output += report.output
    return whole


def from_driver(content: bytes) -> RunnerReport:
    """Our own drivers, for pytest, unittest and node:test, write a list of names and outcomes."""
    tests = json.loads(content)["tests"]
    return RunnerReport([(str(name), outcome) for name, outcome in tests if outcome in get_args(Outcome)])


def from_jest(content: bytes) -> RunnerReport:
    """vitest writes the same form."""
    report = RunnerReport()
    for file in sorted(json.loads(content)["testResults"], key=lambda file: file["name"]):
        for test in file["assertionResults"]:
            name = " > ".join([file["name"], *filter(None, test["ancestorTitles"]), test["title"]])
            report.tests.append((name, test["status"] if test["status"] in ("passed", "failed") else "skipped"))
        if file["status"] == "failed" and all(test["status"] != "failed" for test in file["assertionResults"]):
            report.unnamed["failed"] += 1  # The file did not load, or one of its hooks threw.
    return report


def from_go(content: bytes) -> RunnerReport:
    """Read the events of `go test -json`, between which the compiler may have printed plain lines."""
    report, running, printed = RunnerReport(), dict[tuple[str, str], Outcome | None](), []
    for line in content.decode(errors="replace").split("\n"):
        event = json.loads(line) if line.startswith('{"') else {"Output": f"{line}\n"}
        if not event.get("Output", "").lstrip().startswith(("=== ", "--- PASS")):
            printed.append(event.get("Output", ""))
        key = event.get("Package", ""), event.get("Test", "")
        if key[0] and (event["Action"] in _GO or key not in running):
            running[key] = _GO.get(event["Action"])
    for (package, test), outcome in running.items():
        if test:
            report.tests.append((f"{package} {test}", outcome or "failed"))
        elif outcome == "failed" and not any(key[0] == package and key[1] for key in running):
            report.unnamed["failed"] += 1  # The package did not compile.
    report.is_whole, report.output = bool(running) and all(running.values()), "".join(printed)
    return report


def from_cargo(content: bytes) -> RunnerReport:
    """Read what `cargo test` prints, since stable Rust writes no other report."""
    text = _COLOUR.sub("", content.decode(errors="replace"))
    _, *parts = _CARGO_PROGRAM.split(text)
    programs = [(name, part) for name, part in zip(parts[::2], parts[1::2], strict=True) if _CARGO_START.search(part)]
    report = joined(_from_libtest(name, part) for name, part in programs)
    report.is_whole, report.output = report.is_whole and bool(parts), text
    return report


def _from_libtest(program: str | None, text: str) -> RunnerReport:
    """A test's own output can land between its name and its result, so the closing list says which ones failed."""
    if not (ends := list(_CARGO_END.finditer(text))):
        return RunnerReport(is_whole=False)
    if not program:  # A doctest is named by its line, and lies in the source that the agent edits.
        passed, failed = (sum(int(end[group]) for end in ends) for group in (2, 3))
        return RunnerReport(unnamed=Counter[Outcome]({"passed": passed, "failed": failed}))
    failures = (ends[-1][1] or "").split()
    found: dict[str, Outcome] = {name: "skipped" if skip else "passed" for name, skip in _CARGO_TEST.findall(text)}
    found |= dict.fromkeys(failures, "failed")
    tests = sorted((f"{program} {name}", outcome) for name, outcome in found.items())
    return RunnerReport(tests, is_whole=len(failures) == int(ends[-1][3]))


def from_junit(content: bytes) -> RunnerReport:
    return RunnerReport(list(_junit_tests(ElementTree.fromstring(content.lstrip()), [])))


def _junit_tests(element: ElementTree.Element, suites: list[str]) -> Iterator[tuple[str, Outcome]]:
    if _tag(element) == "testcase":
        marks = [_JUNIT[tag] for tag in map(_tag, element) if tag in _JUNIT]
        marks += ["skipped"] if element.get("status") in ("notrun", "disabled", "skipped") else []
        name = " > ".join(filter(None, [*suites, element.get("classname"), element.get("name")]))
        yield name, "failed" if "failed" in marks else "skipped" if marks else "passed"
        return
    within = [*suites, element.get("name", "")] if _tag(element) == "testsuite" else suites
    for child in element:
        yield from _junit_tests(child, within)


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
