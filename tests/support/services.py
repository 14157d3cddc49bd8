"""Stand-ins for the paid services, driven by one table of their documented rules.

Each plays a model that reasons, calls the tool `look` twice, and then answers.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter, ValidationError

from machine_core.models.registry import PROVIDERS
from machine_core.models.services import SERVICES
from tests.support.model_server import Reply, refuse

ANSWER = '{"seen": 2}'
SCHEMA = {"type": "object", "properties": {"seen": {"type": "integer"}}, "required": ["seen"]}
PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/v1/messages"}
FRESH, CACHED, OUTPUT = 60, 40, 50  # the tokens of every call


@dataclass(frozen=True)
class Rules:
    api: str = "chat"
    needs: tuple = ()  # fields of the body
    refuses: tuple = ()
    on_message: dict | None = None  # what it puts on a reply, and wants back
    on_call: dict | None = None


THOUGHT = {"reasoning": "Hm."}
RULES = {
    "openai": Rules("responses", needs=("service_tier",)),
    "azure": Rules("responses"),
    "anthropic": Rules("messages"),
    "gemini": Rules(on_call={"extra_content": {"google": {"thought_signature": "signed"}}}),
    "openrouter": Rules(
        needs=("provider",), on_message={"reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}]}
    ),
    "deepseek": Rules(on_message={"reasoning_content": "Hm."}),
    "mistral": Rules(
        refuses=("stream_options", "seed"),
        on_message={"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ),
    **dict.fromkeys(("tinker", "vercel", "xai", "groq", "together", "ollama", "vllm"), Rules()),
}


def point_at(server, monkeypatch):
    """Give each provider a key, and the stand-in's address as its own."""
    monkeypatch.setattr(type(PROVIDERS["tinker"]), "url", server.url)
    for name, service in SERVICES.items():
        monkeypatch.setitem(vars(service), "url", server.url)  # for the instances that a worker makes
        monkeypatch.setattr(PROVIDERS[name], "url", server.url)
    for name in RULES:
        monkeypatch.setenv(PROVIDERS[name].key_variable, f"key-of-{name}")
        assert PROVIDERS[name].url == PROVIDERS.new(name).url == server.url
    monkeypatch.setenv("TINKER_PRICES_URL", server.url)


@cache
def _sdk_type(api, is_stream):
    if api == "messages":
        from anthropic.types import message_create_params as params
    elif api == "responses":
        from openai.types.responses import response_create_params as params
    else:
        from openai.types.chat import completion_create_params as params
    name = {"messages": "Message", "responses": "Response", "chat": "Completion"}[api]
    kind = getattr(params, f"{name}CreateParams{'' if is_stream else 'Non'}Streaming")
    return TypeAdapter(kind), kind.__required_keys__ | kind.__optional_keys__


def _read_through(value):
    """The SDKs' lists are iterables, which pydantic checks only as they are read."""
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list | Iterator) else ():
        _read_through(inner)


def stand_in(rules):
    def answer(request):
        body = request.body
        if not request.path.partition("?")[0].endswith(PATHS[rules.api]):
            return refuse(404, f"Use {PATHS[rules.api]}.")
        if wrong := [*(n for n in rules.needs if n not in body), *(n for n in rules.refuses if n in body)]:
            return refuse(400, f"Wrong fields: {wrong}")
        adapter, known = _sdk_type(rules.api, bool(body.get("stream")))
        try:
            if rules.api != "chat" and body.keys() - known:
                return refuse(400, f"Unknown parameters: {body.keys() - known}")
            if "content" not in (rules.on_message or {}):  # Mistral's chunks are not OpenAI's
                _read_through(adapter.validate_python(body))
        except ValidationError as error:
            return refuse(400, str(error))
        whole, events = {"chat": _chat, "responses": _responses, "messages": _messages}[rules.api](rules, body)
        if whole is None:
            return refuse(400, "Reasoning must be sent back as it came.")
        if not body.get("stream"):
            return Reply(whole)
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Reply(lines, headers={"Content-Type": "text/event-stream"})

    return answer


def _chat(rules, body):
    earlier = [message for message in body["messages"] if message["role"] == "assistant"]
    on_message, on_call = rules.on_message or {}, rules.on_call or {}
    if any(one | on_message != one or one["tool_calls"][0] | on_call != one["tool_calls"][0] for one in earlier):
        return None, None
    call = {"id": f"c{len(earlier)}", "type": "function", "function": {"name": "look", "arguments": "{}"}, **on_call}
    said = {"content": ANSWER} if len(earlier) == 2 else {"tool_calls": [call], **(on_message or THOUGHT)}
    finish = "tool_calls" if "tool_calls" in said else "stop"
    usage = {"prompt_tokens": FRESH + CACHED, "completion_tokens": OUTPUT}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    whole = {"choices": [{"message": said, "finish_reason": finish}], "usage": usage}
    return whole, [
        {"choices": [{"delta": said}]},
        {"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage},
    ]


def _responses(rules, body):
    def thought(step):
        summary = [{"type": "summary_text", "text": "Hm."}]
        return {"type": "reasoning", "id": f"rs_{step}", "summary": summary, "encrypted_content": "sealed"}

    def message(text, phase):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "content": content,
            "phase": phase,
        }

    step, aside = (
        sum(item.get("type") == "function_call_output" for item in body["input"]),
        message("Looking.", "commentary"),
    )
    if body["store"] or body["input"].count(aside) != step or any(thought(n) not in body["input"] for n in range(step)):
        return None, None
    call = {"type": "function_call", "id": f"fc_{step}", "call_id": f"c{step}", "name": "look", "arguments": "{}"}
    usage = {"input_tokens": FRESH + CACHED, "output_tokens": OUTPUT, "total_tokens": FRESH + CACHED + OUTPUT}
    usage["input_tokens_details"] = {"cached_tokens": CACHED}
    output = [thought(step), aside, message(ANSWER, "final_answer") if step == 2 else call]
    whole = {"status": "completed", "output": output, "usage": usage, "error": None}
    delta = {"type": "response.reasoning_summary_text.delta", "delta": "Hm."}
    return whole, [delta, {"type": "response.completed", "response": whole}]


def _messages(rules, body):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    earlier = [turn for turn in body["messages"] if turn["role"] == "assistant"]
    if any(turn["content"][0] != thought for turn in earlier):
        return None, None
    cached = CACHED if "cache_control" in json.dumps(body) else 0
    usage = {"input_tokens": FRESH + CACHED - cached, "cache_read_input_tokens": cached, "output_tokens": OUTPUT}
    if len(earlier) == 2:
        block, stop = {"type": "text", "text": ANSWER}, "end_turn"
        opened, delta = block | {"text": ""}, {"type": "text_delta", "text": ANSWER}
    else:
        block, stop = {"type": "tool_use", "id": f"c{len(earlier)}", "name": "look", "input": {}}, "tool_use"
        opened, delta = block, {"type": "input_json_delta", "partial_json": "{}"}
    return {"content": [thought, block], "stop_reason": stop, "usage": usage}, [
        {"type": "message_start", "message": {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm."}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "signed"}},
        {"type": "content_block_start", "index": 1, "content_block": opened},
        {"type": "content_block_delta", "index": 1, "delta": delta},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ]
