"""A stand-in that speaks Chat Completions, Responses, Messages and embeddings, whole or streamed.

It is driven by a function from what was `Asked` to a text, or to a tool's name and arguments.
"""

import hashlib
import json
import re
from dataclasses import dataclass

from tests.support.model_server import Reply, refuse

KEY = "sk-real-0123456789"
PROMPT, OUTPUT, EMBEDDED = 100, 50, 10  # the tokens of every call
RATES = {"m": (1, 2), "small": (0.1, 0.2), "large": (10, 20), "embed": (0.01, 0)}
RATES |= {"gpt-6-luna": (0.1, 0.5), "gpt-6-sol": (2, 10), "text-embedding-3-small": (0.02, 0)}
PRICES = "".join(f'[prices."{name}"]\ninput = {rates[0]}\noutput = {rates[1]}\n' for name, rates in RATES.items())


def providers(server):
    """Each provider in this machine.toml is named after its format."""
    entry = '[providers.{0}]\nbase_url = "{1}"\napi = "{0}"\nkey_env = "STAND_IN_KEY"\n'
    return PRICES + "".join(entry.format(api, server.url) for api in ("chat", "responses", "messages"))


def bill(server):
    """Give the nanodollars for each model."""
    costs = {}
    for request, usage in server.billed:
        costs[request.body["model"]] = costs.get(request.body["model"], 0) + cost_of(request, usage)
    return costs


def cost_of(request, usage):
    rates, counts = RATES[request.body["model"]], [usage.get(f"{one}_tokens", 0) for one in _COUNTS]
    is_half = "batch" in request.headers or request.body.get("service_tier") == "flex"
    return round((500 if is_half else 1000) * (rates[0] * sum(counts[:2]) + rates[1] * sum(counts[2:])))


_COUNTS = ("prompt", "input", "completion", "output")


@dataclass
class Asked:
    body: dict

    @property
    def items(self):
        items = self.body.get("messages") or self.body["input"]
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    @property
    def text(self):
        return json.dumps([self.body.get("system"), self.body.get("instructions"), self.items])

    @property
    def tier(self):
        return {"service_tier": "flex"} if self.body.get("service_tier") == "flex" else {}

    @property
    def results(self):
        return len(re.findall(r'"role": "tool"|"type": "(tool_result|\w+_call_output)"', self.text))

    @property
    def tools(self):
        """Give each one's declaration by its name."""
        listed = [tool for holder in (self.body, *self.items) for tool in holder.get("tools") or ()]
        inner = [one | {"namespace": tool["name"]} for tool in listed for one in tool.get("tools", ())]
        return {tool.get("function", tool).get("name"): tool.get("function", tool) for tool in listed + inner}


def speaking(server, decide):
    def answer(request):
        if KEY not in (request.headers.get("x-api-key"), request.headers.get("authorization", "")[7:]):
            return refuse(401, "Incorrect API key.")
        api, asked = request.path.partition("?")[0].rpartition("/")[2], Asked(request.body)
        if api == "embeddings":
            return Reply(_embeddings(request.body))
        if (thinking := request.body.get("thinking") or {}).get("budget_tokens", 0) >= request.body.get(
            "max_tokens", 10**9
        ):
            return refuse(400, f"max_tokens must be greater than {thinking}.")
        if isinstance(said := decide(asked), Reply):
            return said
        whole, events = {"completions": _chat, "responses": _responses, "messages": _messages}[api](asked, said)
        if not request.body.get("stream"):
            return Reply(whole)
        server.billed.append((request, whole["usage"]))
        named = (f"event: {one.get('type')}\n" * ("type" in one) + f"data: {json.dumps(one)}\n\n" for one in events)
        return Reply("".join(named) + "data: [DONE]\n\n" * (api == "completions"), headers=_STREAM)

    server.script = answer


_STREAM = {"Content-Type": "text/event-stream"}


