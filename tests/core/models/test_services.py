"""Every provider against a stand-in that keeps its rules."""

import json
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from machine_core.models.prompt import Prompt
from machine_core.models.published_prices import published_price
from machine_core.models.registry import keyed_providers
from machine_core.models.services import ProviderEntry
from machine_core.models.written import WrittenRequest
from machine_core.records.faults import Interruption, PauseJob, ProviderFault
from machine_core.records.messages import Image, Text, UserMessage
from machine_core.records.usage import Usage
from tests.support.metered import CALL_COST, HELLO, LOOK, look_twice
from tests.support.model_server import HANG_UP, USAGE, Reply, error, refuse, say
from tests.support.services import ANSWER, CACHED, FRESH, RULES, SCHEMA, Rules, point_at, stand_in

ONE_OF_EACH_FORMAT = ["openai", "anthropic", "gemini"]


@pytest.fixture(autouse=True)
def on_loopback(model, monkeypatch):
    point_at(model, monkeypatch)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_three_steps_with_reasoning_are_billed_rightly(model, connect, payer, name, is_streamed):
    model.script, metered, deltas = stand_in(RULES[name]), connect(name), []
    shown = [Text(text="See."), Image.of(b"pixels")]
    reply = look_twice(metered, deltas.append if is_streamed else None, shown, output_schema=SCHEMA)[-1]
    assert (reply.text, reply.finish_reason) == (ANSWER, "stop")
    assert payer.settled == [CALL_COST + (CACHED * 500 if name == "ollama" else 0)] * 3  # Ollama tells of no cache.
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


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("openrouter", {"cache_control": {"type": "ephemeral"}}),
        ("vercel", {"providerOptions": {"gateway": {"caching": "auto"}}}),
    ],
)
def test_a_reseller_is_asked_to_cache_claude_where_a_later_step_will_read_it(model, connect, payer, name, fields):
    model.script = stand_in(replace(RULES[name], caches_with=fields))
    look_twice(claude := connect(f"{name}:anthropic/claude-sonnet-5.5"))
    assert payer.settled == [CALL_COST] * 3
    claude.complete(HELLO)
    look_twice(connect(f"{name}:qwen/qwen3-8b"))
    assert not any(fields.keys() & request.body.keys() for request in model.requests[3:])


def test_openrouters_402_is_waited_out_only_if_it_gives_a_time(model, connect, payer):
    replies = [refuse(402, "Insufficient credits."), say("Hi"), refuse(402, "Insufficient credits.", Retry_After=3)]
    model.script = lambda request: replies.pop()
    assert (connect("openrouter").complete(HELLO).text, payer.waits) == ("Hi", [3])
    with pytest.raises(PauseJob, match="add credit"):
        connect("openrouter").complete(HELLO)


def test_a_price_rise_is_told_as_one(model, connect):
    model.script = lambda request: error(
        404, "No endpoints found that satisfy the max price for this request", code=404
    )
    with pytest.raises(PauseJob, match=r"costs more than this job's price.*prices --update") as paused:
        connect("openrouter").complete(HELLO)
    assert paused.value.code == "price_rose"


@pytest.mark.parametrize(
    ("settings", "cost"),
    [
        ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, CALL_COST + FRESH * 1000),
        ({"inference_geo": "us"}, CALL_COST * 11 // 10),
    ],
)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_long_cache_and_a_region_are_charged(model, connect, payer, settings, cost, is_streamed):
    model.script = stand_in(RULES["anthropic"])
    look_twice(connect("anthropic"), [].append if is_streamed else None, extra_body=settings)
    assert payer.settled == [cost] * 3
    assert json.dumps(model.requests[-1].body).count("cache_control") == 1


@pytest.mark.parametrize("ttl", ["5m", "1h"])
def test_the_dearest_reply_costs_what_was_reserved_even_if_the_account_chose_the_region(model, connect, payer, ttl):
    def dearest(request):
        written = {"ephemeral_1h_input_tokens": len(request.content) * (ttl == "1h")}
        usage = {"input_tokens": 0, "cache_creation_input_tokens": len(request.content), "cache_creation": written}
        usage |= {"output_tokens": request.body["max_tokens"], "inference_geo": "us"}
        return Reply({"content": [{"type": "text", "text": "Hi"}], "stop_reason": "max_tokens", "usage": usage})

    model.script = dearest
    connect("anthropic").complete(
        Prompt(messages=HELLO.messages, extra_body={"cache_control": {"type": "ephemeral", "ttl": ttl}})
    )
    assert payer.settled == payer.reserved


def test_an_outside_agents_long_cache_is_charged_though_the_reply_does_not_tell_how_long(model, connect, payer):
    part = {"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    written = WrittenRequest(api="chat", body={"messages": [{"role": "user", "content": [part]}]})
    model.script = lambda request: say("Hi", usage=USAGE | {"prompt_tokens_details": {"cache_write_tokens": 100}})
    connect("vercel").complete(Prompt(messages=HELLO.messages, written=written))
    assert payer.settled == [300_000]


@pytest.mark.parametrize("field", ["mcp_servers", "prediction", "container", "speed"])
def test_extra_body_may_not_hold_what_the_gateway_refuses(field):
    with pytest.raises(ValueError, match=f"leave out {field}"):
        Prompt(messages=[], extra_body={field: "x"})


def test_an_error_is_charged_for_its_usage(model, connect, payer):
    replies = [say("Hi"), Reply({"error": {"message": "The host failed.", "code": 502}, "usage": USAGE})]
    model.script = lambda request: replies.pop()
    connect("openrouter").complete(HELLO)
    assert payer.settled == [200_000, 200_000]


@pytest.mark.parametrize("name", ONE_OF_EACH_FORMAT)
def test_an_image_is_reserved_by_its_tokens(model, connect, payer, name):
    model.script = stand_in(RULES[name])
    connect(name).complete(Prompt(messages=[UserMessage(content=[Image.of(bytes(10**6))])], max_output_tokens=1))
    assert 16_384_000 < payer.reserved[0] < 18_500_000


def test_the_dearest_hour_is_reserved_and_the_real_one_charged():
    price, usage = published_price("deepseek-chat-v3-0324", "deepseek"), Usage(input=1000, output=1000)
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
