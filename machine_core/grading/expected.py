"""This reads a case's expected answer as its grader needs it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from machine_core.cases.answers import listed_answers, stated_form
from machine_core.cases.choices import doubt_about, hides_its_choices, right_choices
from machine_core.cases.shelf import Shelf
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.definition.rubric import Grader
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.run import Run
from machine_core.records.text import as_text, excerpt, plural

_NO_ANSWER = "unanswerable"  # the right reply to a question whose list of answers is empty
A_LABEL = "a label"


def _listed(case: Case | Run) -> list[Any] | None:
    """A text is one answer, unless its case says that it is a list."""
    is_text = isinstance(case.expected, str) and stated_form(case.metadata) != "list"
    return None if is_text else listed_answers(case.expected)


def _texts(case: Case | Run) -> list[str]:
    if (listed := _listed(case)) == []:
        return [_NO_ANSWER]
    given = listed or [case.expected]
    if listed and isinstance(case.expected, str):  # a reply that is the very text of the cell cannot be wrong
        given = [*given, case.expected]
    return list(dict.fromkeys(text for one in given if one is not None and (text := as_text(one).strip())))


def _numbers(case: Case | Run) -> list[Any]:
    """No list is one number, so any is several answers."""
    from machine_core.grading.numbers import stated_number  # Its patterns are slow to compile.

    listed = None if stated_form(case.metadata) == "text" else listed_answers(case.expected)
    numbers = [stated_number(one) for one in ([case.expected] if listed is None else listed)]
    return list(filter(None, numbers)) if all(numbers) else []


def _label(case: Case | Run) -> list[str]:
    """A list of several is no label, since a reply gives one."""
    given = [case.expected] if (listed := _listed(case)) is None else listed
    texts = [as_text(one).strip() for one in given if isinstance(one, str | int | float)]
    return texts if len(given) == 1 and all(texts) else []


# What a grader may need as `expected`, and how its right answers are read. None is read from what does not fit.
EXPECTED: dict[str, Callable[[Case | Run], list[Any]]] = {
    "text": _texts,
    "a number": _numbers,
    "one of the choices": right_choices,
    A_LABEL: _label,
}


def label_criteria(machine: Manifest) -> list[str]:
    return [name for name, criterion in machine.criteria.items() if criterion.grader.expects == A_LABEL]


def with_label_set(machine: Machine, cases: Sequence[Case]) -> Sequence[Case]:
    """For a bare `label()`, each case keeps the labels of its whole file, whichever cases are chosen from it later."""
    if not (bare := {name for name, grader in machine.evaluator.items() if getattr(grader, "labels", None) == ()}):
        return cases
    from machine_core.grading.labels import labels_in

    if not (held := bytes(bool(bare & machine.rubric_for(case).keys()) for case in cases)).strip(b"\0"):
        return cases
    labels = labels_in(compress(cases, held))
    return Shelf(case.model_copy(update={"label_set": labels}) for case in cases)


def require_clear_choices(machine: Manifest, cases: Callable[[], Iterable[Case]]) -> None:
    """Refuse cases whose answers could name their choices in more than one way, or whose choices the model lacks."""
    names = [name for name, criterion in machine.criteria.items() if criterion.grader.expects == "one of the choices"]
    if not names:
        return
    if doubt := doubt_about(cases):
        raise MachineError(f"{names[0]} {doubt}")
    is_told_nothing_else = not (machine.agent or machine.tools or machine.runs_commands)
    if is_told_nothing_else and (blind := [one.id for one in cases() if hides_its_choices(one, machine.instructions)]):
        raise MachineError(
            f"{names[0]} grades a choice, but the model would not see the choices of {plural(len(blind), 'case')}, "
            f"such as {blind[0]}. Put them in the input, with --input-template or the machine's input_template."
        )


def require_gradable(machine: Machine, cases: Sequence[Case]) -> list[str]:
    """Refuse cases that the rubric cannot grade, before anything is spent. Return the criteria that apply to none."""
    if machine.inspect_task and not all(case.inspect for case in cases):
        raise MachineError(own_samples_only(machine))
    held_to = defaultdict[str, bytearray](lambda: bytearray(len(cases)))
    unfit, examples = Counter[str](), dict[str, str]()
    for position, case in enumerate(cases):
        if case.tools:
            require_can_offer_tools(machine)
        if not ((rubric := machine.rubric_for(case)) or case.inspect):
            raise MachineError(_why_none_applies(machine, case))
        for name in rubric:
            held_to[name][position] = True
            if objection := _objection(machine.evaluator[name], case):
                unfit[name] += 1
                examples.setdefault(name, f"{excerpt(case.id)}. {objection}")
            if case.swe_bench and machine.evaluator[name].summary.kind == "hidden_tests":
                from machine_core.sandbox.tasks.swe_bench import spec_of

                spec_of(case)
    for name, applies in held_to.items():
        kind = machine.evaluator[name].summary.expects
        if kind and (problem := _problem(kind, machine.instructions, partial(compress, cases, applies))):
            raise MachineError(f"{name} {problem}")
        if unfit[name]:
            raise MachineError(f"{name} cannot grade {plural(unfit[name], 'case')}, such as {examples[name]}")
    return [name for name in machine.rubric if name not in held_to]


def require_can_offer_tools(machine: Machine, program: str | None = None) -> None:
    """Any other loop would never show the model a case's tools, and would be graded on calling them all the same."""
    others = {"an agent": machine.agent, "a loop.py": machine.loop, "a counterpart": machine.counterpart}
    if other := program or next((name for name, one in others.items() if one), None):
        raise MachineError(
            f"The cases bring their own tools, which cannot be offered in a run with {other}. "
            "Use the built-in loop, or rename the column to keep it as metadata."
        )


