"""These free graders are plain functions, and cover what most benchmarks need.

Each imports its reader when it is made, since compiling all their patterns would slow every command.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from machine_core.cases.choices import offered
from machine_core.definition.awaiting import awaited
from machine_core.definition.rubric import Criterion, GraderSummary, Grading, Score, UnreadableScore
from machine_core.definition.tool import Tool
from machine_core.grading.expected import EXPECTED
from machine_core.records.errors import DefinitionError, extra
from machine_core.records.faults import GraderFault
from machine_core.records.run import Run
from machine_core.records.text import excerpt, unfenced

if TYPE_CHECKING:
    from machine_core.grading.answers import Reply
    from machine_core.grading.labels import LabelGrader

CheckFunction = Callable[[Run], bool | float | Score | Awaitable[bool | float | Score]]


@dataclass(frozen=True)
class Check:
    name: str
    function: CheckFunction

    @cached_property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="check", name=self.name)

    def grade(self, criterion: Criterion, grading: Grading) -> Score:
        result = awaited(self.function(grading.run))
        score = result if isinstance(result, Score) else Score(result)
        if not hasattr(score.value, "__float__") or not 0 <= float(score.value) <= 1:
            raise GraderFault(
                f"Check {self.name} returned {score.value!r:.80}. Return a bool, a number from 0 to 1, or a Score."
            )
        value = float(score.value)
        reason = score.reason or ("" if value == 1 else f"Check {self.name} gave {value:g}.")
        return replace(score, value=value, reason=str(reason))


def check(name: str, function: CheckFunction) -> Check:
    """Grade with a function of the run that returns a bool, a number from 0 to 1, or a `Score`."""
    if not isinstance(name, str) or not callable(function):
        raise DefinitionError('A check takes a name and a function, as in check("short", lambda run: ...).')
    return Check(name, function)


@dataclass(frozen=True)
class _Comparison(Check):
    expects: str

    @cached_property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="check", name=self.name, expects=self.expects)


def _against(name: str, expects: str, compare: Callable[[Run, Any], Score]) -> Check:
    def grade(run: Run) -> Score:
        if not (expected := EXPECTED[expects](run)):  # the case's fault, so no score of the model's
            raise GraderFault(f"The case needs {expects} as its `expected`.")
        return compare(run, expected)

    return _Comparison(name, grade, expects)


def reply_of(run: Run) -> "Reply":
    from machine_core.grading.answers import Reply

    # A chat is marked as cut off when any of its replies was, though the last one may be whole.
    is_whole = bool(run.replies) and run.replies[-1].finish_reason == "stop"
    return Reply(run.output, run.input, is_cut_off=run.stop_reason == "cut_off" and not is_whole)


def verdict(is_right: bool, answer: str, expected: list[str]) -> Score:
    return Score(
        float(is_right), f"Answered {excerpt(answer) or 'nothing'}; expected {excerpt(' or '.join(expected))}."
    )


def unreadable(reply: "Reply", expected: list[str]) -> Score:
    said = "Was cut off before it stated an answer" if reply.is_cut_off else "Gave no answer that could be read"
    return UnreadableScore(0, f"{said}; expected {excerpt(' or '.join(expected))}.")


def exact(*, ignore_case: bool = True) -> Check:
    """The reply is the expected text, apart from spacing, markup around it and a last full stop."""
    from machine_core.grading.texts import is_exactly

    def compare(run: Run, texts: list[str]) -> Score:
        return verdict(any(is_exactly(run.output, text, ignore_case) for text in texts), run.output, texts)

    return _against("exact", "text", compare)


def contains(text: str | None = None, *, ignore_case: bool = True) -> Check:
    """The reply holds this text, or else the expected one, and not as a part of a longer word or number."""
    from machine_core.grading.texts import holds

    def compare(run: Run, texts: list[str]) -> Score:
        for one in texts:
            if holds(run.output, one, ignore_case):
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
    from machine_core.grading.formulas import SECONDS, compare_formulas, final_formula
    from machine_core.grading.numbers import Number, final_number

    def compare_numbers(run: Run, numbers: list[Number]) -> Score:
        reply, expected = reply_of(run), [one.written for one in numbers]
        if not (answer := final_number(reply)):
            return unreadable(reply, expected)
        return verdict(any(answer.equals(one, tolerance) for one in numbers), answer.written, expected)

    def compare_symbolically(run: Run, texts: list[str]) -> Score:
        answer = final_formula(reply := reply_of(run))
        outcome = compare_formulas(answer, texts, tolerance)
        if answer is None or outcome == "unreadable":
            return unreadable(reply, texts)
        if outcome == "too_slow":  # Were it left ungraded, a model could escape a zero by writing 9^9^9^9.
            return UnreadableScore(0, f"Answered {excerpt(answer)}, which could not be worked out in {SECONDS} s.")
        return verdict(outcome == "equal", answer, texts)

    if not symbolic:
        return _against("number", "a number", compare_numbers)
    if not find_spec("math_verify"):  # Importing it takes seconds, and only the comparing process needs it.
        extra("math_verify", "math")
    return _against("symbolic", "text", compare_symbolically)


def choice() -> Check:
    """The reply picks an expected one of some lettered choices, and no other."""
    from machine_core.grading.choices import final_choice

    def compare(run: Run, labels: list[str]) -> Score:
        if not (pick := final_choice(reply := reply_of(run), offered(run.input, run.metadata))):
            return unreadable(reply, labels)
        return verdict(not pick.is_hedge and set(pick.labels) <= set(labels), str(pick), labels)

    return _against("choice", "one of the choices", compare)


def label(*labels: str | int | Iterable[str | int]) -> "LabelGrader":
    """The reply gives the expected one of these labels, and no other. By default they are those of the cases' file."""
    from machine_core.grading.labels import LabelGrader

    return LabelGrader.of(one for given in labels for one in ([given] if isinstance(given, str | int) else given))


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


def called(tool: str | Tool | None = None, arguments: Mapping[str, Any] | str | None = None) -> Check:
    """The agent called this tool, and the call did not fail. Without a tool, it made just the case's expected calls.

    `arguments` gives values that the call must have, or functions that accept them. A text names a column with those.
    """
    from machine_core.grading.calls import expected_calls, one_call

    if not isinstance(arguments, Mapping | str | None) or (tool is None and arguments is not None):
        raise DefinitionError('called takes a tool and its arguments, as in called("weather", {"city": "Paris"}).')
    return expected_calls() if tool is None else one_call(tool if isinstance(tool, str) else tool.name, arguments)
