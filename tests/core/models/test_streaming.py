"""However a reply is cut into pieces, it reads as it would whole."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core.models.providers.chat.wire import decode_completion
from machine_core.models.providers.replies import StreamAssembler, event_data
from tests.support.seeded import seeded

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
TAGS = ["<think>", "</think>", "[THINK]", "[/THINK]", ANALYSIS, FINAL, "<|start|>assistant", "<|return|>"]
texts = st.lists(st.sampled_from([*TAGS, "<", "[", " ", "\n", "a", "é\u2028"])).map("".join)
cuts = st.lists(st.integers(0, 160))


def cut(whole, places):
    edges = [0, *sorted(places), None]
    return [whole[start:end] for start, end in pairwise(edges)]


def assembled(deltas):
    reply = StreamAssembler()
    chunks = [*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}]
    told = [delta for choice in chunks for delta in reply.add({"choices": [choice]})]
    restarts = [place for place, delta in enumerate(told, 1) if delta.kind == "restart"]
    return decode_completion(reply.body()).message, told[max(restarts, default=0) :]


@seeded
@given(texts, cuts)
def test_the_deltas_add_up_to_the_reply(text, places):
    message, told = assembled({"content": piece} for piece in cut(text, places))
    assert message == decode_completion({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}).message
    assert "".join(delta.text for delta in told if delta.kind == "text") == message.text
    assert "".join(delta.text for delta in told if delta.kind == "reasoning").strip() == message.reasoning


@pytest.mark.parametrize(("opening", "closing"), [("<think>", "</think>"), ("[THINK]", "[/THINK]"), (ANALYSIS, FINAL)])
def test_tagged_reasoning_is_never_passed_on_as_text(opening, closing):
    reply = StreamAssembler()
    chunks = [*({"delta": {"content": one}} for one in f"{opening}Hmm.{closing}Yes."), {"finish_reason": "stop"}]
    told = [delta for choice in chunks for delta in reply.add({"choices": [choice]})]
    assert {delta.kind for delta in told} == {"reasoning", "text"}
    assert "".join(delta.text for delta in told if delta.kind == "text") == "Yes."


@seeded
@given(st.lists(texts), cuts, st.sampled_from(["\n", "\r\n"]))
def test_events_survive_any_cutting(sent, places, end):
    stream = "".join(f": ping{end}data: {json.dumps(text, ensure_ascii=False)}{end}{end}" for text in sent).encode()
    assert [json.loads(data) for data in event_data(cut(stream, places))] == sent


def test_tool_calls_and_reasoning_details_are_put_together():
    def call(index, id=None, **function):
        return {"tool_calls": [{"index": index, "id": id, "function": function}]}

    def detail(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    thoughts = [detail(text="Hm"), detail(text="m."), detail(signature="s")]
    calls = [call(0, "a", name="f"), call(1, "b", name="g"), call(0, arguments='{"x"'), call(0, arguments=":1}")]
    message, _ = assembled([*thoughts, *calls, call(1, "c", name="h", arguments={"y": 2})])

    assert [(c.id, c.name, c.arguments) for c in message.tool_calls] == [
        ("a", "f", '{"x":1}'),
        ("b", "g", "{}"),
        ("c", "h", '{"y": 2}'),
    ]
    assert message.send_back == detail(text="Hmm.", signature="s")
