"""hidden.json: tests that are held back from the agent, kept apart from the cases."""

from pathlib import Path
from typing import NamedTuple

from machine_core.cases.decoding import read_text
from machine_core.cases.json_format import json_documents
from machine_core.cases.node import Node
from machine_core.cases.problems import Problem, listed, quoted, reported
from machine_core.cases.values import as_command, as_files, checked_size, kind_of
from machine_core.records.case import Case, Command

_SHAPE = 'Map each case\'s id or input to {"files": {...}, "command": "...", "args": [...]}.'


class _Entry(NamedTuple):
    files: dict[str, str]
    test: Command | None
    line: int


def attach_hidden(cases: list[Case], path: Path) -> list[Case]:
    """The same cases, with the hidden tests that the file gives for their id or, failing that, their input."""
    text = read_text(path)
    with reported(path):
        entries = _entries(list(json_documents(text)))
        # An input read from a table has lost its padding.
        entries = {key.strip(): entry for key, entry in entries.items()} | entries
        return [
            _attached(case, entries.get(case.id) or entries.get(case.input) or entries.get(case.input.strip()))
            for case in cases
        ]


def _entries(documents: list[Node]) -> dict[str, _Entry]:
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise Problem(f"the file must hold one JSON object. {_SHAPE}", documents[-1].line if documents else None)
    entries = {}
    for key, node in zip(documents[0].value, documents[0].parts(), strict=True):
        try:
            entries[key] = _entry(node, f"the entry {quoted(key)}")
        except Problem as problem:
            raise problem.at(node.line) from None
    return entries


def _entry(node: Node, name: str) -> _Entry:
    checked_size(node.value)
    if not isinstance(node.value, dict) or not node.value:
        raise Problem(f"{name} is {kind_of(node.value or None)}. {_SHAPE}")
    if unknown := [key for key in node.value if key not in ("files", "command", "args")]:
        raise Problem(f"{name} has no use for {listed(unknown)}. {_SHAPE}")
    command = dict(node.value)
    files = as_files(command.pop("files", {}), "files")
    return _Entry(files, as_command(command, name) if any(command.values()) else None, node.line)


def _attached(case: Case, entry: _Entry | None) -> Case:
    if entry is None:
        return case
    files_differ = any(case.hidden.get(path, text) != text for path, text in entry.files.items())
    if files_differ or (case.hidden_test and entry.test and case.hidden_test != entry.test):
        raise Problem(f"the case {quoted(case.id)} has other hidden tests of its own. Keep one version.", entry.line)
    return case.model_copy(update={"hidden": case.hidden | entry.files, "hidden_test": entry.test or case.hidden_test})
