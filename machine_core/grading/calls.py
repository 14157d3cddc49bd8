"""These graders compare a run's tool calls with those that were wanted."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from machine_core.cases.bfcl import POSSIBLE_ANSWERS
from machine_core.cases.function_calls import arguments_in, calls_in, tool_name
from machine_core.cases.template import lookup
from machine_core.definition.rubric import Score, UnsureScore
from machine_core.grading.bfcl import wrong_argument
from machine_core.grading.common import Check
from machine_core.records.case import Case
from machine_core.records.evidence import calls_and_results
from machine_core.records.faults import GraderFault
from machine_core.records.run import Run
from machine_core.records.text import as_text, excerpt, plural

Arguments = dict[str, Any]


@dataclass(frozen=True)
class _Made:
    name: str
    arguments: Arguments | None  # None unless they are a JSON object
    worked: bool
    is_unmarked: bool


@dataclass(frozen=True)
class _Wanted:
    name: str
    arguments: Mapping[str, Any] | None
    wrong_in: Callable[[Arguments], str | None]  # It names an argument that is not as wanted.

    def objection_to(self, call: _Made) -> str | None:
        if call.arguments is None:
            return f"The arguments of {self.name} are not a JSON object."
        if (name := self.wrong_in(call.arguments)) is None:
            return None if call.worked else f"The call of {self.name} failed."
        given, wanted = (_shown(one or {}, name) for one in (call.arguments, self.arguments))
        return f"Called {self.name} with a wrong argument {excerpt(name, 40)}: gave {given}; expected {wanted}."


def _shown(arguments: Mapping[str, Any], name: str) -> str:
    if name not in arguments:
        return "none"
    return "what its function accepts" if callable(value := arguments[name]) else _as_json(value)


def _as_json(value: object) -> str:
    return excerpt(json.dumps(value, ensure_ascii=False, default=str), 200)


def _calls_of(run: Run) -> list[_Made]:
    """A call of a case's own tool has no result, and so cannot fail."""
    offered, pairs = {tool.name for tool in run.tools}, [*calls_and_results(run)]
    made = [
        _Made(
            call.name,
            call.parsed_arguments if call.arguments.strip() else {},
            worked=not result.is_error if result else call.name in offered and call in run.final_calls,
            is_unmarked=bool(result and result.is_unmarked),
        )
        for call, result in pairs
    ]
    paired = {id(result) for _, result in pairs}  # A record may hold a result without its call.
    lone = (result for result in run.tool_results if id(result) not in paired)
    return [*made, *(_Made(result.name, None, not result.is_error, result.is_unmarked) for result in lone)]


def _is_same(given: Any, wanted: Any) -> bool:
    """As in JSON, 1 is 1.0 but is not true."""
    if callable(wanted):
        try:
            return bool(wanted(given))
        except (TypeError, AttributeError):  # A value of the wrong type is the model's fault, and not the grader's.
            return False
    if isinstance(wanted, Mapping):
        return isinstance(given, dict) and _differing(wanted, given) is None
    if isinstance(wanted, list | tuple):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_is_same, given, wanted))
    return bool(given == wanted) and isinstance(given, bool) == isinstance(wanted, bool)


def _lacking(wanted: Mapping[str, Any], given: Arguments) -> str | None:
    return next((name for name in wanted if name not in given or not _is_same(given[name], wanted[name])), None)


def _differing(wanted: Mapping[str, Any], given: Arguments) -> str | None:
    return next((name for name in given if name not in wanted), _lacking(wanted, given))


def _passed(calls: Sequence[_Made], reason: str) -> Score:
    if calls and all(call.is_unmarked for call in calls):
        return UnsureScore(1, f"{reason} that could be recognized.")
    return Score(1, f"{reason}.")


