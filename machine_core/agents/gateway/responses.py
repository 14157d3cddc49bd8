"""The gateway serves Responses."""

import json
import time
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
from machine_core.models.prompt import Prompt, ToolChoice, ToolSchema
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
_USUAL_NAMESPACE = "functions"


class ServedResponses:
    def __init__(self) -> None:
        self._stored: dict[str, tuple[str | None, list[dict[str, Any]]]] = {}  # for `previous_response_id`

    def read(self, body: dict[str, Any]) -> Prompt:
        refuse_fields(body, "conversation", "background", "prompt", "top_logprobs")
        items, earlier = _input(body), body.get("previous_response_id")
        while earlier:
            if earlier not in self._stored:
                raise ValueError(f"this run has no response {earlier}")
            earlier, more = self._stored[earlier]
            items = more + items
        messages: list[Message] = [SystemMessage(text=body["instructions"])] if body.get("instructions") else []
        for item in items:
            _add(messages, item)
        choice, form = body.get("tool_choice"), (body.get("text") or {}).get("format") or {}
        if isinstance(choice, dict) and "name" not in choice:
            raise Unsupported(f"a `tool_choice` of type {choice['type']}")
        return Prompt(
            messages=messages,
            tools=[_tool(name, tool) for name, tool in _tools(body).items()],
            tool_choice=ToolChoice(name=choice["name"]) if isinstance(choice, dict) else choice,
            max_output_tokens=body.get("max_output_tokens") or NO_CAP,
            output_schema=form["schema"] if form.get("type") == "json_schema" else None,
            wants_json=form.get("type") == "json_object",
            effort=(body.get("reasoning") or {}).get("effort"),
            **given(body, "temperature", "top_p", "parallel_tool_calls"),
        )

    def write(self, body: dict[str, Any], told: ToldReply) -> dict[str, Any]:
        reply, usage, tools = told.message, told.usage, _tools(body)
        output = [_call_item(call, tools.get(call.name, {})) for call in reply.tool_calls]
        if reply.text or not output:
            content = [{"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}]
            said = {"type": "message", "id": f"msg_{told.id}", "role": "assistant", "content": content}
            output.insert(0, said | {"status": "completed"})
        if body.get("store") is not False:  # only what is new, so that a long run's history is held once
            self._stored[f"resp_{told.id}"] = body.get("previous_response_id"), _input(body) + output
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
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return named_events({**event, "sequence_number": number} for number, event in enumerate(events))


def _input(body: dict[str, Any]) -> list[dict[str, Any]]:
    items = body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)


def _tools(body: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Give them by the name that the model knows. Other formats have no namespaces."""
    tools: dict[str, dict[str, Any]] = {}
    lists = [body, *(item for item in _input(body) if item.get("type") == "additional_tools")]
    for tool in (tool for listed in lists for tool in listed.get("tools") or ()):
        if tool["type"] not in ("function", "custom", "namespace"):
            raise Unsupported(f"the provider's own tool {tool['type']}")
        inner = [one | {"namespace": tool["name"]} for one in tool["tools"]] if "tools" in tool else [tool]
        tools |= {_full_name(one): one for one in inner}
    return tools


def _full_name(named: dict[str, Any]) -> str:
    namespace = named.get("namespace") or _USUAL_NAMESPACE
    return str(named["name"]) if namespace == _USUAL_NAMESPACE else f"{namespace}__{named['name']}"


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
        case "function_call" | "custom_tool_call":
            arguments = item["arguments"] if "arguments" in item else json.dumps({"input": item["input"]})
            _add_to_reply(messages, "", [ToolCall(id=item["call_id"], name=_full_name(item), arguments=arguments)])
        case "function_call_output" | "custom_tool_call_output":
            messages.append(ToolResult(call_id=item["call_id"], name="", **_said(item["output"])))
        case "reasoning" | "additional_tools":
            pass
        case other:
            raise Unsupported(f"an input item of type {other}")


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
    raise Unsupported(f"content of type {part['type']}")


def _call_item(call: ToolCall, tool: dict[str, Any]) -> dict[str, Any]:
    item = {"id": f"fc_{call.id}", "call_id": call.id, "name": call.name, "status": "completed"}
    item |= given(tool, "name", "namespace")
    if tool.get("type") == "custom":
        return item | {"type": "custom_tool_call", "input": str((call.parsed_arguments or {}).get("input", ""))}
    return item | {"type": "function_call", "arguments": call.arguments}


def _item_events(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    field = {"message": "content", "function_call": "arguments", "custom_tool_call": "input"}[item["type"]]
    value, at = item[field], {"item_id": item["id"]}
    yield {"type": "response.output_item.added", "item": item | {field: value[:0], "status": "in_progress"}}
    if field == "content":
        (part,), at = value, at | {"content_index": 0}
        yield {"type": "response.content_part.added", "part": part | {"text": ""}, **at}
        yield {"type": "response.output_text.delta", "delta": part["text"], "logprobs": [], **at}
        yield {"type": "response.output_text.done", "text": part["text"], "logprobs": [], **at}
        yield {"type": "response.content_part.done", "part": part, **at}
    else:
        yield {"type": f"response.{item['type']}_{field}.delta", "delta": value, **at}
        yield {"type": f"response.{item['type']}_{field}.done", "name": item["name"], field: value, **at}
    yield {"type": "response.output_item.done", "item": item}
