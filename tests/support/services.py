"""Stand-ins for the paid services, driven by one table of their documented rules.

Each plays a model that reasons, calls the tool `look` twice, and then answers.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from pydantic import TypeAdapter, ValidationError

from machine_core.models.registry import PROVIDERS
from machine_core.models.services import SERVICES
from tests.support.model_server import Reply, error, refuse

ANSWER = '{"seen": 2}'
SCHEMA = {"type": "object", "properties": {"seen": {"type": "integer"}}, "required": ["seen"]}
PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/v1/messages", "ollama": "/api/chat"}
FRESH, CACHED, OUTPUT = 60, 40, 50  # the tokens of every call


@dataclass(frozen=True)
class Rules:
    api: str = "chat"
    needs: tuple = ()  # fields of the body
    refuses: tuple = ()
    on_message: dict | None = None  # what it puts on a reply, and wants back
    on_call: dict | None = None
    refuses_back: tuple = ()  # fields of its own replies that it does not take back
    caches_with: dict = field(default_factory=dict)  # what a request needs, or nothing is cached
    window: int = 10**6  # Only Ollama's, in tokens of four bytes.


THOUGHT = {"reasoning": "Hm."}
RULES = {
    "openai": Rules("responses", needs=("service_tier",)),
    "azure": Rules("responses"),
    "anthropic": Rules("messages"),
    "gemini": Rules(on_call={"extra_content": {"google": {"thought_signature": "signed"}}}),
    "openrouter": Rules(
        needs=("provider",),
        on_message={"reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}], **THOUGHT},
    ),
    "deepseek": Rules(on_message={"reasoning_content": "Hm."}),
    "mistral": Rules(
        refuses=("stream_options", "seed"),
        on_message={"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ),
    "ollama": Rules("ollama"),
    "together": Rules(on_message={"reasoning_opaque": "sealed", "steps": [{"signed": 1}]}),  # No client knows these.
    **dict.fromkeys(("tinker", "vercel", "xai", "groq", "vllm"), Rules(on_message=THOUGHT)),
}

# Each model has what it says to a field that it refuses.
_NO_SAMPLING = "Unsupported parameter: '{0}' is not supported with this model."
REFUSED_SETTINGS = {
    "gpt-6-luna": {name: _NO_SAMPLING.format(name) for name in ("temperature", "top_p")},
    "gpt-4.1": {"reasoning": _NO_SAMPLING.format("reasoning.effort")},
    "claude-sonnet-5-5": {name: f"`{name}` is deprecated for this model." for name in ("temperature", "top_p")},
    "claude-haiku-4-5": {"thinking": "adaptive thinking is not supported on this model"},
    "smol": {"think": '"smol" does not support thinking', "tools": "library/smol:latest does not support tools"},
}
SHUT_DOWN = {"gpt-5-mini": "2026-12-11"}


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
    signed = set()

    def answer(request):
        body = request.body
        if not request.path.partition("?")[0].endswith(PATHS[rules.api]):
            return refuse(404, f"Use {PATHS[rules.api]}.")
        if refusal := _refusal(rules, body):
            return refusal
        if rules.api == "ollama":
            return _ollama(rules, body)
        if rules.api == "messages":
            whole, events = _messages(body, signed)
        else:
            whole, events = {"chat": _chat, "responses": _responses}[rules.api](rules, body)
        if whole is None:
            return refuse(400, "Reasoning must be sent back as it came, and only under the same prompt.")
        if not body.get("stream"):
            return Reply(whole)
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Reply(lines, headers={"Content-Type": "text/event-stream"})

    return answer


def _refusal(rules, body):
    if body["model"] in SHUT_DOWN:
        return error(404, f"The model `{body['model']}` does not exist.", code="model_not_found")
    if said := [said for name, said in REFUSED_SETTINGS.get(body["model"], {}).items() if name in body]:
        return refuse(400, said[0])
    if wrong := [*(n for n in rules.needs if n not in body), *(n for n in rules.refuses if n in body)]:
        return refuse(400, f"Wrong fields: {wrong}")
    if back := [name for name in rules.refuses_back if any(name in message for message in body["messages"])]:
        return refuse(400, f"'messages.2' : for 'role:assistant' property '{back[0]}' is unsupported")
    if problem := _schema_problem(body):
        return refuse(400, f"Invalid schema for response_format 'output': {problem}")
    if rules.api == "ollama":
        return None
    adapter, known = _sdk_type(rules.api, bool(body.get("stream")))
    if rules.api != "chat" and (unknown := body.keys() - known - {"temperature", "top_p"}):
        return refuse(400, f"Unknown parameters: {unknown}")
    try:
        if not isinstance((rules.on_message or {}).get("content"), list):  # Mistral's chunks are not OpenAI's.
            _read_through(adapter.validate_python(body))
    except ValidationError as invalid:
        return refuse(400, str(invalid))
    return None


def _objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects_in(inner)


def _schema_problem(body):
    """OpenAI in strict mode, and Anthropic always, take only closed objects."""
    openai = body.get("text", {}).get("format") or body.get("response_format", {}).get("json_schema", {})
    anthropic = body.get("output_config", {}).get("format", {})
    for node in _objects_in(openai.get("schema") if openai.get("strict") else anthropic.get("schema")):
        if openai and "$ref" in node and len(node) > 1:
            return f"$ref cannot have keywords {node.keys() - {'$ref'}}."
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            return "'additionalProperties' is required to be supplied and to be false."
    return None


def _ollama(rules, body):
    """Past its window, Ollama cuts the prompt unless it is told not to. It takes a call's arguments as an object."""
    earlier = [message for message in body["messages"] if message["role"] == "assistant"]
    if len(json.dumps(body["messages"])) // 4 > rules.window and body.get("truncate") is False:
        return Reply({"error": "the input length exceeds the context length"}, 400)
    if any(one.get("thinking") != "Hm." or one["tool_calls"][0]["function"]["arguments"] != {} for one in earlier):
        return Reply({"error": "Reasoning must be sent back as it came."}, 400)
    call = {"function": {"name": "look", "arguments": {}}}
    said = (
        {"content": ANSWER} if len(earlier) == 2 or "tools" not in body else {"thinking": "Hm.", "tool_calls": [call]}
    )
    end = {
        "model": body["model"],
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": FRESH + CACHED,
        "eval_count": OUTPUT,
    }
    if body.get("stream") is False:
        return Reply({"message": said, **end})
    lines = [{"model": body["model"], "message": said, "done": False}, {"message": {"content": ""}, **end}]
    return Reply("".join(f"{json.dumps(line)}\n" for line in lines), headers={"Content-Type": "application/x-ndjson"})


