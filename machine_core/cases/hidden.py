"""hidden.json: tests that are held back from the agent, kept apart from the cases."""

from pathlib import Path

from machine_core.cases.decoding import read_text
from machine_core.cases.errors import CaseFileError, quoted, reported
from machine_core.cases.fields import as_command, as_files
from machine_core.cases.json_format import json_documents
from machine_core.cases.nodes import checked_json
from machine_core.records.case import Case

_SHAPE = 'Map each case\'s id or input to {"files": {...}, "command": "...", "args": [...]}.'


def attach_hidden(cases: list[Case], path: Path) -> list[Case]:
    """The same cases, with the hidden tests that the file gives for their id or, failing that, their input."""
    documents, entries, attached = json_documents(read_text(path)), {}, []
    with reported(path):
        if len(found := list(documents)) != 1 or not isinstance(found[0].value, dict):
            raise CaseFileError(f"the file must hold one JSON object, with no key twice. {_SHAPE}")
        for key, (entry, line, _) in zip(found[0].value, found[0].parts(), strict=True):
            if not isinstance(entry, dict) or not entry or entry.keys() - {"files", "command", "args"}:
                raise CaseFileError(f"the entry {quoted(key)} has the wrong form. {_SHAPE}", line)
            checked_json(entry, line)
            files = as_files(entry.pop("files", {}), f"files of {quoted(key)}")
            entries[key] = files, as_command(entry, f"the entry {quoted(key)}") if any(entry.values()) else None
        entries = {key.strip(): entry for key, entry in entries.items()} | entries  # a table's cells lose their padding
        for case in cases:
            files, test = entries.get(case.id) or entries.get(case.input) or entries.get(case.input.strip(), ({}, None))
            if case.hidden | files != files | case.hidden or (test and case.hidden_test not in (None, test)):
                raise CaseFileError(f"the case {quoted(case.id)} has other hidden tests of its own. Keep one version.")
            update = {"hidden": case.hidden | files, "hidden_test": test or case.hidden_test}
            attached.append(case.model_copy(update=update))
    return attached
