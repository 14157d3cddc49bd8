"""From one string or object to the fields of a case."""

from typing import Any

from machine_core.cases.columns import Columns
from machine_core.cases.problems import Problem, quoted
from machine_core.cases.values import as_command, as_files, as_text, kind_of
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_ID_LENGTH
from machine_core.records.text import printable

Fields = dict[str, Any]

_READERS = {"files": as_files, "solution": as_files, "hidden": as_files, "test": as_command, "hidden_test": as_command}


def case_fields(item: object, columns: Columns) -> Fields:
    """The arguments of `Case`, without `id` where the item gives none."""
    if isinstance(item, str):
        return {"input": _input(item)}
    if not isinstance(item, dict):
        raise Problem(f"the case is {kind_of(item)}. Give text in quotes, or an object with an input.")
    layout = columns.layout(tuple(item))
    fields: Fields = {"input": _input(item[layout.input])}
    if layout.expected is not None:
        fields["expected"] = item[layout.expected]
    if layout.id is not None and (case_id := _id(item[layout.id])):
        fields["id"] = case_id
    if layout.others or layout.structured:
        others = {name: item[name] for name in layout.others if item[name] is not None}
        fields |= _structured_fields(item, layout.structured, others)
    return fields


def _input(value: object) -> str:
    text = "" if value is None else as_text(value, "the input")
    if not text or text.isspace():
        raise Problem("the input is empty. Fill it in, or remove the case.")
    return text


def _id(value: object) -> str:
    text = "" if value is None else as_text(value, "the id").strip()
    if len(text) > MAX_CASE_ID_LENGTH:
        raise Problem(f"the id is longer than {MAX_CASE_ID_LENGTH} characters. Shorten it.", kind=TooLarge)
    if not text.isprintable() and (printable(text) != text or "\n" in text or "\t" in text):
        raise Problem(f"the id {quoted(text)} holds a line break or a control character. Remove it.")
    return text


def _structured_fields(item: dict[str, object], structured: dict[str, str], others: dict[str, object]) -> Fields:
    fields: Fields = {}
    metadata: dict[str, object] = {}
    is_code_case = "files" in structured and bool(item[structured["files"]])
    for field, name in structured.items():
        value = item[name]
        if value is None or value == "":
            continue
        if field == "metadata" and isinstance(value, dict):
            metadata = value
        elif field != "metadata" and (is_code_case or isinstance(value, dict)):
            fields[field] = _READERS[field](value, field)
        else:  # data sets often have a column of prose named "solution" or "test"
            others[name] = value
    for name, value in others.items():
        if metadata.get(name, value) != value:
            raise Problem(f"{quoted(name)} has one value in metadata and another beside it. Keep one.")
    fields["metadata"] = metadata | others
    return fields
