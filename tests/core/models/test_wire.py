"""Reading real servers' replies."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core.models.prompt import Prompt
from machine_core.models.providers.chat.wire import decode_completion, decode_usage
from machine_core.models.refusals import refusal
from machine_core.models.route import Route
from machine_core.records.usage import Usage
from tests.support.seeded import seeded

ROUTE = Route(provider="openai", model="m", base_url="http://127.0.0.1:1")
counts = st.integers(0, 10**6)


def recorded(data, name):
    return json.loads((data / "wire" / f"{name}.json").read_bytes())


def test_llama_cpp_s_recorded_replies(data):
    def read(name):
        return decode_completion(recorded(data, name))

    assert read("normal").message.text == "The capital of France is Paris."
    assert read("cached").usage == Usage(input=1, cache_read=36, output=8)
    assert read("length").message.finish_reason == "length"
    assert (read("reasoning").message.text, read("reasoning").message.reasoning) == ("", "3 plus 4 equals 7.")
    assert json.loads(read("tool_call").message.tool_calls[0].arguments) == {"text": "one two three"}
    assert read("tool_cutoff").message.tool_calls[0].arguments == '{"text": "one two three'
    assert refusal(ROUTE, 400, recorded(data, "overflow"), {}).kind == "context_full"


@pytest.mark.parametrize(
    "message",
    [
        {"content": "Yes.", "reasoning": "Hmm."},
        {"content": "Yes.", "reasoning_content": "Hmm."},
        {"content": "<think>\nHmm.\n</think>\n\nYes."},
        {"content": "[THINK]Hmm.[/THINK]Yes."},
        {"content": "Hmm.[/THINK]\nYes."},
        {"content": "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Yes."},
        {"content": "<|start|>assistant<|channel|>analysis<|message|>Hmm.<|channel|>final<|message|>Yes.<|return|>"},
        {"content": "<|channel|>analysis<|message|>Hmm.<|end|><|channel|>final <|constrain|>json<|message|>Yes."},
        {"content": "<|channel|>final<|message|>Yes.", "reasoning": "Hmm."},
        {"content": "analysisHmm.assistantfinalYes."},
        {"content": [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "Yes."}]},
    ],
)
def test_reasoning_is_kept_apart_in_every_dialect(message):
    reply = decode_completion({"choices": [{"message": message}]}).message
    assert (reply.text, reply.reasoning) == ("Yes.", "Hmm.")


@pytest.mark.parametrize("opening", ["<think>", "[THINK]", "<|channel|>analysis<|message|>"])
def test_reasoning_that_never_ends_leaves_no_reply(opening):
    reply = decode_completion({"choices": [{"message": {"content": f"{opening}Answer: 4"}}]}).message
    assert (reply.text, reply.reasoning) == ("", "Answer: 4")


@pytest.mark.parametrize(
    "text", ["It ends with `[/THINK]`.", "Write [THINK]so[/THINK].", "analysis of <|channel|>final"]
)
def test_a_reply_may_speak_of_the_tags(text):
    assert decode_completion({"choices": [{"message": {"content": text}}]}).message.text == text


def test_reasoning_goes_back_unchanged_with_tool_calls():
    extras = {"reasoning_details": [{"data": "opaque"}], "reasoning_content": "Hmm."}
    call = {"function": {"name": "f", "arguments": {"x": 1}}}
    reply = decode_completion({"choices": [{"message": {**extras, "tool_calls": [call]}}]}).message
    (sent,) = json.loads(ROUTE.sender.encode(ROUTE, Prompt(messages=[reply]), stream=False))["messages"]
    assert extras.items() <= sent.items()
    assert sent["tool_calls"][0]["function"]["arguments"] == '{"x": 1}'


@seeded
@given(counts, counts, counts, st.integers(1, 10**6))
def test_usage_is_split_the_same_whoever_reports_it(uncached, read, write, output):
    prompt, expected = uncached + read + write, Usage(input=uncached, cache_read=read, cache_write=write, output=output)
    total = {"completion_tokens": output, "total_tokens": prompt + output}
    on_top = {"cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    inside = {"prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": write}}
    assert decode_usage({"prompt_tokens": prompt, **inside, **total}) == expected
    assert decode_usage({"prompt_tokens": uncached, **on_top, **total}) == expected
    assert decode_usage({"input_tokens": uncached, "output_tokens": output, **on_top}) == expected


def test_what_is_unreported_is_not_zero():
    assert decode_usage({"prompt_tokens": 9, "completion_tokens": 1}).cache_read is None
    assert decode_usage({"prompt_tokens": 9, "completion_tokens": 1, "prompt_cache_hit_tokens": 4}).input == 5
    for unusable in ({}, {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": -1, "completion_tokens": "2"}):
        assert decode_usage(unusable) is None
