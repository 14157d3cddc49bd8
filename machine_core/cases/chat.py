"""An input that is a list: chat messages as OpenAI, Anthropic and Inspect write them, or a user's turns."""

import base64
import json
import os
import re
from pathlib import Path
from typing import Any

from machine_core.cases.nodes import CaseFileError, quoted
from machine_core.records.errors import TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MIB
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

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant"}
_EXAMPLES = {"example_user": "user", "example_assistant": "assistant"}  # openai/evals names its few-shot messages so
_IMAGE_TYPES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8", "webp": rb"(?s)RIFF....WEBP"}
_FORM = 'Write each as {"role": "user", "content": "..."}.'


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
    """Held in the case itself, since workers have no other way to it. Its bytes tell its type, whatever its name."""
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
            return Image(url=f"data:image/{kind};base64,{base64.b64encode(data).decode()}")
    raise CaseFileError(f"the image {quoted(source)} is not a PNG, JPEG, GIF or WebP. Convert it.")
