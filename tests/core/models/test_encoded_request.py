"""A request that copies its history from the last one is the request that would have been encoded afresh."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core.models.prices import Price
from machine_core.models.prompt import Prompt
from machine_core.models.providers import messages as anthropic
from machine_core.models.providers import responses as responses
from machine_core.models.providers.chat import wire as chat
from machine_core.models.registry import PROVIDERS
from machine_core.models.route import Route
from machine_core.records.messages import (
    AssistantMessage,
    Image,
    SystemMessage,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from tests.support.seeded import seeded

PRICE = Price(input=1, output=2, above={300: {"input": 3, "output": 4}})
formats = pytest.mark.parametrize(
    ("provider", "wire"), [("openrouter", chat), ("azure", responses), ("anthropic", anthropic)]
)
BLOCK_BYTES = 4096
texts = st.text(alphabet='a"]\\é', max_size=4) | st.just("long" * (BLOCK_BYTES // 6))
messages = st.one_of(
    *(st.builds(kind, text=texts) for kind in (SystemMessage, UserMessage, AssistantMessage)),
    texts.map(lambda text: AssistantMessage(text=text, tool_calls=[ToolCall(id="1", name="t", arguments="{}")])),
    texts.map(lambda text: ToolResult(call_id="1", name="t", text=text)),
    texts.map(lambda text: ToolResult(call_id="1", name="t", content=[Text(text=text), Image.of(b"pixels")])),
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("machine_core.models.providers.chat.client.BLOCK_BYTES", BLOCK_BYTES)


def encode(provider, history, memo):
    route = Route(provider=provider, model="m", price=PRICE, base_url="http://127.0.0.1:9")
    return PROVIDERS[provider].encode(route, Prompt(messages=history).model_copy(update={"memo": memo}), stream=False)


@formats
@seeded
@given(st.lists(st.tuples(st.sampled_from([None, None, None, 0, -1]), st.lists(messages, max_size=3)), max_size=6))
def test_however_the_history_grows_or_is_cut(provider, wire, turns):
    history, memo = [], {}
    for kept, added in turns:
        history = [*history[:kept], *added]
        body = bytes(encode(provider, history, memo))
        assert body == bytes(encode(provider, history, {}))
        assert json.loads(body).items() >= wire.request_body("m", Prompt(messages=history)).items()


@formats
def test_each_message_is_encoded_once(provider, wire, monkeypatch):
    encoded, encode_message = [], wire._encode_message
    monkeypatch.setattr(wire, "_encode_message", lambda message: encoded.append(message) or encode_message(message))
    history, memo = [UserMessage(text="Go.")], {}
    for step in range(20):
        history += [AssistantMessage(text="Again."), ToolResult(call_id=str(step), name="t")]
        body = encode(provider, history, memo)
    assert encoded == history
    assert bytes(body).count(b"cache_control") == (wire is anthropic)


@formats
def test_a_long_history_is_shared_and_not_copied(provider, wire):
    history, memo, bodies = [UserMessage(text="Go.")], {}, []
    for step in range(30):
        history += [AssistantMessage(text="Again."), ToolResult(call_id=str(step), name="t", text="page" * 300)]
        bodies.append(encode(provider, history, memo))
    shared = set(map(id, bodies[-2]))
    assert sum(len(block) for block in bodies[-1] if id(block) not in shared) < 2 * BLOCK_BYTES < len(bodies[-1]) / 4
