"""An agent's request reaches a provider of its own format as it was written, and any other whole or not at all."""

import json
import threading
from types import SimpleNamespace

import anthropic
import openai
import pytest

from machine_core import Run
from machine_core.records.faults import Defer, PauseJob
from tests.support import streams
from tests.support.all_formats import KEY, as_written, speaking
from tests.support.gateway import Reservations, served
from tests.support.model_server import say
from tests.support.services import point_at

SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
ASKED = {"role": "user", "content": "Look twice."}
MARK = {"cache_control": {"type": "ephemeral"}}


@pytest.fixture(autouse=True)
def stand_in(model, monkeypatch):
    point_at(model, monkeypatch)
    for name in ("OPENAI", "ANTHROPIC", "GROQ"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    speaking(model, lambda asked: ("look", {}) if asked.tools and asked.results < 2 else "Seen.")


def client(gateway, kind=openai.OpenAI):
    return kind(base_url=gateway.url + "/v1" * (kind is openai.OpenAI), api_key=gateway.token, max_retries=0)


def on_chat(gateway, stream):
    tools = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA, "strict": True}}]
    asked = {"model": "theirs", "tools": tools, "stop": "END", "top_p": 0, "presence_penalty": 0.5, "logprobs": True}
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Look."}]}, ASKED | {"name": "ann"}]
    with client(gateway) as api:
        while True:
            if stream:
                with api.chat.completions.stream(messages=messages, **asked) as events:
                    reply = events.get_final_completion().choices[0].message
            else:
                reply = api.chat.completions.create(messages=messages, **asked).choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages += [reply.to_dict(), {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "seen"}]


def on_responses(gateway, stream):
    """It leaves the model's reasoning out of its history, and that must stay out."""
    tools = [{"type": "function", "name": "look", "parameters": SCHEMA, "strict": True}]
    asked = {"model": "theirs", "tools": tools, "reasoning": {"summary": "auto"}, "truncation": "auto"}
    items = [ASKED]
    with client(gateway) as api:
        while True:
            if stream:
                with api.responses.stream(input=items, **asked) as events:
                    whole = events.get_final_response()
            else:
                whole = api.responses.create(input=items, **asked)
            if (call := whole.output[-1]).type != "function_call":
                return whole.output_text
            items += [call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": "seen"}]


def on_messages(gateway, stream):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "A cat."}}
    asked = {"model": "theirs", "max_tokens": 20_000, "thinking": {"type": "enabled", "budget_tokens": 16_000}}
    asked |= {"system": [{"type": "text", "text": "Look.", **MARK}], "extra_body": {"top_k": 5}, "timeout": 30}
    asked |= {"tools": [{"name": "look", "input_schema": SCHEMA, "strict": True, **MARK}]}
    messages, beta = [{"role": "user", "content": [document]}], {"anthropic-beta": "interleaved-thinking"}
    with client(gateway, anthropic.Anthropic) as api:
        while True:
            if stream:
                with api.messages.stream(messages=messages, extra_headers=beta, **asked) as events:
                    whole = events.get_final_message()
            else:
                whole = api.messages.create(messages=messages, extra_headers=beta, **asked)
            if whole.stop_reason != "tool_use":
                return whole.content[-1].text
            result = {"type": "tool_result", "tool_use_id": whole.content[-1].id, "content": "seen"}
            messages += [{"role": "assistant", "content": whole.content}, {"role": "user", "content": [result]}]


AGENTS = [(on_chat, "groq"), (on_chat, "openai"), (on_responses, "openai"), (on_messages, "anthropic")]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("agent", "provider"), AGENTS)
def test_the_provider_gets_the_same_with_us_as_without_and_a_second_attempt_is_free(model, agent, provider, stream):
    assert agent(SimpleNamespace(url=model.url.removesuffix("/v1"), token=KEY), stream) == "Seen."
    run = served(lambda gateway: agent(gateway, stream), provider)

    tier = {"service_tier": "default"} if provider == "openai" else {}
    straight, through_us = model.requests[:3], model.requests[3:]
    assert [as_written(one) for one in through_us] == [as_written(one) | tier for one in straight]
    assert (run.output, run.cost, [one.text for one in run.tool_results]) == ("Seen.", 450, ["seen", "seen"])

    again = served(lambda gateway: agent(gateway, stream), provider, Run.model_validate_json(run.model_dump_json()))
    again.forget_bodies()
    assert (again.output, again.cost, again.earlier_attempts, len(model.requests)) == ("Seen.", 450, [], 6)


@pytest.mark.parametrize(
    ("agent", "provider", "named"),
    [
        (on_chat, "anthropic", "`presence_penalty`, `logprobs`, a message's `name`"),
        (on_responses, "groq", "`truncation`"),
        (on_messages, "openai", "`top_k`, a thinking budget, content of type document"),
    ],
)
def test_what_a_translation_would_lose_is_refused_by_name(model, agent, provider, named):
    with pytest.raises(PauseJob) as pause:
        served(lambda gateway: swallowed(agent, gateway, False), provider)
    assert all(name in str(pause.value) for name in named.split(", ")) and not model.requests