def _objection(grader: Grader, case: Case) -> str | None:
    """A grader that needs more of a case than an answer to compare has a method that says what the case lacks."""
    objection_to = getattr(grader, "objection_to", None)
    return objection_to(case) if objection_to else None


def own_samples_only(machine: Machine) -> str:
    return f"{machine.name} is an Inspect task, which runs only on its own samples. Use: machine suite {machine.name}"


def _why_none_applies(machine: Machine, case: Case) -> str:
    needs_tests = any(grader.summary.kind == "hidden_tests" for grader in machine.evaluator.values())
    cause = " It has no hidden tests." if needs_tests and not case.has_hidden_tests else ""
    if needs_tests and case.tests_reply:
        cause = " Its tests are for the code in a reply, so they need a machine with no tools for files."
    return (
        f"No criterion of {machine.name} applies to case {excerpt(case.id)}, so it could have no score.{cause} "
        "Leave such cases out, or add a criterion for them."
    )


def _problem(kind: str, instructions: str, cases: Callable[[], Iterable[Case]]) -> str | None:
    unfit, untold = [], []
    for case in cases():
        if not EXPECTED[kind](case):
            unfit.append(case)
        elif _listed(case) == []:
            told = " ".join([instructions, case.input, *(message.text for message in case.input_messages)])
            untold += [case.id] * (_NO_ANSWER not in told.casefold())
    if unfit and kind == "one of the choices" and (doubt := doubt_about(cases)):
        return doubt
    if unfit:
        return (
            f"needs {kind} as the expected answer, and cannot read that of {plural(len(unfit), 'case')}: "
            f"{unfit[0].id} has {excerpt(as_text(unfit[0].expected), 60)}. "
            "Correct it, or name another column with --expected-field."
        )
    if untold:
        return (
            f'takes "{_NO_ANSWER}" as the right reply to {plural(len(untold), "case")} with an empty list of answers, '
            f"such as {untold[0]}, but the model is not told so. Add to its instructions, or to --input-template: "
            f'If there is no answer, reply "{_NO_ANSWER}".'
        )
    return None
