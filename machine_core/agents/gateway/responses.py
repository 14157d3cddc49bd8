"""The gateway serves Responses."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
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
from machine_core.models.prompt import UNPROVEN_OUTPUT_TOKENS, Prompt, ToolChoice, ToolSchema
from machine_core.models.providers.chat.wire import decode_usage
from machine_core.models.providers.responses import CALL_ITEMS, call_in, full_name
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

# A custom tool takes free text. To the model it is a function of that one argument.
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_CARRIED = (
    *LABELS,
    *("input", "instructions", "previous_response_id", "tools", "tool_choice", "parallel_tool_calls", "include"),
    *("max_output_tokens", "text", "reasoning", "temperature", "top_p", "truncation"),
)
_TOOLS = ("function", "custom", "namespace")
_ITEMS = (
    *("message", "reasoning", "additional_tools"),
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
)
_PARTS = ("input_text", "output_text", "refusal", "input_image", "reasoning_text")


@dataclass(frozen=True)
class _Earlier:
    """It holds only what one response added, so that a long run's history is held once."""

    follows: str | None
    items: list[dict[str, Any]]
    tokens: int


class ServedResponses(ServedFormat):
    api = "responses"

    def __init__(self) -> None:
        self._stored: dict[str, _Earlier] = {}  # for `previous_response_id`

    def read(self, body: dict[str, Any]) -> Prompt:
        items, earlier = _input(body), body.get("previous_response_id")
        while earlier:
            if earlier not in self._stored:
                raise ValueError(f"this run has no response {earlier}")
            items = self._stored[earlier].items + items
            earlier = self._stored[earlier].follows
        messages: list[Message] = [SystemMessage(text=body["instructions"])] if body.get("instructions") else []
        for item in items:
            _add(messages, item)
        choice, form = body.get("tool_choice"), (body.get("text") or {}).get("format") or {}
        if isinstance(choice, dict):
            choice = ToolChoice(name=choice["name"]) if "name" in choice else None
        return Prompt(
            messages=messages,
            tools=[_tool(name, tool) for name, tool in _tools(body).items()],
            tool_choice=choice,
            max_output_tokens=body.get("max_output_tokens") or NO_CAP,
            output_schema=form["schema"] if form.get("type") == "json_schema" else None,
            schema_settings=given(form, "name", "description", "strict") or None,
            verbosity=(body.get("text") or {}).get("verbosity"),
            wants_json=form.get("type") == "json_object",
            effort=(body.get("reasoning") or {}).get("effort"),
            **given(body, "temperature", "top_p", "parallel_tool_calls"),
        )

    def lost(self, body: dict[str, Any]) -> Iterator[str]:
        yield from others(body, _CARRIED)
        yield from others(body.get("reasoning"), ("effort", "summary", "generate_summary", "context"))
        yield from (f"`include` of {one}" for one in body.get("include") or () if not one.startswith("reasoning."))
        if body.get("truncation") == "auto":
            yield "`truncation`"
        if isinstance(choice := body.get("tool_choice"), dict) and "name" not in choice:
            yield f"a `tool_choice` of type {choice['type']}"
        yield from (f"a tool of type {tool['type']}" for tool in _declared(body) if tool["type"] not in _TOOLS)
        for item in _input(body):
            if item.get("type") not in (None, *_ITEMS):
                yield f"an input item of type {item['type']}"
            yield from lost_parts(item.get("content") or item.get("output"), _PARTS)

    def earlier_tokens(self, body: dict[str, Any]) -> int:
        return self._stored[earlier].tokens if (earlier := body.get("previous_response_id")) else 0

    def remember(self, body: dict[str, Any], whole: dict[str, Any]) -> None:
        """A model's reasoning counts too, so without its usage a response is taken to have filled its cap."""
        follows = body.get("previous_response_id")
        if body.get("store") is not False and whole.get("id") not in (None, *self._stored):
            most = self.earlier_tokens(body) + len(json.dumps(body)) + UNPROVEN_OUTPUT_TOKENS
            tokens = usage.total if (usage := decode_usage(whole.get("usage") or {})) else most
            self._stored[whole["id"]] = _Earlier(follows, _input(body) + whole["output"], tokens)

    def is_closing(self, event: dict[str, Any]) -> bool:
        return event["type"] in ("response.completed", "response.incomplete", "response.failed")

    def write(self, body: dict[str, Any], told: ToldReply) -> dict[str, Any]:
        reply, usage, tools = told.message, told.usage, _tools(body)
        output = [_call_item(call, tools.get(call.name, {})) for call in reply.tool_calls]
        if reply.text or not output:
            content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
            said = {"type": "message", "id": f"msg_{told.id}", "role": "assistant", "content": content}
            output.insert(0, said | {"status": "completed"})
        why = "max_output_tokens" if told.is_cut_off else "content_filter" if told.is_filtered else None
        return {
            "id": f"resp_{told.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model"),
            "status": "incomplete" if why else "completed",
            "incomplete_details": why and {"reason": why},
            "error": None,
            "output": output,
            "tools": [],
            "tool_choice": body.get("tool_choice") or "auto",
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {
                    "cached_tokens": usage.cache_read or 0,
                    "cache_write_tokens": usage.cache_write or 0,
                },
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.total,
            },
        }

    def events(self, body: dict[str, Any], whole: dict[str, Any]) -> str:
        begun: dict[str, Any] = whole | {
            "status": "in_progress",
            "output": [],
            "usage": None,
            "incomplete_details": None,
        }
        events: list[dict[str, Any]] = [
            {"type": f"response.{stage}", "response": begun} for stage in ("created", "in_progress")
        ]
        for index, item in enumerate(whole["output"]):
            events += [event | {"output_index": index} for event in _item_events(item)]
        events.append({"type": f"response.{whole.get('status') or 'completed'}", "response": whole})
        return named_events({**event, "sequence_number": number} for number, event in enumerate(events))


