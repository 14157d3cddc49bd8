"""One string, object or list of chat messages becomes the fields of a case, its id among them."""

import base64
import hashlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from machine_core.cases.columns import Columns
from machine_core.cases.environments import as_environment, is_environment
from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.cases.swe_bench import instance_row, is_instance
from machine_core.cases.template import folded, literal_in
from machine_core.records.base import Record
from machine_core.records.case import Command, FixCommit
from machine_core.records.environment import HarborTask
from machine_core.records.errors import TooLarge, describe
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_ID_LENGTH, MIB
from machine_core.records.messages import (
    AssistantMessage,
    Image,
    Message,
    Part,
    SystemMessage,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from machine_core.records.swe_bench import SweBenchInstance
from machine_core.records.text import printable

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant"}
_EXAMPLES = {"example_user": "user", "example_assistant": "assistant"}  # openai/evals names its few-shot messages so
_IMAGE_TYPES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"(?s)RIFF....WEBP"}
_TOOL_NAMES = ("tools", "functions")
_FORM = 'Write each as {"role": "user", "content": "..."}.'

Fields = dict[str, Any]

_TASKS: dict[str, type[Record]] = {"harbor": HarborTask, "swe_bench": SweBenchInstance, "fix_commit": FixCommit}


def chat_fields(items: list[Any], folder: Path) -> dict[str, Any]:
    """`input` is the text of the first message to be answered."""
    if all(isinstance(item, str) for item in items):
        return {"input": items[0] if items else "", "follow_ups": items[1:]}
    *earlier, last = (_message(item, folder) for item in items)
    if not isinstance(last, UserMessage | SystemMessage):
        raise CaseFileError("the last message is not the user's. Move the reply that you want to `expected`.")
    asked = UserMessage(text=last.text, content=last.content)  # servers refuse a chat that no user ends
    if not earlier and not asked.content:
        return {"input": asked.text}
    return {"input": asked.text or ("[image]" if asked.content else ""), "input_messages": [*earlier, asked]}


def _message(item: object, folder: Path) -> Message:
    if not isinstance(item, dict):
        raise CaseFileError(f"the input is a list, but neither of messages nor of turns as text. {_FORM}")
    role = str(item.get("role", item.get("from"))).lower()
    role = _EXAMPLES.get(str(item.get("name")), role) if role == "system" else _ROLES.get(role, role)
    given = item.get("content") or item.get("text") or item.get("value") or []
    parts = [_part(part, folder) for part in (given if isinstance(given, list) else [given])]
    said: dict[str, Any] = {"text": "\n".join(part.text for part in parts if isinstance(part, Text))}
    if any(isinstance(part, Image) for part in parts):
        if role not in ("user", "tool"):
            raise CaseFileError(f"a message of the {role} holds an image. Move it to a message of the user.")
        said = {"content": parts}
    match role, item.get("tool_call_id", item.get("call_id")), item.get("tool_calls") or []:
        case "system", _, _:
            return SystemMessage(**said)
        case "user", _, _:
            return UserMessage(**said)
        case "assistant", _, list(calls):
            return AssistantMessage(**said, tool_calls=list(map(_tool_call, calls)))
        case "tool", str(call_id), _:
            return ToolResult(**said, call_id=call_id, name=str(item.get("name") or item.get("function") or ""))
    raise CaseFileError(f"a message is not of the system, user, assistant, or a tool with a tool_call_id. {_FORM}")


def _tool_call(call: object) -> ToolCall:
    match call:
        case (
            {"id": str(id), "function": {"name": str(name), "arguments": given}}
            | {"id": str(id), "function": str(name), "arguments": given}
            | {"id": str(id), "name": str(name), "arguments": given}
        ):
            return ToolCall(id=id, name=name, arguments=given if isinstance(given, str) else json.dumps(given))
    raise CaseFileError('a tool call is not {"id": "...", "function": {"name": "...", "arguments": "..."}}. Fix it.')


def _part(part: object, folder: Path) -> Part:
    match part:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return Text(text=text)
        case {"type": "image", "source": {"type": "base64", "data": str(data)}}:
            return _image(f"data:;base64,{data}", folder)
        case {"type": "image" | "image_url" | "input_image"} if isinstance(part, dict):
            source = next(filter(None, map(part.get, ("image", "image_url", "url", "path"))), None)
            if isinstance(source := source.get("url") if isinstance(source, dict) else source, str):
                return _image(source, folder)
    forms = '{"type": "text", "text": "..."} or {"type": "image", "image": "cat.png"}'
    raise CaseFileError(f"the content {quoted(json.dumps(part))} is neither text nor an image. Write {forms}.")


