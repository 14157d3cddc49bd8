"""Reading a case's expected answer as its grader needs it."""

from collections.abc import Callable, Iterable
from typing import Any

from machine_core.cases.choices import offered, stated_choice
from machine_core.cases.template import as_text
from machine_core.definition.manifest import Manifest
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
    "a number": lambda case: stated_number(case.expected),
    "one of the choices": lambda case: stated_choice(case.expected, offered(case.input, case.metadata)),
}


def require_gradable(machine: Manifest, cases: Callable[[], Iterable[Case]]) -> None:
    """Before anything is spent."""
    for name, criterion in machine.criteria.items():
        if (kind := criterion.grader.expects) and (unfit := [one for one in cases() if not EXPECTED[kind](one)]):
            raise MachineError(
                f"{name} needs {kind} as the expected answer, and cannot read that of {plural(len(unfit), 'case')}: "
                f"{unfit[0].id} has {excerpt(as_text(unfit[0].expected), 60)}. "
                "Correct it, or name another column with --expected-field."
            )
