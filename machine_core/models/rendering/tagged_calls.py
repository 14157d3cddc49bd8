"""Reading tool calls written as JSON between <tool_call> tags, as Qwen's and Hermes's templates have them."""

import json
from typing import Any

from pydantic import ValidationError

from machine_core.records.base import Record
from machine_core.records.ids import new_id
from machine_core.records.messages import AssistantMessage, ToolCall


class _Written(Record):
    name: str
    arguments: dict[str, Any]


def with_tagged_calls(reply: AssistantMessage) -> AssistantMessage:
    text, *tagged = reply.text.split("<tool_call>")
    try:
        written = [_Written.model_validate_json(one.partition("</tool_call>")[0]) for one in tagged]
    except ValidationError:
        return reply.model_copy(update={"finish_reason": "malformed_function_call"})
    calls = [
        ToolCall(id=f"call_{new_id()}", name=call.name, arguments=json.dumps(call.arguments, ensure_ascii=False))
        for call in written
    ]
    return reply.model_copy(update={"text": text.rstrip(), "tool_calls": calls}) if calls else reply
