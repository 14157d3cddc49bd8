"""This writes and reads the OpenAI chat format, in the dialects that real servers speak."""

import json
from decimal import Decimal
from itertools import pairwise
from typing import Any, TypeGuard

from machine_core.models.inline_reasoning import split_reasoning
from machine_core.models.prompt import Prompt
from machine_core.models.provider import Completion
from machine_core.records.base import new_id
from machine_core.records.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    ToolCall,
    ToolResult,
    images_in,
    opaque_in,
)
from machine_core.records.money import MAX_AMOUNT, Nanos, from_dollars
from machine_core.records.text import as_text, well_formed
from machine_core.records.usage import Usage

_ENCODER = json.JSONEncoder(ensure_ascii=False)
_MOST_TOKENS = 10**9
_CALL_FIELDS = ("id", "type", "function", "index")
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
MESSAGE_FIELDS = ("role", "content", "refusal", "tool_calls")  # Any other goes back to the server as it came.


def request_body(model: str, prompt: Prompt, *, stream: bool = False, cap_name: str = "max_tokens") -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model,
        "messages": _encode_messages(prompt.new_messages),
        cap_name: prompt.max_output_tokens,
    }
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if prompt.tools:
        body["tools"] = [tool.as_function for tool in prompt.tools]
        body |= prompt.tool_settings(lambda name: {"type": "function", "function": {"name": name}})
    if prompt.output_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": prompt.schema_format}
    elif prompt.wants_json:
        body["response_format"] = {"type": "json_object"}
    return body | prompt.settings("temperature", "top_p", "seed", "stop", "verbosity")


def encode_json(body: object) -> bytes:
    return well_formed(_ENCODER.encode(body)).encode()


def _encode_messages(messages: list[Message]) -> list[dict[str, Any]]:
    """A tool's message can hold no image, so a user's message after the last result brings them."""
    encoded: list[dict[str, Any]] = []
    shown: list[Text | Image] = []
    for message, following in pairwise([*messages, None]):
        assert message
        encoded.append(_encode_message(message))
        if isinstance(message, ToolResult) and (images := images_in(message.content)):
            shown += [Text(text=f"From the result of call {message.call_id}:"), *images]
        if shown and not isinstance(following, ToolResult):
            encoded.append({"role": "user", "content": [encode_part(part) for part in shown]})
            shown = []
    return encoded


def _encode_message(message: Message) -> dict[str, Any]:
    encoded: dict[str, Any] = {"role": message.role, "content": message.text}
    if isinstance(message, ToolResult):
        encoded["tool_call_id"] = message.call_id
    elif isinstance(message, AssistantMessage):
        encoded |= message.send_back | opaque_in(message.content, "chat")
        if encoded["content"] is not message.text and _split_content(encoded["content"])[0] != message.text:
            encoded["content"] = message.text  # It has been edited since.
        if message.tool_calls:
            encoded["tool_calls"] = [_encode_call(call) for call in message.tool_calls]
    elif images_in(message.content):
        encoded["content"] = [encode_part(part) for part in message.content if isinstance(part, Text | Image)]
    return encoded


def _encode_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": resendable(call)}
    return {"id": call.id, "type": "function", "function": function, **call.send_back}


def encode_part(part: Text | Image) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": part.url}}


def resendable(call: ToolCall) -> str:
    """Servers parse earlier calls to render their template, and would refuse the whole request over a broken one."""
    return "{}" if call.parsed_arguments is None else call.arguments


def decode_json(content: bytes) -> Any:
    text = content.decode(errors="replace")
    if "\\ud" not in text and "\\uD" not in text:
        return json.loads(text)
    return json.loads(well_formed(_ENCODER.encode(json.loads(text))))


