"""The gateway serves Anthropic's Messages."""

import json
from collections.abc import Iterator
from typing import Any

from machine_core.agents.gateway.wire import (
    LABELS,
    NO_CAP,
    ServedFormat,
    ToldReply,
    content_fields,
    given,
    lost_parts,
    named_events,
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

_CHOICES: dict[str, Any] = {"auto": "auto", "any": "required", "none": "none"}
_READ_APART = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_CARRIED = (
    *LABELS,
    *("system", "messages", "tools", "tool_choice", "max_tokens", "output_config", "output_format", "thinking"),
    *("context_management", "temperature", "top_p", "stop_sequences"),
)
_OF_A_TOOL = ("type", "name", "description", "input_schema", "strict", "cache_control", "eager_input_streaming")
_PARTS = ("text", "image", *_READ_APART)


class ServedMessages(ServedFormat):
    api = "messages"

    def read(self, body: dict[str, Any]) -> Prompt:
        system = [SystemMessage(**_said(body["system"]))] if body.get("system") else []
        choice, config = body.get("tool_choice") or {}, body.get("output_config") or {}
        return Prompt(
            messages=[*system, *(message for turn in body["messages"] for message in _messages(turn))],
            tools=[tool_schema(tool, "input_schema") for tool in _shown_tools(body) if "name" in tool],
            tool_choice=ToolChoice(name=choice["name"]) if "name" in choice else _CHOICES.get(choice.get("type", "")),
            parallel_tool_calls=not choice.get("disable_parallel_tool_use"),
            max_output_tokens=body.get("max_tokens") or NO_CAP,
            output_schema=(config.get("format") or body.get("output_format") or {}).get("schema"),
            effort=config.get("effort"),
            stop=body.get("stop_sequences") or [],
            **given(body, "temperature", "top_p"),
        )

    def lost(self, body: dict[str, Any]) -> Iterator[str]:
        """Adaptive thinking is carried, since it is what other providers' models do unasked."""
        yield from others(body, _CARRIED)
        yield from others(body.get("output_config"), ("effort", "format"))
        if (body.get("thinking") or {}).get("budget_tokens"):
            yield "a thinking budget"
        edits = (body.get("context_management") or {}).get("edits") or ()
        yield from (f"the edit {edit['type']}" for edit in edits if not edit["type"].startswith("clear_thinking"))
        for tool in _shown_tools(body):
            yield from others(tool, _OF_A_TOOL) if "input_schema" in tool else [f"a tool of type {tool['type']}"]
        for turn in body["messages"]:
            for block in _blocks(turn["content"]):
                yield from lost_parts([block], _PARTS)
                yield from lost_parts(block.get("content") if block["type"] == "tool_result" else None, _PARTS)
        if body["messages"][-1]["role"] == "assistant":
            yield "a reply that is begun for the model"

    def is_closing(self, event: dict[str, Any]) -> bool:
        return event["type"] in ("message_delta", "message_stop")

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
        usage = whole.get("usage") or {}
        begun: dict[str, Any] = whole | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
        events: list[dict[str, Any]] = [{"type": "message_start", "message": begun}]
        for index, block in enumerate(whole["content"]):
            opened, deltas = _in_deltas(block)
            events.append({"type": "content_block_start", "index": index, "content_block": opened})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        ending = {name: whole.get(name) for name in ("stop_reason", "stop_sequence")}
        events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
        return named_events(events)


def _shown_tools(body: dict[str, Any]) -> list[dict[str, Any]]:
    """The model is not shown a deferred tool until a block refers to it, and no translation carries such a block."""
    return [tool for tool in body.get("tools") or () if not tool.get("defer_loading")]


def _in_deltas(block: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Give a block as a stream opens it, and the deltas that fill it."""
    if block["type"] == "tool_use":
        written = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": written}]
    texts = given(block, "text", "thinking", "signature")
    return block | dict.fromkeys(texts, ""), [{"type": f"{name}_delta", name: text} for name, text in texts.items()]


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
    if block["type"] == "document" and (source := block["source"])["type"] in ("text", "content"):
        return Text(text=source.get("data") or _said(source["content"]).get("text", ""))
    return Text(text=_said(block["content"]).get("text", "")) if block["type"] == "search_result" else unread(block)
