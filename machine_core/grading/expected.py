"""Reading a case's expected answer as its grader needs it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from machine_core.cases.choices import offered, stated_choice
from machine_core.cases.template import as_text
from machine_core.definition.machine import Machine
from machine_core.grading.numbers import stated_number
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.run import Run
from machine_core.records.text import excerpt, plural


def _texts(case: Case | Run) -> list[str]:
    """A list gives several right answers."""
    given = case.expected if isinstance(case.expected, list) else [case.expected]
    return [text for one in given if one is not None and (text := as_text(one).strip())]


# What a grader may need as `expected`, and how that is read. Nothing is read from what does not fit.
EXPECTED: dict[str, Callable[[Case | Run], Any]] = {
    "text": _texts,
    "a number": lambda case: [one] if (one := stated_number(case.expected)) else [],
    "one of the choices": lambda case: (
        [one] if (one := stated_choice(case.expected, offered(case.input, case.metadata))) else []
    ),
}


def require_gradable(machine: Machine, cases: Sequence[Case]) -> list[str]:
    """Refuse cases that the rubric cannot grade, before anything is spent. Return the criteria that apply to none."""
    held_to = defaultdict[str, list[Case]](list)
    for case in cases:
        if not (rubric := machine.rubric_for(case)):
            raise MachineError(_why_none_applies(machine, case))
        for name in rubric:
            held_to[name].append(case)
    for name, its_cases in held_to.items():
        kind = machine.evaluator[name].summary.expects
        if kind and (unfit := [one for one in its_cases if not EXPECTED[kind](one)]):
            raise MachineError(
                f"{name} needs {kind} as the expected answer, and cannot read that of {plural(len(unfit), 'case')}: "
                f"{unfit[0].id} has {excerpt(as_text(unfit[0].expected), 60)}. "
                "Correct it, or name another column with --expected-field."
            )
    return [name for name in machine.rubric if name not in held_to]


def _why_none_applies(machine: Machine, case: Case) -> str:
    needs_tests = any(grader.summary.kind == "hidden_tests" for grader in machine.evaluator.values())
    cause = " It has no hidden tests." if needs_tests and not case.has_hidden_tests else ""
    return (
        f"No criterion of {machine.name} applies to case {excerpt(case.id)}, so it could have no score.{cause} "
        "Leave such cases out, or add a criterion for them."
    )
