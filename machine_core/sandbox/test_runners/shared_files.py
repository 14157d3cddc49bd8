"""Some files hold both the work and a part of the tests. The tests' part is put back, and the rest is kept."""

import json
import posixpath
import tomllib
from contextlib import suppress
from datetime import date, time
from typing import Any

from machine_core.sandbox.test_runners import rust_source

# These keys of each manifest say which tests run, and how.
_TEST_KEYS = {
    "package.json": ("scripts", "jest", "mocha", "ava"),
    "pyproject.toml": ("tool.pytest",),
    "Cargo.toml": (
        "test",
        "lib.test",
        "lib.doctest",
        "lib.harness",
        "package.autotests",
        "dev-dependencies",
        "profile",
    ),
}


def is_shared(path: str) -> bool:
    return path.endswith(".rs") or posixpath.basename(path) in _TEST_KEYS


def with_tests_of(path: str, work: str, wanted: str) -> str:
    """Give `work` with the tests' part of `wanted`. A manifest that does not parse stays as it is, and so fails."""
    if path.endswith(".rs"):
        return rust_source.with_tests_of(work, wanted)
    is_json = path.endswith(".json")
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        own, other = (_parsed(text, is_json) for text in (work, wanted))
        keys = [key.split(".") for key in _TEST_KEYS[posixpath.basename(path)]]
        if differing := [key for key in keys if _at(own, key) != _at(other, key)]:
            for key in differing:
                _put(own, key, _at(other, key))
            return json.dumps(own, indent=2) if is_json else "\n".join(_pairs(own))
    return work


def tests_put_back(path: str, work: str, before: str, solved: str) -> str:
    """Put back the tests' part of a shared file, unless the solution shows that changing it is part of the task."""
    return work if tests_differ(path, before, solved) else with_tests_of(path, work, before)


def tests_differ(path: str, one: str, other: str) -> bool:
    return with_tests_of(path, one, other) != one


def _parsed(text: str, is_json: bool) -> Any:
    text = text.lstrip("\ufeff")
    return json.loads(text or "{}") if is_json else tomllib.loads(text)


def _at(table: Any, key: list[str]) -> Any:
    for name in key[:-1]:
        table = table.get(name, {})
    return table.get(key[-1])


def _put(table: Any, key: list[str], value: Any) -> None:
    for name in key[:-1]:
        table = table.setdefault(name, {})
    if value is None:
        del table[key[-1]]
    else:
        table[key[-1]] = value


def _pairs(table: dict[str, Any]) -> list[str]:
    return [f"{_as_toml(key)} = {_as_toml(value)}" for key, value in table.items()]


def _as_toml(value: Any) -> str:
    match value:
        case dict():
            return "{" + ", ".join(_pairs(value)) + "}"
        case list():
            return "[" + ", ".join(map(_as_toml, value)) + "]"
        case float() | date() | time():
            return str(value)
    return json.dumps(value, ensure_ascii=False)
