"""Every provider against a stand-in that keeps its rules."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from machine_core.models.health import Health
from machine_core.models.metered import MeteredModel, Patience
from machine_core.models.prices import Price
from machine_core.models.prompt import Prompt, ToolSchema
from machine_core.models.published_prices import published_price
from machine_core.models.registry import PROVIDERS, keyed_providers
from machine_core.models.routing import ModelOptions, Routing
from machine_core.models.services import ProviderEntry
from machine_core.records.faults import Interruption, PauseJob, ProviderFault
from machine_core.records.messages import Image, SystemMessage, Text, ToolResult, UserMessage
from machine_core.records.run import Stopwatch
from machine_core.records.usage import Usage
from tests.support.model_server import HANG_UP, USAGE, Reply, refuse, say
from tests.support.services import ANSWER, CACHED, FRESH, OUTPUT, RULES, SCHEMA, Rules, point_at, stand_in

PRICE = Price(input=1, cached_input="0.5", output=2)
CALL_COST = FRESH * 1000 + CACHED * 500 + OUTPUT * 2000
LOOK = ToolSchema(name="look", description="Look.", input_schema={"type": "object", "properties": {}})
HELLO = Prompt(messages=[UserMessage(text="Hello")])
ONE_OF_EACH_FORMAT = ["openai", "anthropic", "gemini"]


@pytest.fixture(autouse=True)
def on_loopback(model, monkeypatch):
    point_at(model, monkeypatch)


class Payer:
    """A meter that keeps a list."""

    def __init__(self):
        self.reserved, self.settled = [], []

    def reserve(self, route, purpose, worst_case, tokens):
        self.reserved.append(worst_case)

    def settle(self, reservation, cost, usage=None, *, estimated=False):
        self.settled.append(cost)

    def settle_failed(self, reservation, failed, pause):
        self.settled.append(failed.cost)

    wait = is_probing = heard_from = lambda *arguments: None


@pytest.fixture
def payer():
    return Payer()


@pytest.fixture
def connect(payer):
    opened = []

    def connect(name, **entries):
        routing = Routing(provider="local", options=ModelOptions(providers=entries), prices={f"{name}:m": PRICE})
        route = routing.route(f"{name}:m", "low")
        opened.append(provider := PROVIDERS.new(route.sent_by or name))
        return MeteredModel(route, provider, payer, Health(), Patience(30, 0, 1), Stopwatch(), lambda _: None)

    yield connect
    for provider in opened:
        provider.close()


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_three_steps_with_reasoning_are_billed_rightly(model, connect, payer, name, is_streamed):
    model.script, metered, deltas = stand_in(RULES[name]), connect(name), []
    shown = [Text(text="See."), Image.of(b"pixels")]
    messages = [SystemMessage(text="Look twice."), UserMessage(content=shown)]
    for _ in range(3):
        prompt = Prompt(messages=messages, tools=[LOOK], output_schema=SCHEMA)
        reply = metered.complete(prompt, deltas.append if is_streamed else None)
        messages += [reply, *(ToolResult(call_id=call.id, name="look", content=shown) for call in reply.tool_calls)]
    assert (reply.text, reply.finish_reason) == (ANSWER, "stop")
    assert payer.settled == [CALL_COST] * 3
    assert bool(deltas) == is_streamed
    last = model.requests[-1]
    assert json.dumps(last.body).count(shown[1].base64) == 3
    assert [value.removeprefix("Bearer ") for value in last.headers.values() if "key-of" in value] == [f"key-of-{name}"]


@pytest.mark.parametrize("failure", [refuse(429), refuse(500), HANG_UP], ids=["429", "500", "dropped"])
@pytest.mark.parametrize("name", RULES)
def test_one_reservation_is_one_request(model, connect, payer, name, failure):
    model.script = lambda request: failure
    with suppress(ProviderFault, Interruption):
        connect(name).complete(HELLO)
    assert len(model.requests) == len(payer.reserved) == len(payer.settled) > 1
    assert payer.settled == (payer.reserved if failure is HANG_UP else [0] * len(payer.reserved))


def test_the_newer_cap_is_remembered(model, connect):
    complaint = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    model.script = lambda request: refuse(400, complaint) if "max_tokens" in request.body else say("Hi")
    metered = connect("vllm")
    assert [metered.complete(HELLO).text for _ in range(2)] == ["Hi", "Hi"]
    assert len(model.requests) == 3


def test_a_judge_does_without_a_schema_that_is_refused(model, connect):
    model.script = lambda request: refuse(400, "No response_format.") if "response_format" in request.body else "Hi"
    optional = Prompt(messages=HELLO.messages, output_schema=SCHEMA, schema_is_optional=True)
    assert connect("vllm").complete(optional).text == "Hi"
    assert len(model.requests) == 2


def test_openrouter_is_held_to_the_reserved_rates(model, connect):
    model.script = lambda request: "Hi"
    connect("openrouter").complete(Prompt(messages=HELLO.messages, extra_body={"provider": {"sort": "latency"}}))
    assert model.requests[0].body["provider"] == {"sort": "latency", "max_price": {"prompt": 1, "completion": 2}}


def test_an_error_is_charged_for_its_usage(model, connect, payer):
    replies = [say("Hi"), Reply({"error": {"message": "The host failed.", "code": 502}, "usage": USAGE})]
    model.script = lambda request: replies.pop()
    connect("openrouter").complete(HELLO)
    assert payer.settled == [200_000, 200_000]


@pytest.mark.parametrize("name", ONE_OF_EACH_FORMAT)
def test_an_image_is_reserved_by_its_tokens(model, connect, payer, name):
    model.script = stand_in(RULES[name])
    connect(name).complete(Prompt(messages=[UserMessage(content=[Image.of(bytes(10**6))])], max_output_tokens=1))
    assert 16_384_000 < payer.reserved[0] < 17_000_000


def test_the_dearest_hour_is_reserved_and_the_real_one_charged():
    price, usage = published_price("deepseek-chat", "deepseek"), Usage(input=1000, output=1000)
    costs = {price.cost(usage, datetime(2027, 1, 1, hour, tzinfo=UTC)) for hour in range(24)}
    assert len(costs) > 1
    assert price.worst_case(1000, 1000) == max(costs)


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_stream_that_breaks_off_is_no_reply(model, connect, payer, name):
    def break_off_once(request):
        reply = stand_in(RULES[name])(request)
        return replace(reply, body=reply.body.rpartition("data:")[0]) if len(model.requests) == 1 else reply

    model.script, deltas = break_off_once, []
    connect(name).complete(Prompt(messages=HELLO.messages, tools=[LOOK]), deltas.append)
    assert payer.settled == [payer.reserved[0], CALL_COST]
    assert [delta.kind for delta in deltas] == ["reasoning", "restart", "reasoning"]


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_an_entry_gets_its_own_key_and_nothing_of_another_service(model, connect, monkeypatch, api):
    ambient = ("OPENAI_ORG_ID", "OPENAI_ADMIN_KEY", "ANTHROPIC_AUTH_TOKEN")
    for name in (*ambient, "OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway: key-of-a-stranger")
    monkeypatch.setenv("GPU_KEY", "key-of-gpu")
    entry = ProviderEntry(base_url=model.url, api=api, key_env="GPU_KEY", query={"api-version": "1"})
    model.script = stand_in(Rules(api))
    connect("gpu", gpu=entry).complete(HELLO)
    (request,) = model.requests
    assert [value.removeprefix("Bearer ") for value in request.headers.values() if "key-of" in value] == ["key-of-gpu"]
    assert request.path.endswith("?api-version=1")


def test_an_entry_keeps_the_rules_of_the_provider_that_it_is_named_for(model, connect):
    model.script = stand_in(RULES["openrouter"])
    connect("openrouter", openrouter=ProviderEntry(base_url=model.url, headers={"X-Title": "Ours"})).complete(HELLO)
    assert model.requests[0].headers["x-title"] == "Ours"


def test_a_setting_that_a_format_lacks_is_not_dropped_in_silence(model, connect):
    with pytest.raises(PauseJob, match="takes no seed"):
        connect("anthropic").complete(Prompt(messages=HELLO.messages, seed=1))
    assert not model.requests


def test_which_providers_have_keys(model, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY")
    entries = {
        name: ProviderEntry(base_url=model.url, key_env=key)
        for name, key in (("gpu", "XAI_API_KEY"), ("vllm", "UNSET"))
    }
    assert {"openai", "groq", "gpu", "vllm"} & {*keyed_providers(entries)} == {"openai", "gpu"}
