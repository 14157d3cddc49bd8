"""A function-calling set gives each case its own tools, and the calls that a model should make of them."""

import json
import re
from contextlib import suppress
from typing import Any

from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.cases.template import literal_in
from machine_core.models.schemas import Schema, with_each_child
from machine_core.records.case import CaseTool

_LONGEST_NAME = 64
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
# Sets write Python's types, which services refuse.
_TYPES = {
    **{name: name for name in _JSON_TYPES},
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "any": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
}
_FORM = 'Write each as {"name": "...", "description": "...", "parameters": {"type": "object", "properties": {...}}}.'

Call = tuple[str, dict[str, Any] | None]  # Without arguments, any will do.


def tool_name(name: str) -> str:
    """Services take only these characters, and sets have names such as `math.sqrt`."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def as_tools(given: object) -> list[CaseTool]:
    listed = literal_in(given) if isinstance(given, str) else given
    if not isinstance(listed, list):
        raise CaseFileError(f"the tools are not a list. {_FORM}")
    tools = [*map(_tool, listed)]
    names = [tool.name for tool in tools]
    if twins := sorted({name for name in names if names.count(name) > 1}):
        raise CaseFileError(f"two tools would be sent under the name {quoted(twins[0])}. Rename one.")
    return tools


def _tool(given: object) -> CaseTool:
    match given.get("function", given) if isinstance(given, dict) else None:
        case {"name": str(name), **rest} if 0 < len(name) <= _LONGEST_NAME:
            written = rest.get("parameters") or rest.get("input_schema") or {"type": "object", "properties": {}}
            if not isinstance(written, dict) or (schema := _standard(written)).get("type") != "object":
                raise CaseFileError(f"the parameters of {quoted(name)} are not the JSON Schema of an object. {_FORM}")
            description, strict = str(rest.get("description") or ""), rest.get("strict") is True
            return CaseTool(name=tool_name(name), description=description, input_schema=schema, strict=strict)
    raise CaseFileError(f"a tool is not a function with a name of up to {_LONGEST_NAME} characters. {_FORM}")


def _standard(node: Schema) -> Schema:
    if not all(isinstance(node.get(name, {}), dict) for name in ("properties", "$defs", "definitions")):
        raise CaseFileError(f"a tool's properties are not an object. {_FORM}")
    node = with_each_child({key: value for key, value in node.items() if key != "optional"}, _standard)
    if isinstance(kind := node.get("type"), str):
        if kind not in _TYPES:
            raise CaseFileError(f"a tool has a parameter of type {quoted(kind)}. Use one of {', '.join(_JSON_TYPES)}.")
        node["type"] = _TYPES[kind]
    return {**node, "items": node.get("items", {})} if node.get("type") == "array" else node


def with_reply_as_expected(row: dict[str, Any]) -> dict[str, Any]:
    """In a row for fine-tuning, the assistant's last message holds the calls to expect, if there are any."""
    match row.get("messages"):
        case [*asked, {"role": "assistant"} as reply] if asked and "expected" not in row:
            if isinstance(asked[-1], dict) and asked[-1].get("role") in ("tool", "function"):
                raise CaseFileError("the chat goes on after a tool's result. End it at the call that is to be graded.")
            if (calls := calls_in(reply.get("tool_calls") or reply.get("function_call") or [])) is None:
                raise CaseFileError("the last message has a call without a name, or whose arguments are not JSON.")
            expected = [{"name": name, "arguments": arguments} for name, arguments in calls]
            return row | {"messages": asked, "expected": expected}
    return row


def calls_in(expected: object) -> list[Call] | None:
    """Read one call or a list of them. Give None if it is neither."""
    given = literal_in(expected) if isinstance(expected, str) else expected
    calls = [*map(_call, given if isinstance(given, list) else [given])]
    return [*filter(None, calls)] if all(calls) else None


def _call(given: object) -> Call | None:
    match given.get("function", given) if isinstance(given, dict) else given:
        case str(name) if re.fullmatch(r"[\w.-]+", name) and not isinstance(given, dict):
            return tool_name(name), None
        case {"name": str(name), "arguments": written} if written is not None:
            return None if (arguments := arguments_in(written)) is None else (tool_name(name), arguments)
        case {"name": str(name), **rest} if rest.keys() <= {"id", "type", "arguments"}:
            return tool_name(name), None
    return None


def arguments_in(written: object) -> dict[str, Any] | None:
    """Some sets have encoded them as JSON twice."""
    with suppress(ValueError, RecursionError):
        for _ in range(2):
            written = json.loads(written or "{}") if isinstance(written, str) else written
    return written if isinstance(written, dict) else None
