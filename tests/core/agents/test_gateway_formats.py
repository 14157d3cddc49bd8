"""The real SDKs on one side of the gateway, and on the other a stand-in that wants its own reasoning back."""

import random
from contextlib import suppress
from types import SimpleNamespace

import anthropic
import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from machine_core import Run, tool_calls
from machine_core.agents.gateway.chat import ServedChat
from machine_core.agents.gateway.messages import ServedMessages
from machine_core.agents.gateway.responses import ServedResponses
from machine_core.agents.gateway.transcript import Transcript
from machine_core.agents.gateway.wire import Unsupported
from machine_core.improve.train.examples import examples_as_sent
from machine_core.models.prompt import Prompt, ToolChoice, ToolSchema
from machine_core.models.providers import messages as messages
from machine_core.models.providers import responses as responses
from machine_core.models.providers.chat import wire as chat
from machine_core.records.messages import (
    AssistantMessage,
    Image,
    SystemMessage,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from machine_core.records.steps import prompts_sent
from tests.support.gateway import context_for, served
from tests.support.services import ANSWER, RULES, point_at, stand_in

LOOK = {"name": "look", "parameters": {"type": "object", "properties": {}}}
ASKED = {"role": "user", "content": "Look twice."}


def on_chat(gateway, stream):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.token) as client:
        asked = {"model": "any", "messages": [ASKED], "tools": [{"type": "function", "function": LOOK}]}
        while True:
            if stream:
                with client.chat.completions.stream(**asked, stream_options={"include_usage": True}) as events:
                    whole = events.until_done().current_completion_snapshot
            else:
                whole = ChatCompletion.model_validate(client.chat.completions.create(**asked).to_dict())
            if not (reply := whole.choices[0].message).tool_calls:
                return reply.content
            asked["messages"] += [
                reply.to_dict(),
                {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "seen"},
            ]


def on_responses(gateway, stream):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=gateway.token) as client:
        asked = {"model": "any", "input": ASKED["content"], "tools": [{"type": "function", **LOOK}]}
        while True:
            if stream:
                with client.responses.stream(**asked) as events:
                    whole = events.get_final_response()
            else:
                whole = Response.model_validate(client.responses.create(**asked).to_dict())
            if (call := whole.output[-1]).type != "function_call":
                return whole.output_text
            result = {"type": "function_call_output", "call_id": call.call_id, "output": "seen"}
            asked |= {"previous_response_id": whole.id, "input": [result]}


def on_messages(gateway, stream):
    with anthropic.Anthropic(base_url=gateway.url, api_key=gateway.token) as client:
        tools = [{"name": "look", "input_schema": LOOK["parameters"]}]
        asked = {"model": "any", "max_tokens": 500, "messages": [ASKED], "tools": tools}
        while True:
            if stream:
                with client.messages.stream(**asked) as events:
                    whole = events.get_final_message()
            else:
                whole = anthropic.types.Message.model_validate(client.messages.create(**asked).to_dict())
            if whole.stop_reason != "tool_use":
                return whole.content[0].text
            result = {"type": "tool_result", "tool_use_id": whole.content[-1].id, "content": "seen"}
            asked["messages"] += [
                {"role": "assistant", "content": whole.content},
                {"role": "user", "content": [result]},
            ]


OWN_FORMATS = [(on_chat, "gemini"), (on_chat, "openai"), (on_responses, "openai"), (on_messages, "anthropic")]
PAIRS = [(agent, name) for agent in (on_chat, on_responses, on_messages) for name in ("gemini", "openai", "anthropic")]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("agent", "provider"), [pair for pair in PAIRS if pair not in OWN_FORMATS])
def test_a_translated_request_has_the_providers_reasoning_sent_back(model, monkeypatch, agent, stream, provider):
    point_at(model, monkeypatch)
    model.script = stand_in(RULES[provider])
    run = served(lambda gateway: agent(gateway, stream), provider)
    assert (run.output, [use.result for use in tool_calls(run, "look")]) == (ANSWER, ["seen", "seen"])
    assert [example.messages for example in examples_as_sent(run)] == [run.trajectory[1:]]