def _embeddings(body):
    """Texts that share words lie close together."""

    def vector(text):
        slots = [hashlib.sha256(word.encode()).digest()[0] for word in re.findall(r"\w+", text.lower())]
        return [float(slots.count(slot)) for slot in range(256)]

    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    data = [{"object": "embedding", "index": index, "embedding": vector(text)} for index, text in enumerate(texts)]
    return {"object": "list", "model": "embed", "data": data, "usage": {"prompt_tokens": EMBEDDED, "total_tokens": 10}}


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(asked, said):
    message, finish = {"role": "assistant", "content": said}, "stop"
    deltas = [{"role": "assistant", "content": half} for half in _halves(said)] if isinstance(said, str) else None
    if not deltas:
        function = {"name": said[0], "arguments": json.dumps(said[1])}
        call = {"id": f"call_{asked.results}", "type": "function", "function": function}
        message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        deltas = [{"role": "assistant", "tool_calls": [call | {"index": 0}]}]
    head = {"id": f"chatcmpl-{asked.results}", "created": 1, "model": "served", **asked.tier}
    usage = {"prompt_tokens": PROMPT, "completion_tokens": OUTPUT, "total_tokens": PROMPT + OUTPUT}
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    chunks += [{"choices": [], "usage": usage}] * bool(asked.body.get("stream_options"))
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def _responses(asked, said):
    step = asked.results
    thought = {"type": "reasoning", "id": f"rs_{step}", "summary": [], "encrypted_content": "sealed"}
    at = {"item_id": f"item_{step}", "output_index": 1}
    if isinstance(said, str):
        part = {"type": "output_text", "text": said, "annotations": [], "logprobs": []}
        item, empty = {"type": "message", "role": "assistant", "content": [part]}, {"content": []}
        at |= {"content_index": 0}
        filling = [{"type": "response.content_part.added", "part": part | {"text": ""}, **at}]
        filling += [{"type": "response.output_text.delta", "delta": one, "logprobs": [], **at} for one in _halves(said)]
    else:
        tool, item = asked.tools[said[0]], {"call_id": f"call_{step}", "name": said[0]}
        item |= {"namespace": tool["namespace"]} if "namespace" in tool else {}
        is_custom = tool["type"] == "custom"
        field, text = ("input", said[1]["input"]) if is_custom else ("arguments", json.dumps(said[1]))
        item, empty = item | {"type": "custom_tool_call" if is_custom else "function_call", field: text}, {field: ""}
        filling = [{"type": f"response.{item['type']}_{field}.delta", "delta": text, **at}]
    item |= {"id": f"item_{step}", "status": "completed"}
    usage = {"input_tokens": PROMPT, "output_tokens": OUTPUT, "total_tokens": PROMPT + OUTPUT}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 5}}
    whole = {"id": f"resp_{step}", "object": "response", "created_at": 1, "model": "served", "status": "completed"}
    whole |= {"output": [thought, item], "usage": usage, "tools": [], "tool_choice": "auto"}
    whole |= {"parallel_tool_calls": True, **asked.tier}
    events = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": thought},
        {"type": "response.output_item.done", "output_index": 0, "item": thought},
        {"type": "response.output_item.added", "output_index": 1, "item": item | empty},
        *filling,
        {"type": "response.output_item.done", "output_index": 1, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _messages(asked, said):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    if isinstance(said, str):
        block, empty, stop = {"type": "text", "text": said}, {"text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": half} for half in _halves(said)]
    else:
        block = {"type": "tool_use", "id": f"toolu_{asked.results}", "name": said[0], "input": said[1]}
        empty, stop = {"input": {}}, "tool_use"
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(json.dumps(said[1]))]
    whole = {"id": f"msg_{asked.results}", "type": "message", "role": "assistant", "model": "served"}
    whole |= {"content": [thought, block], "stop_reason": stop, "stop_sequence": None}
    whole |= {"usage": {"input_tokens": PROMPT, "output_tokens": OUTPUT}}
    return whole, [
        {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": thought | {"thinking": "", "signature": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm."}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "signed"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": block | empty},
        *({"type": "content_block_delta", "index": 1, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ]


def as_written(request):
    """Give a request without what the gateway may change: the model, the output cap and the request for usage."""
    ours = ("model", "max_tokens", "max_completion_tokens", "max_output_tokens", "stream_options")
    body = {name: value for name, value in request.body.items() if name not in ours}
    features = {name: request.headers.get(name) for name in ("anthropic-beta", "anthropic-version", "openai-beta")}
    return {"path": request.path.partition("?")[0], "headers": features, **body}
