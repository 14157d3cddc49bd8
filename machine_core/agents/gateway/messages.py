"""The gateway serves Anthropic's Messages."""

import json
from collections.abc import Iterator
from typing import Any

from machine_core.agents.gateway.wire import (
    NO_CAP,
    ToldReply,
    Unsupported,
    content_fields,
    given,
    named_events,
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

_CHOICES: dict[str, Any] = {"auto": "auto", "any": "required", "none": "none"}
_READ_APART = ("tool_use", "tool_result", "thinking", "redacted_thinking")


class ServedMessages:
    def read(self, body: dict[str, Any]) -> Prompt:
        refuse_fields(body, "mcp_servers", "container")
        if other := next((tool for tool in body.get("tools") or () if "input_schema" not in tool), None):
            raise Unsupported(f"the provider's own tool {other['type']}")
        system = [SystemMessage(**_said(body["system"]))] if body.get("system") else []
        choice, config = body.get("tool_choice") or {}, body.get("output_config") or {}
        return Prompt(
            messages=[*system, *(message for turn in body["messages"] for message in _messages(turn))],
            tools=[tool_schema(tool, "input_schema") for tool in body.get("tools") or ()],
            tool_choice=ToolChoice(name=choice["name"]) if "name" in choice else _CHOICES.get(choice.get("type", "")),
            parallel_tool_calls=not choice.get("disable_parallel_tool_use"),
            max_output_tokens=body.get("max_tokens") or NO_CAP,
            output_schema=(config.get("format") or body.get("output_format") or {}).get("schema"),
            effort=config.get("effort"),
            stop=body.get("stop_sequences") or [],
            **given(body, "temperature", "top_p"),
        )

    def write(self, body: dict[str, Any], told: ToldReply) -> dict[str, Any]:
        reply, usage = told.message, told.usage
        blocks: list[dict[str, Any]] = [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed_arguments or {}}
            for call in reply.tool_calls
        ]
        stop = "tool_use" if blocks else "end_turn"
        return {
            "id": f"msg_{told.id}",
            "type": "message",
            "role": "assistant",
            "model": body.get("model"),
            "content": [{"type": "text", "text": reply.text}, *blocks] if reply.text or not blocks else blocks,
            "stop_reason": "max_tokens" if told.is_cut_off else "refusal" if told.is_filtered else stop,
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cache_read or 0,
                "cache_creation_input_tokens": usage.cache_write or 0,
                "output_tokens": usage.output,
            },
        }

    def events(self, body: dict[str, Any], whole: dict[str, Any]) -> str:
        begun: dict[str, Any] = whole | {
            "content": [],
            "stop_reason": None,
            "usage": whole["usage"] | {"output_tokens": 0},
        }
        events: list[dict[str, Any]] = [{"type": "message_start", "message": begun}]
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                opened, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                opened = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            events += [
                {"type": "content_block_start", "index": index, "content_block": opened},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        events += [{"type": "message_delta", "delta": ending, "usage": whole["usage"]}, {"type": "message_stop"}]
        return named_events(events)


def _messages(turn: dict[str, Any]) -> Iterator[Message]:
    blocks = _blocks(turn["content"])
    rest = [block for block in blocks if block["type"] not in _READ_APART]
    if turn["role"] == "assistant":
        calls = [
            ToolCall(id=block["id"], name=block["name"], arguments=json.dumps(block["input"], ensure_ascii=False))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        yield AssistantMessage(tool_calls=calls, **_said(rest))
        return
    for block in blocks:
        if block["type"] == "tool_result":
            said = _said(block.get("content") or "")
            yield ToolResult(call_id=block["tool_use_id"], name="", is_error=bool(block.get("is_error")), **said)
    if rest:
        yield UserMessage(**_said(rest))


def _blocks(content: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _said(content: Any) -> dict[str, Any]:
    return content_fields([_part(block) for block in _blocks(content)])


def _part(block: dict[str, Any]) -> Text | Image:
    if block["type"] == "text":
        return Text(text=block["text"])
    if block["type"] == "image" and (source := block["source"])["type"] in ("base64", "url"):
        return Image(url=source.get("url") or f"data:{source['media_type']};base64,{source['data']}")
    raise Unsupported(f"content of type {block['type']}")
