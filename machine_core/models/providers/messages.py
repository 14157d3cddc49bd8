"""This speaks Anthropic's Messages, through the `anthropic` SDK."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from machine_core.models.prompt import Delta, Prompt, ToolSchema
from machine_core.models.provider import Completion
from machine_core.models.providers.chat.wire import decode_usage
from machine_core.models.providers.sdk import SdkFormat
from machine_core.models.route import Route
from machine_core.models.schemas import has_free_keys
from machine_core.models.services import without_version
from machine_core.records.faults import ProviderFault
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
    opaque_in,
)
from machine_core.records.text import as_text

FORMAT = "messages"

_FINISHES = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_THINKING = ("thinking", "redacted_thinking")
_FREE_KEYS = (
    "The output_schema has an object whose keys are not named, such as a dict[str, int]. Through the Messages API, "
    "that could only come back empty. Name its keys, or make it a list of objects with a key and a value."
)


def request_body(model: str, prompt: Prompt, *, effort: str | None = None, stream: bool = False) -> dict[str, Any]:
    turns: list[dict[str, Any]] = []
    for message in prompt.new_messages:
        role = "assistant" if message.role == "assistant" else "user"
        if message.role != "system" and (blocks := _encode_message(message)):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"] += blocks
    body = {"model": model, "messages": turns, "max_tokens": prompt.max_output_tokens}
    body |= prompt.settings("temperature", "top_p")
    if system := "\n\n".join(message.text for message in prompt.messages if message.role == "system"):
        body["system"] = system
    if stream:
        body["stream"] = True
    if prompt.stop:
        body["stop_sequences"] = prompt.stop
    if prompt.tools:
        body["tools"] = [tool.model_dump(include=set(ToolSchema.model_fields)) for tool in prompt.tools]
        body |= _tool_choice(prompt)
    config: dict[str, Any] = {"effort": effort} if effort else {}
    if prompt.output_schema:
        config["format"] = {"type": "json_schema", "schema": prompt.output_schema}
    if config:
        body["output_config"] = config
    if effort:
        body["thinking"] = {"type": "adaptive"}
    if turns and turns[-1]["role"] == "user" and prompt.is_worth_caching:
        turns[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return body


def without_cache_mark(turn: dict[str, Any]) -> dict[str, Any]:
    """A request may have only four."""
    *blocks, last = turn["content"]
    return turn | {"content": [*blocks, {name: value for name, value in last.items() if name != "cache_control"}]}


def _tool_choice(prompt: Prompt) -> dict[str, Any]:
    if not (settings := prompt.tool_settings(lambda name: {"type": "tool", "name": name})):
        return {}
    choice = settings.get("tool_choice", "auto")
    choice = choice if isinstance(choice, dict) else {"type": "any" if choice == "required" else choice}
    is_one_at_a_time = not prompt.parallel_tool_calls and choice["type"] != "none"
    return {"tool_choice": choice | ({"disable_parallel_tool_use": True} if is_one_at_a_time else {})}


def _encode_message(message: Message) -> list[dict[str, Any]]:
    if isinstance(message, AssistantMessage):
        return _encode_reply(message)
    blocks = _encode_parts(message.parts)
    if isinstance(message, ToolResult):
        return [
            {"type": "tool_result", "tool_use_id": message.call_id, "content": blocks, "is_error": message.is_error}
        ]
    return blocks


def _encode_parts(parts: list[Part]) -> list[dict[str, Any]]:
    blocks: list[dict[str, Any]] = []
    for part in parts:
        if isinstance(part, Text) and part.text.strip():  # a blank one is refused
            blocks.append({"type": "text", "text": part.text})
        elif isinstance(part, Image):
            inline = {"type": "base64", "media_type": part.media_type, "data": part.base64}
            blocks.append({"type": "image", "source": inline if part.base64 else {"type": "url", "url": part.url}})
    return blocks


def _encode_reply(reply: AssistantMessage) -> list[dict[str, Any]]:
    """Signed thinking goes back unchanged, and in its place among the other blocks unless those have been edited."""
    blocks: list[dict[str, Any]] = opaque_in(reply.content, FORMAT).get("content", [])
    is_whole = all(call.parsed_arguments is not None for call in reply.tool_calls)
    if blocks and is_whole and _text_of(blocks) == reply.text and _calls_of(blocks) == reply.tool_calls:
        return [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed_arguments or {}}
        for call in reply.tool_calls
    ]
    return [*(block for block in blocks if block["type"] in _THINKING), *_encode_parts([Text(text=reply.text)]), *calls]


def _text_of(blocks: list[dict[str, Any]]) -> str:
    return "".join(block["text"] for block in blocks if block["type"] == "text")


def _calls_of(blocks: list[dict[str, Any]]) -> list[ToolCall]:
    calls = (block for block in blocks if block["type"] == "tool_use")
    return [ToolCall(id=call["id"], name=call["name"], arguments=as_text(call["input"])) for call in calls]


def decode_completion(body: dict[str, Any]) -> Completion:
    """It raises LookupError, TypeError, AttributeError or ValueError if the body is no message."""
    blocks, stop, usage = body["content"], body.get("stop_reason"), body.get("usage")
    content: list[Part] = [Reasoning(text=block["thinking"]) for block in blocks if block.get("thinking")]
    content.append(Text(text=_text_of(blocks)))
    if any(block["type"] in _THINKING for block in blocks):
        content.append(Opaque(format=FORMAT, data={"content": blocks}))
    calls = [] if stop == "schema_enforcement_failed" else _calls_of(blocks)  # which must then not be run
    reply = AssistantMessage(content=content, tool_calls=calls, finish_reason=_FINISHES.get(stop or "", stop))
    return Completion(reply, decode_usage(usage) if isinstance(usage, dict) else None)


class MessageAssembler:
    def __init__(self) -> None:
        self.has_begun = False
        self._body: dict[str, Any] | None = None
        self._message: dict[str, Any] = {"usage": {}}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)

    def completion(self) -> Completion | None:
        return replace(decode_completion(self._body), body=self._body) if self._body else None

    def add(self, event: dict[str, Any]) -> list[Delta]:
        self.has_begun = True
        match event["type"]:
            case "message_start":
                self._message |= event["message"]
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                delta = event["delta"]
                for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    self._pieces[event["index"], name].append(delta[name])
                if "citation" in delta:
                    block = self._blocks[event["index"]]
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                said = (
                    Delta(kind="reasoning", text=delta.get("thinking", "")),
                    Delta(kind="text", text=delta.get("text", "")),
                )
                return [piece for piece in said if piece.text]
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                self._message |= event["delta"] | {"usage": self._message["usage"] | counts}
            case "message_stop":
                self._body = self._message | {"content": self._content()}
        return []

    def _content(self) -> list[dict[str, Any]]:
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            else:
                parsed = ToolCall(id="", name="", arguments=text or "{}").parsed_arguments
                block["input"] = text if parsed is None else parsed
        return list(self._blocks.values())


class MessagesFormat(SdkFormat):
    package, client_class, path = "anthropic", "Anthropic", "/v1/messages"
    decode, assembler = staticmethod(decode_completion), MessageAssembler

    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        from anthropic import transform_schema

        prompt.refuse("seed", "verbosity", "wants_json", api="Messages")
        if prompt.output_schema and has_free_keys(prompt.output_schema):
            raise ProviderFault("blocked", _FREE_KEYS, code="refused_setting")
        if prompt.output_schema:  # Constraints that the service refuses move into descriptions.
            with suppress(ValueError, AssertionError):
                prompt = prompt.model_copy(update={"output_schema": transform_schema(prompt.output_schema)})
        return request_body(route.model, prompt, effort=route.effort, stream=stream)

    def sdk_url(self, url: str) -> str:
        return without_version(url)

    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        from anthropic import omit

        return {**headers, "Authorization": omit, "X-Api-Key": client.api_key}