def decode_completion(body: dict[str, Any]) -> Completion:
    """It raises LookupError, TypeError, AttributeError or ValueError if the body is no completion."""
    choice = body["choices"][0]
    is_filtered = "filter" in str(choice.get("finish_reason"))
    message = (choice.get("message") or {}) if is_filtered else choice["message"]  # Gemini's filters leave none.
    own_reasoning = reasoning_in(message)
    text, reasoning = _split_content(message.get("content") or message.get("refusal"), is_split=bool(own_reasoning))
    tool_calls = [_decode_tool_call(call) for call in message.get("tool_calls") or ()]
    send_back = {name: one for name, one in message.items() if name not in MESSAGE_FIELDS and one not in (None, [])}
    # Other marks of reasoning are special tokens, which chat templates refuse in a message's text.
    if reasoning and (isinstance(content := message.get("content"), list) or "</think>" in (content or "")):
        send_back["content"] = content
    reply = AssistantMessage(
        text=text,
        reasoning=own_reasoning or reasoning,
        tool_calls=tool_calls,
        finish_reason=choice.get("finish_reason"),
        send_back=send_back,
    )
    usage = body.get("usage")
    if not isinstance(usage, dict):
        return Completion(reply, None)
    return Completion(reply, decode_usage(usage), reported_cost(usage))


def decode_embeddings(body: dict[str, Any]) -> Completion:
    """It raises LookupError, TypeError, AttributeError or ValueError if the body holds no embeddings."""
    if not all("embedding" in one for one in body["data"]):
        raise ValueError("an item holds no embedding")
    done, usage = AssistantMessage(finish_reason="stop"), body.get("usage") or {}
    counts = {"prompt_tokens": usage.get("total_tokens"), **usage, "completion_tokens": 0}
    return Completion(done, decode_usage(counts), reported_cost(usage))


def reasoning_in(message: dict[str, Any], fields: tuple[str, ...] = REASONING_FIELDS) -> str:
    return next((one for one in map(message.get, fields) if one and isinstance(one, str)), "")


def split_chunks(chunks: list[Any]) -> tuple[str, str]:
    """Give the text and the reasoning. A thinking chunk may hold a list of chunks of its own."""
    thoughts = (chunk.get("thinking") or "" for chunk in chunks)
    reasoning = "".join(thought if isinstance(thought, str) else split_chunks(thought)[0] for thought in thoughts)
    return "".join(chunk.get("text") or "" for chunk in chunks), reasoning


def extras_of(call: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in call.items() if name not in _CALL_FIELDS and value is not None}


def _split_content(content: Any, *, is_split: bool = False) -> tuple[str, str]:
    return split_chunks(content) if isinstance(content, list) else split_reasoning(content or "", is_split=is_split)


def _decode_tool_call(call: dict[str, Any]) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments") or "{}"
    return ToolCall(
        id=str(call.get("id") or f"call_{new_id()}"),
        name=function.get("name") or "",
        arguments=as_text(arguments),
        send_back=extras_of(call),
    )


def decode_usage(usage: dict[str, Any]) -> Usage | None:
    """Split a server's counts into disjoint ones. None if they cannot be billed from."""
    prompt = _count(usage, "prompt_tokens", "input_tokens")
    output = _count(usage, "completion_tokens", "output_tokens")
    total = _count(usage, "total_tokens")
    if prompt is None or (output is None and total is None):
        return None
    output = output or 0  # Gemini leaves out a count of none.
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    counts = usage | (details if isinstance(details, dict) else {})
    read = _count(counts, "cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
    write = _count(counts, "cache_write_tokens", "cache_creation_input_tokens")
    cached = (read or 0) + (write or 0)
    if prompt + output + cached == 0:
        return None  # what proxies fill in when they were told nothing

    # Most servers count cached tokens inside the prompt. Anthropic's style adds them on top.
    anthropic_style = total is None and not usage.keys() & {"prompt_tokens", "input_tokens_details"}
    on_top = cached > prompt or anthropic_style or total == prompt + cached + output
    uncached = prompt if on_top else prompt - cached
    # Some leave reasoning out of the completion count, though it is in the total and on the bill.
    output = max(output, (total or 0) - uncached - cached)
    return Usage(input=uncached, cache_read=read, cache_write=write, output=output)


def _count(counts: dict[str, Any], *names: str) -> int | None:
    for name in names:
        if name in counts and _is_number(value := counts[name]) and 0 <= value <= _MOST_TOKENS:
            return int(value)
    return None


def reported_cost(usage: dict[str, Any]) -> Nanos | None:
    cost = usage.get("cost")
    # With the user's own upstream key, OpenRouter reports only its fee.
    if usage.get("is_byok") or not _is_number(cost) or not 0 <= cost * 10**9 <= MAX_AMOUNT:
        return None
    return from_dollars(Decimal(str(cost)))


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)