def _chat(rules, body):
    earlier = [message for message in body["messages"] if message["role"] == "assistant"]
    on_message, on_call = rules.on_message or {}, rules.on_call or {}
    wanted = {name: value for name, value in on_message.items() if name not in rules.refuses_back}
    if any(one | wanted != one or one["tool_calls"][0] | on_call != one["tool_calls"][0] for one in earlier):
        return None, None
    call = {"id": f"c{len(earlier)}", "type": "function", "function": {"name": "look", "arguments": "{}"}, **on_call}
    said = {"content": ANSWER} if len(earlier) == 2 else {"tool_calls": [call], **(on_message or THOUGHT)}
    finish = "tool_calls" if "tool_calls" in said else "stop"
    usage = {"prompt_tokens": FRESH + CACHED, "completion_tokens": OUTPUT}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED * (body | rules.caches_with == body)}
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


def _signature(body, turns):
    """Claude signs its thinking over the system prompt, the tools and all earlier turns, less marks for the cache."""
    bare = [[turn["role"], [block | {"cache_control": None} for block in _blocks(turn)]] for turn in turns]
    prefix = json.dumps([body.get("system"), body.get("tools"), bare], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()


def _blocks(turn):
    return [{"type": "text", "text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]


def _messages(body, signed):
    """The service lets valid thinking be left out. This is stricter, so that a test sees such a loss."""
    turns = body["messages"]
    earlier = [place for place, turn in enumerate(turns) if turn["role"] == "assistant"]
    for place in earlier:
        due, given = _signature(body, turns[:place]), _blocks(turns[place])[0].get("signature")
        if given != due and (given or due in signed):
            return None, None
    signed.add(signature := _signature(body, turns))
    thought = {"type": "thinking", "thinking": "Hm.", "signature": signature}
    cached = CACHED if "cache_control" in json.dumps(body) else 0
    usage = {"input_tokens": FRESH + CACHED - cached, "cache_read_input_tokens": cached, "output_tokens": OUTPUT}
    usage["inference_geo"] = body.get("inference_geo", "global")
    if body.get("cache_control", {}).get("ttl") == "1h":
        written = {"ephemeral_1h_input_tokens": FRESH, "ephemeral_5m_input_tokens": 0}
        usage |= {"input_tokens": 0, "cache_creation_input_tokens": FRESH, "cache_creation": written}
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
        {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": signature}},
        {"type": "content_block_start", "index": 1, "content_block": opened},
        {"type": "content_block_delta", "index": 1, "delta": delta},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ]
