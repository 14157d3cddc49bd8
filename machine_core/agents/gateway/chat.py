"""The gateway serves Chat Completions."""

import json
import time
from collections.abc import Iterator
from typing import Any

from machine_core.agents.gateway.wire import (
    LABELS,
    NO_CAP,
    ServedFormat,
    ToldReply,
    Unsupported,
    content_fields,
    given,
    lost_parts,
    others,
    tool_schema,
    unread,
)
from machine_core.models.prompt import Prompt, ToolChoice
from machine_core.records.messages import (
    AssistantMessage,
    Image,
    Message,
    SystemMessage,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)

_CARRIED = (
    *LABELS,
    *("messages", "tools", "tool_choice", "parallel_tool_calls", "max_tokens", "max_completion_tokens", "n"),
    *("response_format", "reasoning_effort", "verbosity", "temperature", "top_p", "seed", "stop"),
)
_PARTS = ("text", "refusal", "image_url")


class ServedChat(ServedFormat):
    api = "chat"
    end_of_stream = "data: [DONE]\n\n"

    def read(self, body: dict[str, Any]) -> Prompt:
        if other := next((tool["type"] for tool in body.get("tools") or () if tool["type"] != "function"), None):
            raise Unsupported(f"a tool of type {other}")
        choice, form = body.get("tool_choice"), body.get("response_format") or {}
        if isinstance(choice, dict):
            choice = ToolChoice(name=choice["function"]["name"]) if "function" in choice else None
        declared = form["json_schema"] if form.get("type") == "json_schema" else {}
        return Prompt(
            messages=[_message(message) for message in body["messages"]],
            tools=[tool_schema(tool["function"]) for tool in body.get("tools") or ()],
            tool_choice=choice,
            max_output_tokens=body.get("max_completion_tokens") or body.get("max_tokens") or NO_CAP,
            output_schema=declared.get("schema"),
            schema_settings=given(declared, "name", "description", "strict") or None,
            wants_json=form.get("type") == "json_object",
            effort=body.get("reasoning_effort"),
            **given(body, "temperature", "top_p", "seed", "stop", "parallel_tool_calls", "verbosity"),
        )

    def lost(self, body: dict[str, Any]) -> Iterator[str]:
        yield from others(body, _CARRIED)
        if body.get("n") not in (None, 1):
            yield "`n` above 1"
        if isinstance(choice := body.get("tool_choice"), dict) and "function" not in choice:
            yield f"a `tool_choice` of type {choice['type']}"
        for message in body["messages"]:
            yield from lost_parts(message.get("content"), _PARTS)
            if message.get("name") and message["role"] != "tool":
                yield "a message's `name`"

    def is_closing(self, event: dict[str, Any]) -> bool:
        return any(choice.get("finish_reason") for choice in event.get("choices") or ())

    def framed(self, body: dict[str, Any], event: dict[str, Any]) -> str:
        """We always ask for the usage. A client that did not may fail on a chunk that has no choices."""
        is_ours = event.get("usage") and not event.get("choices") and not _wants_usage(body)
        return "" if is_ours else f"data: {json.dumps(event)}\n\n"

    def write(self, body: dict[str, Any], told: ToldReply) -> dict[str, Any]:
        reply, usage = told.message, told.usage
        message: dict[str, Any] = {"role": "assistant", "content": reply.text or (None if reply.tool_calls else "")}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if reply.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in reply.tool_calls
            ]
        finish = "tool_calls" if reply.tool_calls else "stop"
        finish = "length" if told.is_cut_off else "content_filter" if told.is_filtered else finish
        return {
            "id": f"chatcmpl-{told.id}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.output,
                "total_tokens": usage.total,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read or 0},
            },
        }

    def events(self, body: dict[str, Any], whole: dict[str, Any]) -> str:
        choice = whole["choices"][0]
        message = choice.get("message") or {}  # Gemini's filter leaves none.
        calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        delta = message | ({"tool_calls": calls} if calls else {})
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice.get("finish_reason") or "stop"}]},
            *([{"choices": [], "usage": whole["usage"]}] if whole.get("usage") else []),
        ]
        head = given(whole, "id", "created", "model") | {"object": "chat.completion.chunk"}
        return "".join(self.framed(body, head | chunk) for chunk in chunks) + self.end_of_stream


def _wants_usage(body: dict[str, Any]) -> bool:
    return isinstance(options := body.get("stream_options"), dict) and bool(options.get("include_usage"))


def _message(message: dict[str, Any]) -> Message:
    content = message.get("content") or ""
    said = content_fields([Text(text=content)] if isinstance(content, str) else [_part(part) for part in content])
    match message["role"]:
        case "system" | "developer":
            return SystemMessage(**said)
        case "user" | "function":
            return UserMessage(**said)
        case "tool":
            return ToolResult(call_id=message["tool_call_id"], name="", is_unmarked=True, **said)
        case "assistant":
            return AssistantMessage(tool_calls=[_call(call) for call in message.get("tool_calls") or ()], **said)
    raise ValueError(f"no message has the role {message['role']!r}")


def _call(call: dict[str, Any]) -> ToolCall:
    name, arguments = call["function"]["name"], call["function"].get("arguments") or "{}"
    return ToolCall(
        id=call["id"], name=name, arguments=arguments if isinstance(arguments, str) else json.dumps(arguments)
    )


def _part(part: dict[str, Any]) -> Text | Image:
    if part["type"] == "image_url":
        return Image(url=part["image_url"]["url"])
    if part["type"] in ("text", "refusal"):
        return Text(text=part[part["type"]])
    return unread(part)
