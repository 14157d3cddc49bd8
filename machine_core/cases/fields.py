"""From one string or object to the fields of a case, its id among them."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from machine_core.cases.chat import chat_fields
from machine_core.cases.columns import Columns
from machine_core.cases.environments import as_environment, instance_row, is_environment, is_instance
from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.records.base import Record
from machine_core.records.case import Command
from machine_core.records.environment import HarborTask, SweBenchInstance
from machine_core.records.errors import describe
from machine_core.records.limits import MAX_CASE_ID_LENGTH
from machine_core.records.messages import Image, Message
from machine_core.records.text import printable

Fields = dict[str, Any]

_TASKS: dict[str, type[Record]] = {"harbor": HarborTask, "swe_bench": SweBenchInstance}


def case_fields(item: Any, columns: Columns, folder: Path) -> Fields:
    """The arguments of `Case`. `id` is empty where the item gives none. Images are looked for in `folder`."""
    if not isinstance(item, str | dict):
        raise CaseFileError("the case is neither text nor an object. Give text in quotes, or an object with an input.")
    if isinstance(item, dict) and is_instance(item):
        item = instance_row(item, columns)
    row: Fields = columns.derived(item if isinstance(item, dict) else {columns.input_name: item})
    plain, structured, other_names = columns.layout(tuple(row))
    fields = {field: row[name] for field, name in plain.items() if row[name] is not None}
    if isinstance(said := fields.pop("input_messages", None) or fields.get("input"), list | tuple):
        fields |= chat_fields(list(said), folder)
    turns = fields.get("follow_ups", [])
    if not isinstance(turns, list) or not all(isinstance(turn, str) and turn.strip() for turn in turns):
        raise CaseFileError("a later turn is empty, or is not text. Give the turns as a list of texts.")
    fields["input"], case_id = (_text(fields.get(field, ""), f"the {field}") for field in ("input", "id"))
    if not fields["input"].strip():
        raise CaseFileError("the input is empty. Fill it in, or remove the case.")
    if len(case_id := case_id.strip()) > MAX_CASE_ID_LENGTH or printable(case_id) != case_id or "\n" in case_id:
        raise CaseFileError(f"the id is longer than {MAX_CASE_ID_LENGTH} or holds a control character. Change it.")
    others, metadata = {name: row[name] for name in other_names if row[name] is not None}, {}
    for field, name in ((field, name) for field, name in structured.items() if row[name] not in (None, "")):
        if isinstance(value := row[name], dict) and field == "metadata":
            metadata = value
        elif field == "environment" and is_environment(value):
            if (written := json.dumps(value)) not in columns.environments:
                columns.environments[written] = as_environment(value, folder)
            fields[field] = columns.environments[written]
        elif field in _TASKS and isinstance(value, dict) and is_environment(row.get("environment")):
            fields[field] = _task(value, field)
        elif field in ("environment", *_TASKS):
            others[name] = value
        elif field != "metadata" and (isinstance(value, dict) or row.get(structured.get("files", ""))):
            fields[field] = as_command(value, field) if "test" in field else as_files(value, field)
        else:  # data sets often have a column of prose named "solution" or "test"
            others[name] = value
    if doubled := [name for name, value in others.items() if metadata.get(name, value) != value]:
        raise CaseFileError(f"{quoted(*doubled)} has one value in metadata and another beside it. Keep one.")
    return fields | {"id": case_id} | ({"metadata": metadata | others} if other_names or structured else {})


def _task(value: Fields, field: str) -> Record:
    try:
        return _TASKS[field].model_validate(value)
    except ValidationError as error:
        raise CaseFileError(f"the task is not valid ({describe(error)}). Correct it.") from None


def _text(value: object, what: str) -> str:
    if not isinstance(value, str | int | float):
        raise CaseFileError(f"{what} is not text. Put it in quotes.")
    return value if isinstance(value, str) else json.dumps(value)


def as_files(value: object, field: str) -> dict[str, str]:
    if not isinstance(value, dict):
        raise CaseFileError(f'{field} is not an object. Map each path to its text, as in {{"a.py": "x = 1"}}.')
    return {path: _text(text, f"{quoted(path)} in {field}") for path, text in value.items()}


def as_command(value: object, field: str) -> Command:
    match {"args": None} | value if isinstance(value, dict) else value:
        case {"command": str(command), "args": list() | tuple() | None as args, **rest} if command.strip() and not rest:
            return Command(command=command, args=[_text(arg, f"an argument of {field}") for arg in args or ()])
    raise CaseFileError(f'{field} is not a command. Write it as {{"command": "pytest", "args": ["-q"]}}.')


def fill_ids(cases: list[Fields]) -> None:
    """Derive each missing id from the case's content. Cases that would share one get -2, -3 and so on."""
    taken, twins = {case["id"] for case in cases}, defaultdict[str, list[Fields]](list)
    for case in cases:
        if not case["id"]:
            twins[_stem(case)].append(case)
    for stem, alike in twins.items():
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        for case in sorted(alike, key=_whole_content) if len(alike) > 1 else alike:
            case["id"] = next(name for name in names if name not in taken)


def _stem(case: Fields) -> str:
    # Stored runs refer to these ids, so never change the recipe. The letter stops a spreadsheet reading a number.
    content = "\0".join((_as_cell(case["input"]), _as_cell(case.get("expected")), _as_cell(case.get("files") or None)))
    if case.get("input_messages") or case.get("follow_ups"):
        said = [[one.role, one.text, images_in([one])] for one in case.get("input_messages", ())]
        content += _as_cell([said, case.get("follow_ups", [])])
    if environment := case.get("environment"):
        content += environment.model_dump_json(exclude_defaults=True)
    return "c" + hashlib.sha256(content.encode()).hexdigest()[:10]


def _whole_content(case: Fields) -> list[tuple[str, str]]:
    """An order for twins that owes nothing to their order in the file."""
    metadata = sorted((key, _as_cell(value)) for key, value in case.get("metadata", {}).items())
    return metadata + sorted((field, repr(value)) for field, value in case.items() if field != "metadata")


def _as_cell(value: object) -> str:
    """A value as a table would give it back, so that 18 in JSON and 18 in CSV make the same id."""
    text = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    text = (text or "").strip()
    return text.replace("\r\n", "\n") if "\r" in text else text


def images_in(messages: Iterable[Message]) -> list[str]:
    return [part.url for message in messages for part in message.content if isinstance(part, Image)]
