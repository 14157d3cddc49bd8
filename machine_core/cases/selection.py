"""Choosing some of a file's cases."""

import hashlib
from collections.abc import Sequence

from machine_core.cases.errors import quoted
from machine_core.cases.template import MISSING, as_text, lookup
from machine_core.records.case import Case
from machine_core.records.errors import MachineError, NotFound


def column_of(cases: Sequence[Case], name: str) -> list[str]:
    """Each case's value as text, which is empty where it has none."""
    if not cases:
        raise NotFound("The job's case has been pruned, so it has no columns.")
    values = [lookup({"id": case.id, "expected": case.expected, **case.metadata}, name) for case in cases]
    if all(value is MISSING for value in values):
        raise NotFound(f"No case has a column {quoted(name)}, only {quoted('id', 'expected', *cases[0].metadata)}.")
    return ["" if value is MISSING or value is None else as_text(value) for value in values]


def select(cases: list[Case], ids: Sequence[str], where: Sequence[str], sample: int | None) -> list[Case]:
    """Conditions on one column are alternatives, and every column's must hold. The file's order is kept."""
    if unknown := set(ids) - {case.id for case in cases}:
        raise NotFound(f"There is no case {quoted(*sorted(unknown))}. The first has the id {quoted(cases[0].id)}.")
    wanted = {"id": set(ids)} if ids else {}
    for condition in where:
        name, equals, value = condition.partition("=")
        if not equals:
            raise MachineError(f"--where {quoted(condition)}: write it as COLUMN=VALUE.")
        wanted.setdefault(name.strip(), set()).add(value.strip())
    for name, values in wanted.items():
        column = column_of(cases, name)
        if not (cases := [case for case, value in zip(cases, column, strict=True) if value in values]):
            raise NotFound(f"No case is left with {name} {quoted(*values)}. There are: {quoted(*sorted(set(column)))}.")
    if sample is None:
        return cases
    # By a hash, so that two commands draw the same cases, and a larger sample holds a smaller one.
    drawn = set(sorted((case.id for case in cases), key=lambda id: hashlib.sha256(id.encode()).digest())[:sample])
    return [case for case in cases if case.id in drawn]
