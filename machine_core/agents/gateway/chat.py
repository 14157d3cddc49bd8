"""The gateway serves Chat Completions."""

import json
import time
from typing import Any

from machine_core.agents.gateway.wire import (
    NO_CAP,
    ToldReply,
    Unsupported,
    content_fields,
    given,
    refuse_fields,
    tool_schema,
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

_PASSED_ON = ("frequency_penalty", "presence_penalty", "logit_bias", "top_k", "min_p", "repetition_penalty")


class ServedChat:
    def read(self, body: dict[str, Any]) -> Prompt:
        refuse_fields(body, "functions", "logprobs", "audio", "web_search_options")
        if body.get("n") not in (None, 1):
            raise Unsupported("`n` above 1")
        if other := next((tool["type"] for tool in body.get("tools") or () if tool["type"] != "function"), None):
            raise Unsupported(f"a tool of type {other}")
        choice, form = body.get("tool_choice"), body.get("response_format") or {}
        return Prompt(
            messages=[_message(message) for message in body["messages"]],
            tools=[tool_schema(tool["function"]) for tool in body.get("tools") or ()],
            tool_choice=ToolChoice(name=choice["function"]["name"]) if isinstance(choice, dict) else choice,
            max_output_tokens=body.get("max_completion_tokens") or body.get("max_tokens") or NO_CAP,
            output_schema=form["json_schema"]["schema"] if form.get("type") == "json_schema" else None,
            wants_json=form.get("type") == "json_object",
            effort=body.get("reasoning_effort"),
            extra_body={name: body[name] for name in _PASSED_ON if body.get(name)},
            **given(body, "temperature", "top_p", "seed", "stop", "parallel_tool_calls"),
        )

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
        (choice,) = whole["choices"]
        calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls", ()))]
        delta = choice["message"] | ({"tool_calls": calls} if calls else {})
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        ]
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": whole["usage"]})
        head = given(whole, "id", "created", "model") | {"object": "chat.completion.chunk"}
        return "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def _message(message: dict[str, Any]) -> Message:
    content = message.get("content") or ""
    said = content_fields([Text(text=content)] if isinstance(content, str) else [_part(part) for part in content])
    match message["role"]:
        case "system" | "developer":
            return SystemMessage(**said)
        case "user":
            return UserMessage(**said)
        case "tool":
            return ToolResult(call_id=message["tool_call_id"], name="", **said)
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
    raise Unsupported(f"content of type {part['type']}")
