"""Drafted cases are screened before any is run. Of the good ones, those that differ most are chosen."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from pathlib import PurePosixPath
from typing import Any

from machine_core.cases.reading import parse_cases
from machine_core.improve.gate.compare import plain
from machine_core.improve.specialize.author import CASES_IN_A_BATCH
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.sandbox.test_runners.project import is_test_file

_LARGEST_CASE = 20_000
_SHORTEST_LEAK = 40
_OBJECT = re.compile(r'\{\s*"')
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+)(?:#.*)?$)", re.MULTILINE)
_FIELDS = ("input", "expected", "metadata", "files", "test", "solution", "hidden")

TOPIC = "topic"  # the key in a case's metadata
NEAR_DUPLICATE = "It is a near-duplicate of another case"

_ALIKE = 0.7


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


class Distinct:
    """No two of these cases are near-duplicates."""

    def __init__(self, known: Sequence[Case]) -> None:
        self._inputs = {plain(case.input) for case in known}
        self._phrases = [_phrases(case) for case in known]

    def admit(self, case: Case) -> bool:
        own = _phrases(case)
        is_like_another = any(len(own & other) >= _ALIKE * len(own | other) for other in self._phrases)
        if is_like_another or plain(case.input) in self._inputs:
            return False
        self._inputs.add(plain(case.input))
        self._phrases.append(own)
        return True


def _phrases(case: Case) -> set[tuple[str, str]]:
    """Pair neighbouring words, with all numbers alike. A code case is known by its code, whatever the request."""
    code = [text for path, text in (*case.files.items(), *case.solution.items()) if not is_test_file(path, case)]
    text = re.sub(r"\d+(?:[.,]\d+)*", "0", "\n".join(code or [case.input]).casefold())
    # Scripts that put no spaces between words are taken a character at a time.
    return set(pairwise(["", *re.findall(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+", text), ""]))


def split(cases: Sequence[Case], train: int, held_out: int) -> tuple[list[Case], list[Case]]:
    """Split into training and held-out cases. Of too few, each side gets its share, and at least one."""
    by_topic: dict[str, list[Case]] = {}
    for case in cases:
        by_topic.setdefault(case.metadata[TOPIC], []).append(case)
    # The fullest topics go first, since they have cases left for training.
    rounds = zip_longest(*sorted(by_topic.values(), key=len, reverse=True))
    dealt = [case for one_of_each in rounds for case in one_of_each if case][: train + held_out]
    share = min(max(round(len(dealt) * held_out / (train + held_out)), 1), len(dealt) - 1)
    return dealt[share:], dealt[:share]