FORMATS = [(chat, ServedChat), (responses, ServedResponses), (messages, ServedMessages)]
RICH = Prompt(
    messages=[
        SystemMessage(text="Be brief."),
        UserMessage(content=[Text(text="What is it?"), Image.of(b"png")]),
        AssistantMessage(text="Looking.", tool_calls=[ToolCall(id="c", name="look", arguments='{"at": "é"}')]),
        ToolResult(call_id="c", name="", text="A cat."),
    ],
    tools=[ToolSchema(name="look", description="Look.", input_schema=LOOK["parameters"])],
    output_schema={"type": "array"},
    parallel_tool_calls=False,
    temperature=0,
    top_p=0.5,
    max_output_tokens=77,
)


@pytest.mark.parametrize("choice", [None, "none", "required", ToolChoice(name="look")])
@pytest.mark.parametrize(("wire", "format"), FORMATS)
def test_a_request_reads_back_as_the_prompt_that_wrote_it(wire, format, choice):
    prompt = RICH.model_copy(update={"tool_choice": choice, "parallel_tool_calls": choice == "none"})
    read = format().read(body := wire.request_body("m", prompt))
    read = read.model_copy(update={"tool_choice": None if read.tool_choice == "auto" else read.tool_choice})
    differing = {"schema_settings": True, "messages": {3: {"is_unmarked"}}}
    assert read.model_dump(exclude=differing) == prompt.model_dump(exclude=differing) and not [*format().lost(body)]


def damaged(value, chance):
    if chance.random() < 0.04:
        return chance.choice([None, 0, -1, "", "x", [], [None], {}, {"type": "x"}])
    if isinstance(value, dict):
        return {name: damaged(one, chance) for name, one in value.items() if chance.random() > 0.02}
    return [damaged(one, chance) for one in value] if isinstance(value, list) else value


@pytest.mark.parametrize(("wire", "format"), FORMATS)
def test_a_damaged_request_raises_only_what_the_gateway_answers_for(wire, format):
    chance, read = random.Random(1), []
    for _ in range(300):
        with suppress(Unsupported, LookupError, TypeError, AttributeError, ValueError):
            body = damaged(wire.request_body("m", RICH), chance)
            read.append([format().read(body).model_dump_json(), *format().lost(body)])
    assert 0 < len(read) < 300


@pytest.mark.parametrize("body", [None, {"passed on": "with the model's own ids"}])
@pytest.mark.parametrize("seed", range(10))
def test_every_prompt_is_rebuilt_from_the_stored_run_however_the_agent_edits_its_history(seed, body):
    chance, context, sent = random.Random(seed), context_for(), []
    transcript, talks = Transcript(context), [[SystemMessage(text=name), UserMessage(text="Go.")] for name in "ab"]
    for step in range(30):
        talk = chance.choice(talks)
        if chance.random() < 0.2:
            del talk[2 : chance.randrange(2, len(talk) + 1, 2)]
        prompt = Prompt(messages=transcript.hear(talk), tools=RICH.tools)
        calls = [ToolCall(id="same", name="look", arguments="{}")]
        call = SimpleNamespace(prompt=prompt, digest="", is_mapped=False)
        told = transcript.add(call, AssistantMessage(text=f"Step {step}.", tool_calls=calls, body=body)).message
        talk += [told, ToolResult(call_id=told.tool_calls[0].id, name="", text=f"Result {step}.")]
        sent.append(prompt.messages)

    stored = Run.model_validate_json(text := context.run.model_dump_json())
    assert [prompt for prompt, _ in prompts_sent(stored.trajectory).values()] == sent
    assert text.count("Step 0.") == 1 and text.count("Look.") == 1
    assert all(use.result in ("", f"Result {step}.") for step, use in enumerate(tool_calls(stored)))
    learned = (one.messages[-1].text for example in examples_as_sent(stored) for one in example.turns())
    assert sorted(learned) == sorted(f"Step {step}." for step in range(30))
