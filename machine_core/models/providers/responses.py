"""This speaks OpenAI's Responses, through the `openai` SDK."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from machine_core.models.prompt import Delta, OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.chat.wire import decode_usage, resendable
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.route import Route
from machine_core.records.messages import (
    AssistantMessage,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    images_in,
    opaque_in,
)

FORMAT = "responses"
CALL_ITEMS = ("function_call", "custom_tool_call", "local_shell_call", "apply_patch_call")

_USUAL_NAMESPACE = "functions"
_INCOMPLETE = {"max_output_tokens": "length", "content_filter": "content_filter"}
_DELTAS: dict[str, Any] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}


def request_body(model: str, prompt: Prompt, *, effort: str | None = None, stream: bool = False) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model,
        "input": [item for message in prompt.new_messages for item in _encode_message(message)],
        "max_output_tokens": prompt.max_output_tokens,
        "store": False,
        **prompt.settings("temperature", "top_p"),
    }
    if stream:
        body["stream"] = True
    if prompt.tools:
        body["tools"] = [
            {"type": "function", **tool.as_function["function"], "strict": tool.strict} for tool in prompt.tools
        ]
        body |= prompt.tool_settings(lambda name: {"type": "function", "name": name})
    if effort:
        # OpenAI sends encrypted reasoning unasked. Some models without reasoning refuse to be asked.
        body |= {"reasoning": {"effort": effort}, "include": ["reasoning.encrypted_content"]}
    if prompt.output_schema:
        body["text"] = {"format": {"type": "json_schema", **prompt.schema_format}}
    elif prompt.wants_json:
        body["text"] = {"format": {"type": "json_object"}}
    if prompt.verbosity:
        body["text"] = body.get("text", {}) | prompt.settings("verbosity")
    return body


def _encode_message(message: Message) -> list[dict[str, Any]]:
    if isinstance(message, AssistantMessage):
        return _encode_reply(message)
    content: Any = message.text
    if images_in(message.content):
        content = [_encode_part(part) for part in message.content if isinstance(part, Text | Image)]
    if isinstance(message, ToolResult):
        return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
    return [{"role": message.role, "content": content}]


def _encode_part(part: Text | Image) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": part.url, "detail": "auto"}


def _encode_reply(reply: AssistantMessage) -> list[dict[str, Any]]:
    """The server's own items go back as they came, unless the reply has been edited since."""
    items: list[dict[str, Any]] = opaque_in(reply.content, FORMAT).get("output", [])
    is_whole = all(call.parsed_arguments is not None for call in reply.tool_calls)
    if items and is_whole and _text_of(items) == reply.text and _calls_of(items) == reply.tool_calls:
        return items
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": resendable(call)}
        for call in reply.tool_calls
    ]
    said = [{"type": "message", "role": "assistant", "content": reply.text}] if reply.text else []
    return [*said, *calls]


def _text_of(items: list[dict[str, Any]]) -> str:
    """A message whose phase is commentary is what the model says as it works, and no part of its answer."""
    messages = [item for item in items if item["type"] == "message"]
    answers = [item for item in messages if item.get("phase") != "commentary"] or messages
    return "".join(part.get("text") or part.get("refusal") or "" for item in answers for part in item["content"])


def _calls_of(items: list[dict[str, Any]]) -> list[ToolCall]:
    return [call_in(item) for item in items if item["type"] in CALL_ITEMS]


def call_in(item: dict[str, Any]) -> ToolCall:
    """Only an outside agent offers tools that are not functions. Each is recorded as a function of what it is given."""
    given = {name: item[name] for name in ("input", "action", "operation") if name in item}
    arguments = item.get("arguments") or json.dumps(given)
    name = full_name(item) if "name" in item else item["type"].removesuffix("_call")
    return ToolCall(id=item["call_id"], name=name, arguments=arguments)


def full_name(tool: dict[str, Any]) -> str:
    """Other formats have no namespaces."""
    namespace = tool.get("namespace") or _USUAL_NAMESPACE
    return str(tool["name"]) if namespace == _USUAL_NAMESPACE else f"{namespace}__{tool['name']}"


def decode_completion(body: dict[str, Any]) -> Completion:
    """It raises LookupError, TypeError, AttributeError or ValueError if the body is no response."""
    items, calls = body["output"], _calls_of(body["output"])
    thoughts = (item.get("content") or item.get("summary") or () for item in items if item["type"] == "reasoning")
    content: list[Part] = [Reasoning(text=part["text"]) for parts in thoughts for part in parts]
    content += [Text(text=_text_of(items)), Opaque(format=FORMAT, data={"output": items})]
    finish = "tool_calls" if calls else "stop"
    if body.get("status") == "incomplete":
        finish = _INCOMPLETE.get((body.get("incomplete_details") or {}).get("reason", ""), "length")
    elif body.get("status") not in (None, "completed"):
        finish = "error"
    usage = body.get("usage")
    reply = AssistantMessage(content=content, tool_calls=calls, finish_reason=finish)
    return Completion(reply, decode_usage(usage) if isinstance(usage, dict) else None)


class ResponseAssembler:
    """The last event holds the whole response, but an item is to be sent back as its own last event gave it."""

    def __init__(self) -> None:
        self.has_begun = False
        self._body: dict[str, Any] | None = None
        self._done: list[dict[str, Any]] = []

    def completion(self) -> Completion | None:
        return replace(decode_completion(self._body), body=self._body) if self._body else None

    def add(self, event: dict[str, Any]) -> list[Delta]:
        self.has_begun = True
        if event["type"] == "response.output_item.done":
            self._done.append(event["item"])
        elif event["type"] in ("response.completed", "response.incomplete", "response.failed"):
            response = event["response"]
            self._body = response | {"output": max(self._done, response.get("output") or [], key=len)}
        return [Delta(kind=_DELTAS[event["type"]], text=event["delta"])] if event["type"] in _DELTAS else []


class ResponsesFormat(SdkFormat):
    package, client_class, path = "openai", "OpenAI", "/responses"
    decode, assembler = staticmethod(decode_completion), ResponseAssembler

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        prompt.refuse("seed", "stop", api="Responses")
        return request_body(route.model, prompt, effort=route.effort, stream=stream)

    def send(
        self, client: Any, request: ProviderRequest, headers: Mapping[str, str], on_delta: OnDelta | None
    ) -> Completion:
        """llama.cpp calls a reply completed even when it was cut off at the cap."""
        completion = super().send(client, request, headers, on_delta)
        reply, usage = completion.message, completion.usage
        if reply.finish_reason == "stop" and usage and usage.output == request.prompt.max_output_tokens:
            return replace(completion, message=reply.model_copy(update={"finish_reason": "length"}))
        return completion

    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        from openai import omit

        return {"OpenAI-Organization": omit, "OpenAI-Project": omit, **headers}