def swallowed(agent, *arguments):
    try:
        return agent(*arguments)
    except (openai.APIError, anthropic.APIError):
        return "Sorry."


def asking(**body):
    def agent(gateway):
        with client(gateway) as api:
            path = "/responses" if "input" in body else "/chat/completions"
            return json.dumps(api.post(path, body={"model": "theirs", **body}, cast_to=object))

    return lambda gateway: swallowed(agent, gateway)


def test_a_translation_carries_strictness_as_the_agent_set_it(model):
    tools = [{"type": "function", "name": "look", "parameters": SCHEMA, "strict": True}]
    form = {"name": "found", "schema": SCHEMA, "strict": False}
    served(asking(input="Go.", tools=tools, text={"format": {"type": "json_schema", **form}}), "groq")
    body = model.requests[0].body
    assert body["tools"][0]["function"]["strict"] is True and body["response_format"]["json_schema"] == form


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"input": "Go.", "tools": [{"type": "web_search"}]}, "the provider's own tool web_search"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]}, "input_file"),
        ({"input": "Go.", "conversation": "c"}, "`conversation`"),
        ({"messages": [ASKED], "n": 2, "stream": True}, "`n` above 1 in a stream"),
        ({"messages": [ASKED], "speed": "fast"}, "`speed`"),
    ],
)
def test_what_no_reservation_bounds_is_refused_by_name(model, body, named):
    with pytest.raises(PauseJob, match=named):
        served(asking(**body), "openai")
    assert not model.requests


def test_the_reservation_covers_every_choice_and_what_the_provider_has_stored(model):
    def agent(gateway):
        with client(gateway) as api:
            api.chat.completions.create(model="theirs", messages=[ASKED], n=3, max_tokens=1000, service_tier="priority")
            first = api.responses.create(model="theirs", input="One.", max_output_tokens=60)
            api.responses.create(model="theirs", input="Two.", max_output_tokens=60, previous_response_id=first.id)
        return "Done."

    served(agent, "openai", meter=(reserved := Reservations()))
    sizes = [int(request.headers["content-length"]) for request in model.requests]
    assert reserved == [sizes[0] + 3000, sizes[1] + 60, sizes[2] + 60 + 150]
    assert model.requests[0].body["service_tier"] == "default" and model.requests[2].body["input"] == "Two."


@pytest.mark.parametrize(
    ("asked", "settings", "sent"),
    [
        ({}, {}, {"max_tokens": 8192}),
        ({"max_completion_tokens": 30_000, "temperature": 1}, {}, {"max_tokens": 30_000, "temperature": 1}),
        ({"max_tokens": 300, "seed": 1}, {"max_output_tokens": 99, "seed": 2}, {"max_tokens": 99, "seed": 2}),
    ],
)
def test_only_what_the_machine_states_replaces_what_the_agent_asks_for(model, asked, settings, sent):
    served(asking(messages=[ASKED], **asked), "groq", **settings)
    assert model.requests[0].body == {"model": "m", "messages": [ASKED], **sent}


def reading(heard, enough=None):
    def agent(gateway):
        said = ""
        with client(gateway) as api, api.chat.completions.create(model="x", messages=[ASKED], stream=True) as chunks:
            for chunk in chunks:
                said += chunk.choices[0].delta.content or ""
                heard.set()
                if said == enough:
                    break
        return said

    return lambda gateway: swallowed(agent, gateway)


def in_two_parts(heard, second):
    yield streams.piece(content="One.")
    assert heard.wait(30)
    yield second


@pytest.mark.parametrize("enough", [None, "One."])
def test_a_stream_arrives_as_the_provider_sends_it_and_is_billed_exactly_if_the_agent_leaves(model, enough):
    heard = threading.Event()
    model.script = lambda _: streams.streamed(in_two_parts(heard, streams.piece(content="Two.") + streams.ending()))
    run = served(reading(heard, enough), "groq")
    assert (run.output, run.cost, run.replies[0].text) == (enough or "One.Two.", 150, "One.Two.")


def test_an_agent_that_has_read_half_of_a_broken_reply_starts_again_with_the_whole_one(model):
    heard, run = threading.Event(), Run(input="Go.")
    replies = iter([streams.streamed(in_two_parts(heard, b"")), streams.words("Whole.")])
    model.script = lambda _: next(replies)
    with pytest.raises(Defer):
        served(reading(heard), "groq", run)
    assert (served(reading(heard), "groq", run).output, len(model.requests)) == ("Whole.", 2)


def test_a_server_that_cannot_stream_has_its_reply_streamed_whole(model):
    model.script = lambda _: say("Whole.")
    assert served(reading(threading.Event()), "groq").output == "Whole."