def _input(body: dict[str, Any]) -> list[dict[str, Any]]:
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)


def _declared(body: dict[str, Any]) -> Iterator[dict[str, Any]]:
    lists = [body, *(item for item in _input(body) if item.get("type") == "additional_tools")]
    return (tool for listed in lists for tool in listed.get("tools") or ())


def _tools(body: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Give them by the name that the model knows."""
    tools: dict[str, dict[str, Any]] = {}
    for tool in (tool for tool in _declared(body) if tool["type"] in _TOOLS):
        inner = [one | {"namespace": tool["name"]} for one in tool["tools"]] if "tools" in tool else [tool]
        tools |= {full_name(one): one for one in inner}
    return tools


def _tool(name: str, tool: dict[str, Any]) -> ToolSchema:
    if tool["type"] != "custom":
        return tool_schema(tool | {"name": name})
    grammar = (tool.get("format") or {}).get("definition")
    description = (tool.get("description") or "") + (f"\n\n`input` follows this grammar:\n{grammar}" if grammar else "")
    return ToolSchema(name=name, description=description, input_schema=_FREE_TEXT)


def _add(messages: list[Message], item: dict[str, Any]) -> None:
    match item.get("type") or "message":
        case "message" if item["role"] == "assistant":
            _add_to_reply(messages, _said(item["content"]).get("text", ""), [])
        case "message":
            messages.append((UserMessage if item["role"] == "user" else SystemMessage)(**_said(item["content"])))
        case kind if kind in CALL_ITEMS:
            _add_to_reply(messages, "", [call_in(item)])
        case kind if kind.removesuffix("_output") in CALL_ITEMS:
            said = _said(item.get("output") or "")
            messages.append(ToolResult(call_id=item.get("call_id") or item["id"], name="", is_unmarked=True, **said))


def _add_to_reply(messages: list[Message], text: str, calls: list[ToolCall]) -> None:
    """One reply comes as several items."""
    if messages and isinstance(last := messages[-1], AssistantMessage) and not (text and last.text):
        messages[-1] = AssistantMessage(text=last.text + text, tool_calls=last.tool_calls + calls)
    else:
        messages.append(AssistantMessage(text=text, tool_calls=calls))


def _said(content: Any) -> dict[str, Any]:
    return content_fields([Text(text=content)] if isinstance(content, str) else [_part(part) for part in content])


def _part(part: dict[str, Any]) -> Text | Image:
    if part["type"] == "input_image" and part.get("image_url"):
        return Image(url=part["image_url"])
    if part["type"] in ("input_text", "output_text", "refusal"):
        return Text(text=part.get("text") or part.get("refusal") or "")
    return unread(part)


def _call_item(call: ToolCall, tool: dict[str, Any]) -> dict[str, Any]:
    item = {"id": f"fc_{call.id}", "call_id": call.id, "name": call.name, "status": "completed"}
    item |= given(tool, "name", "namespace")
    if tool.get("type") == "custom":
        return item | {"type": "custom_tool_call", "input": str((call.parsed_arguments or {}).get("input", ""))}
    return item | {"type": "function_call", "arguments": call.arguments}


def _item_events(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    field = {"message": "content", "function_call": "arguments", "custom_tool_call": "input"}.get(item["type"])
    at = {"item_id": item.get("id")}
    opened = item | {field: item[field][:0], "status": "in_progress"} if field else item
    yield {"type": "response.output_item.added", "item": opened}
    if field == "content":
        for index, part in enumerate(item[field]):
            yield from (event | at | {"content_index": index} for event in _part_events(part))
    elif field:
        yield {"type": f"response.{item['type']}_{field}.delta", "delta": item[field], **at}
        yield {"type": f"response.{item['type']}_{field}.done", "name": item["name"], field: item[field], **at}
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: dict[str, Any]) -> Iterator[dict[str, Any]]:
    field = "refusal" if part["type"] == "refusal" else "text"
    yield {"type": "response.content_part.added", "part": part | {field: ""}}
    yield {"type": f"response.{part['type']}.delta", "delta": part[field], "logprobs": []}
    yield {"type": f"response.{part['type']}.done", field: part[field], "logprobs": []}
    yield {"type": "response.content_part.done", "part": part}
