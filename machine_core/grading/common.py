"""The free graders that most benchmarks need."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from machine_core.cases.choices import offered
from machine_core.definition.grader import GraderSummary, Score
from machine_core.definition.tool import Tool
from machine_core.grading.check import Check
from machine_core.grading.choices import final_choice
from machine_core.grading.expected import EXPECTED
from machine_core.grading.numbers import final_number
from machine_core.records.errors import DefinitionError
from machine_core.records.extras import extra
from machine_core.records.faults import GraderFault
from machine_core.records.run import Run
from machine_core.records.text import excerpt, plural, unfenced


@dataclass(frozen=True)
class _Comparison(Check):
    expects: str

    @property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="check", name=self.name, expects=self.expects)


def _against(name: str, expects: str, compare: Callable[[Run, Any], Score]) -> Check:
    def grade(run: Run) -> Score:
        if not (expected := EXPECTED[expects](run)):  # the case's fault, so no score of the model's
            raise GraderFault(f"The case needs {expects} as its `expected`.")
        return compare(run, expected)

    return _Comparison(name, grade, expects)


def _verdict(is_right: bool, answer: str | None, expected: str) -> Score:
    said = f"Answered {excerpt(answer)}" if answer else "Gave no answer that could be read"
    return Score(float(is_right), f"{said}; expected {excerpt(expected)}.")


def _plain(text: str, ignore_case: bool) -> str:
    return " ".join((text.casefold() if ignore_case else text).split()).removesuffix(".")


def exact(*, ignore_case: bool = True) -> Check:
    """The reply is the expected text, but for spacing and a last full stop."""

    def compare(run: Run, texts: list[str]) -> Score:
        is_right = _plain(run.output, ignore_case) in (_plain(text, ignore_case) for text in texts)
        return _verdict(is_right, run.output, " or ".join(texts))

    return _against("exact", "text", compare)


def contains(text: str | None = None, *, ignore_case: bool = True) -> Check:
    """The reply holds this text, or else the expected one, and not as a part of a longer word or number."""

    def compare(run: Run, texts: list[str]) -> Score:
        reply = _plain(run.output, ignore_case)
        for one in texts:
            wanted = _plain(one, ignore_case) or one
            before = r"(?<![A-Za-z0-9])(?<!\d[.,])" if re.match("[A-Za-z0-9]", wanted) else ""
            after = r"(?![A-Za-z0-9]|[.,]\d)" if re.match("[A-Za-z0-9]", wanted[-1]) else ""
            if re.search(before + re.escape(wanted) + after, reply):
                return Score(1, f"The reply holds {excerpt(one)}.")
        return Score(0, f"The reply does not hold {excerpt(' or '.join(texts))}.")

    return Check("contains", lambda run: compare(run, [text])) if text else _against("contains", "text", compare)


def matches(pattern: str | re.Pattern[str]) -> Check:
    """The regular expression is found in the reply."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise DefinitionError(f"matches({pattern!r}): {error}. Correct the regular expression.") from None

    def grade(run: Run) -> Score:
        found = compiled.search(run.output)
        return Score(float(bool(found)), f"{excerpt(found[0]) if found else 'Nothing'} matches {compiled.pattern}")

    return Check("matches", grade)


def number(*, tolerance: float = 0, symbolic: bool = False) -> Check:
    """The reply's final number is the expected one. `symbolic` compares formulas instead, through math-verify."""
    if symbolic:
        extra("math_verify", "math")
        return _against("symbolic", "text", _same_formula)

    def compare(run: Run, expected: Any) -> Score:
        answer = final_number(run.output)
        return _verdict(
            bool(answer and answer.equals(expected, tolerance)), answer and answer.written, expected.written
        )

    return _against("number", "a number", compare)


def _same_formula(run: Run, texts: list[str]) -> Score:
    library = extra("math_verify", "math")  # its time limits use signals, which only the main thread has
    marked = (text if "$" in text or "\\boxed" in text else f"${text}$" for text in texts)
    if not all(expected := [library.parse(text, parsing_timeout=None) for text in marked]):
        raise GraderFault("The case's `expected` cannot be read as a formula.")
    answer = library.parse(run.output, parsing_timeout=None)
    is_right = any(library.verify(one, answer, timeout_seconds=None) for one in expected)
    return _verdict(is_right, str(answer[-1]) if answer else None, " or ".join(str(one[-1]) for one in expected))


def choice() -> Check:
    """The reply picks the expected one of some lettered choices."""

    def compare(run: Run, expected: str) -> Score:
        answer = final_choice(run.output, offered(run.input, run.metadata))
        return _verdict(answer == expected, answer, expected)

    return _against("choice", "one of the choices", compare)


def valid_json() -> Check:
    """The reply is one JSON value, alone or in a code fence."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is no JSON value")

    def grade(run: Run) -> Score:
        try:
            json.loads(unfenced(run.output.strip()), parse_constant=refuse)
        except (ValueError, RecursionError) as error:
            return Score(0, f"The reply is not JSON: {error}.")
        return Score(1, "The reply is JSON.")

    return Check("valid_json", grade)


def called(tool: str | Tool) -> Check:
    """The agent called this tool, and the call did not fail."""
    name = tool if isinstance(tool, str) else tool.name

    def grade(run: Run) -> Score:
        results = [result for result in run.tool_results if result.name == name]
        worked = sum(not result.is_error for result in results)
        return Score(float(worked > 0), f"Called {name} {plural(len(results), 'time')}, {worked} without an error.")

    return Check("called", grade)
