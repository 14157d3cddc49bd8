"""Reading drafted cases, and dropping those that need not be run to be found wanting."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from machine_core.cases.reading import parse_cases
from machine_core.improve.gate.overlap import plain
from machine_core.improve.specialize.author import CASES_IN_A_BATCH
from machine_core.records.case import Case
from machine_core.records.errors import MachineError

_LARGEST_CASE = 20_000
_SHORTEST_LEAK = 40
_OBJECT = re.compile(r'\{\s*"')
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+)(?:#.*)?$)", re.MULTILINE)
_FIELDS = ("input", "expected", "metadata", "files", "test", "solution", "hidden")


class Unusable(Exception):
    """This gives the reason to drop a drafted case."""


def drafted_in(reply: str) -> list[dict[str, Any]]:
    """Each object is read on its own, so one that is broken or cut off does not cost the others."""
    decoder = json.JSONDecoder(strict=False)
    found: list[dict[str, Any]] = []
    end = 0
    for start in (match.start() for match in _OBJECT.finditer(reply)):
        if start < end or len(found) == CASES_IN_A_BATCH:
            continue
        try:
            item, length = decoder.raw_decode(reply[start : start + 2 * _LARGEST_CASE])
        except (ValueError, RecursionError):
            continue
        if "input" in item:
            found.append(item)
            end = start + length
    return found


def screened(item: dict[str, Any], example: Case) -> Case:
    """Give the case, if it has the example's shape and keeps the rules."""
    if item.get("environment"):  # its build would run with the network
        raise Unusable("It names an environment, which only a person may give a case.")
    try:
        (case,) = parse_cases([{field: item[field] for field in _FIELDS if field in item}])
    except MachineError as error:
        raise Unusable(f"It is not a well-formed case: {error}") from None
    if reason := next(_flaws(case, example), None):
        raise Unusable(reason)
    return case


def _flaws(case: Case, example: Case) -> Iterator[str]:
    if len(case.model_dump_json()) > _LARGEST_CASE:
        yield f"It is longer than {_LARGEST_CASE:,} characters."
    if example.expected is not None and case.expected in (None, ""):
        yield "It has no expected answer."
    if _is_number(example.expected) and not _is_number(case.expected):
        yield "Its expected answer is not a number, as the parent's are."
    if not example.is_code:
        if case.files or case.test or case.solution or case.hidden:
            yield "It is a code case, and the parent's are not."
        return
    if not case.files:
        yield "It has no files, and the parent's cases do."
    if not case.hidden:
        yield "It has no hidden tests."
    if foreign := _foreign_imports(case):
        yield f"It needs more than the standard library: {', '.join(foreign)}."
    given = [plain(text) for text in (case.input, *case.files.values())]
    fixes = [plain(text) for path, text in case.solution.items() if plain(text) not in plain(case.files.get(path, ""))]
    if any(len(fix) >= _SHORTEST_LEAK and fix in text for fix in fixes for text in given):
        yield "It shows the agent its solution."


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _foreign_imports(case: Case) -> list[str]:
    """The sandbox has whatever is installed beside us, so these could pass here and fail on another worker."""
    files = [*case.files.items(), *case.solution.items(), *case.hidden.items()]
    own = {part.removesuffix(".py") for path, _ in files for part in PurePosixPath(path).parts}
    imported = {
        name.split()[0].partition(".")[0]
        for path, text in files
        if path.endswith(".py")
        for single, several in _IMPORT.findall(text)
        for name in (single or several).split(",")
        if name.strip()
    }
    if case.test and "pytest" in (case.test.command, *case.test.args):
        imported.add("pytest")
    return sorted(imported - own - sys.stdlib_module_names)