@dataclass(frozen=True)
class _CallCheck(Check):
    wanted_by: Callable[[Case | Run], object]  # It raises `GraderFault` if the case does not tell.

    def objection_to(self, case: Case) -> str | None:
        try:
            self.wanted_by(case)
        except GraderFault as fault:
            return str(fault)
        return None


def one_call(tool: str, arguments: Mapping[str, Any] | str | None) -> Check:
    """Some call of the tool must have these arguments, or those in the case's column of this name."""

    def wanted_by(case: Case | Run) -> _Wanted:
        given = _arguments_under(arguments, case) if isinstance(arguments, str) else arguments
        return _Wanted(tool_name(tool) if case.tools else tool, given, partial(_lacking, given or {}))

    def grade(run: Run) -> Score:
        wanted = wanted_by(run)
        calls = [call for call in _calls_of(run) if call.name == wanted.name]
        worked = [call for call in calls if call.worked]
        reason = f"Called {wanted.name} {plural(len(calls), 'time')}, {len(worked)} without an error"
        if right := [call for call in worked if arguments is None or not wanted.objection_to(call)]:
            return _passed(right, reason)
        return Score(0, (worked and wanted.objection_to(worked[-1])) or f"{reason}.")

    return _CallCheck("called", grade, wanted_by)


def _arguments_under(column: str, case: Case | Run) -> Arguments:
    if (arguments := arguments_in(lookup({"expected": case.expected, **case.metadata}, column))) is None:
        raise GraderFault(f'Its column "{column}" must hold the arguments, as a JSON object.')
    return arguments


def expected_calls() -> Check:
    """The run must make the calls that its case expects, in any order, and no others."""
    return _CallCheck("called", _grade_all, _expected_by)


def _expected_by(case: Case | Run) -> list[_Wanted] | None:
    """Give None where any call will do."""
    schemas = {tool.name: tool.input_schema for tool in case.tools}
    if isinstance(case.expected, dict) and POSSIBLE_ANSWERS in case.expected:
        if (answers := case.expected[POSSIBLE_ANSWERS]) is None:
            return None
        named = [(tool_name(name), allowed) for call in answers for name, allowed in call.items()]
        return [
            _Wanted(name, allowed, partial(wrong_argument, allowed=allowed, schema=schemas.get(name, {})))
            for name, allowed in named
        ]
    if (calls := calls_in(case.expected)) is None:
        raise GraderFault(
            f"Its expected answer is {excerpt(as_text(case.expected), 40)}, and must be the calls to make, as in "
            '[{"name": "add", "arguments": {"x": 1}}]. Correct it, or name another column with --expected-field.'
        )
    if schemas and (unknown := [name for name, _ in calls if name not in schemas]):
        raise GraderFault(f"It expects a call of {excerpt(unknown[0], 64)}, which is none of its tools. Correct it.")
    # One that takes any arguments chooses last, so that it leaves the others their calls.
    return [
        _Wanted(name, arguments, (lambda given: None) if arguments is None else partial(_differing, arguments))
        for name, arguments in sorted(calls, key=lambda call: call[1] is None)
    ]


def _grade_all(run: Run) -> Score:
    wanted, made = _expected_by(run), _calls_of(run)
    if wanted is None:
        is_sound = made and all(call.arguments is not None for call in made)
        return Score(float(bool(is_sound)), f"Called {_names(made)}; expected any well-formed call.")
    if sorted(call.name for call in made) != sorted(one.name for one in wanted):
        return Score(0, f"Called {_names(made)}; expected {_names(wanted)}.")
    left = list(made)
    for one in wanted:
        objections = [(one.objection_to(call), place) for place, call in enumerate(left) if call.name == one.name]
        if (place := next((place for objection, place in objections if not objection), None)) is None:
            return Score(0, objections[0][0] or "")
        del left[place]
    return _passed(made, f"Called {_names(made)} as expected, without an error")


def _names(calls: Sequence[_Made | _Wanted]) -> str:
    return excerpt(", ".join(call.name for call in calls), 200) or "no tool"