def _image(source: str, folder: Path) -> Image:
    """The case itself holds it, since workers have no other way to it. Its bytes tell its type, whatever its name."""
    try:
        if inline := re.match(r"data:[^,]*;base64,", source):
            data = base64.b64decode("".join(source[inline.end() :].split()), validate=True)
        elif "://" in source or not (path := Path(os.path.normpath(folder / source))).is_relative_to(folder):
            raise CaseFileError(f"the image {quoted(source)} is not in {folder}. Save it there, or give a data: URL.")
        else:
            with path.open("rb") as file:
                data = file.read(MAX_CASE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).lower()
        raise CaseFileError(f"the image {quoted(source)} cannot be read ({cause}). Check it.") from None
    if len(data) > MAX_CASE_BYTES:
        raise CaseFileError(
            f"the image {quoted(source)} is over {MAX_CASE_BYTES // MIB} MiB. Shrink it.", kind=TooLarge
        )
    for kind, start in _IMAGE_TYPES.items():
        if re.match(start, data):
            return Image.of(data, f"image/{kind}")
    raise CaseFileError(f"the image {quoted(source)} is not a PNG, JPEG, GIF or WebP. Convert it.")


def case_fields(item: Any, columns: Columns, folder: Path) -> Fields:
    """Give the arguments of `Case`. `id` is empty where the item gives none. Images are looked for in `folder`."""
    if not isinstance(item, str | dict):
        raise CaseFileError("the case is neither text nor an object. Give text in quotes, or an object with an input.")
    if isinstance(item, dict) and is_instance(item):
        item = instance_row(item, columns)
    if isinstance(item, dict) and (name := _column_of_tools(item)):
        return _with_tools(item, name, columns, folder)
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


def _column_of_tools(row: Fields) -> str | None:
    """A column that only names some tools, or that holds prose, is metadata."""
    for name in (name for name in row if folded(name) in _TOOL_NAMES):
        match literal_in(row[name]) if isinstance(row[name], str) else row[name]:
            case [{"function": dict()} | {"parameters": _} | {"input_schema": _}, *_]:
                return name
            case [{"name": _, "description": _}, *_]:
                return name
    return None


def _with_tools(row: Fields, name: str, columns: Columns, folder: Path) -> Fields:
    from machine_core.cases.function_calls import as_tools, with_reply_as_expected

    rest = with_reply_as_expected({key: value for key, value in row.items() if key != name})
    if (fields := case_fields(rest, columns, folder)).get("follow_ups"):
        raise CaseFileError("a case with its own tools ends at its first call, so it cannot have later turns.")
    return fields | {"tools": as_tools(row[name])}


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
    match {"args": None, "junit": None} | value if isinstance(value, dict) else value:
        case {"command": str(command), "args": list() | tuple() | None as args, "junit": str() | None as junit, **rest}:
            if command.strip() and not rest:
                words = [_text(arg, f"an argument of {field}") for arg in args or ()]
                return Command(command=command, args=words, junit=junit)
    raise CaseFileError(f'{field} is not a command. Write it as {{"command": "pytest", "args": ["-q"]}}.')


def with_ids(cases: Sequence[Fields], taken: Container[str]) -> Iterable[Fields]:
    """Derive each missing id from the case's content. Cases that would share one get -2, -3 and so on."""
    if "" not in taken:
        return cases
    ids = [case["id"] or _stem(case) for case in cases]
    shared = {stem for stem, cases_with_it in Counter(ids).items() if cases_with_it > 1}
    twins = defaultdict[str, list[tuple[object, int]]](list)
    for position, case in enumerate(cases if shared else ()):
        if not case["id"] and ids[position] in shared:
            twins[ids[position]].append((_whole_content(case), position))
    for stem, alike in twins.items():
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        for _, position in sorted(alike):
            ids[position] = next(name for name in names if name not in taken)
    return (case | {"id": id} for case, id in zip(cases, ids, strict=True))


def _stem(case: Fields) -> str:
    # Stored runs refer to these ids, so never change the recipe. The letter stops a spreadsheet reading a number.
    content = "\0".join((_as_cell(case["input"]), _as_cell(case.get("expected")), _as_cell(case.get("files") or None)))
    if case.get("input_messages") or case.get("follow_ups"):
        said = [[one.role, one.text, image_urls([one])] for one in case.get("input_messages", ())]
        content += _as_cell([said, case.get("follow_ups", [])])
    if environment := case.get("environment"):
        content += environment.model_dump_json(exclude_defaults=True)
    return "c" + hashlib.sha256(content.encode()).hexdigest()[:10]


def _whole_content(case: Fields) -> list[tuple[str, str]]:
    """This orders twins in a way that owes nothing to their order in the file."""
    metadata = sorted((key, _as_cell(value)) for key, value in case.get("metadata", {}).items())
    return metadata + sorted((field, repr(value)) for field, value in case.items() if field != "metadata")


def _as_cell(value: object) -> str:
    """Give a value as a table would give it back, so that 18 in JSON and 18 in CSV make the same id."""
    text = value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    text = (text or "").strip()
    return text.replace("\r\n", "\n") if "\r" in text else text


def image_urls(messages: Iterable[Message]) -> list[str]:
    return [part.url for message in messages for part in message.content if isinstance(part, Image)]
