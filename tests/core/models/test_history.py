"""What a model put on its reply goes back to it, and to no one who would refuse it."""

import json
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from machine_core.models.prompt import Prompt
from machine_core.records.messages import AssistantMessage, SystemMessage, ToolResult, UserMessage
from tests.support.metered import HELLO, LOOK, look_twice
from tests.support.model_server import Reply, say
from tests.support.seeded import seeded
from tests.support.services import ANSWER, RULES, point_at, stand_in


@pytest.fixture(autouse=True)
def on_loopback(model, monkeypatch):
    point_at(model, monkeypatch)


def follow_up(first):
    return Prompt(messages=[*HELLO.messages, first, UserMessage(text="More.")])


@pytest.mark.parametrize(
    "said",
    [
        {"content": "Hi", "reasoning": "Hm."},
        {"content": "Hi", "reasoning_content": ""},
        {"content": "Hi", "reasoning_text": "Hm.", "unheard_of": {"a": [1]}},
        {"content": "<think>Hm.</think>\n\nHi"},
    ],
)
def test_a_stored_answer_goes_back_as_it_came(model, connect, said):
    (reply := say()).body["choices"][0]["message"] = {"role": "assistant", "audio": None, **said}
    model.script, metered = lambda request: reply, connect("vllm")
    first = AssistantMessage.model_validate_json(metered.complete(HELLO).model_dump_json())
    metered.complete(follow_up(first))
    metered.complete(follow_up(first.with_text("Edited")))
    assert first.text == "Hi"
    assert model.requests[1].messages[1] == {"role": "assistant", **said}
    assert model.requests[2].messages[1]["content"] == "Edited"


def test_another_model_is_sent_only_the_words_and_the_calls(model, connect):
    model.script = stand_in(replace(RULES["gemini"], on_message={"reasoning_content": "Hm."}))
    history = look_twice(connect("gemini"))
    model.script = lambda request: "Hi"
    connect("groq").complete(Prompt(messages=[*history, UserMessage(text="More.")], tools=[LOOK]))
    sent = json.dumps(model.requests[-1].messages)
    assert (sent.count("tool_calls"), "signed" in sent, "Hm." in sent) == (2, False, False)


def test_a_field_that_its_own_server_refuses_is_left_out_from_then_on(model, connect):
    model.script = stand_in(
        replace(RULES["groq"], on_message={"reasoning": "Hm.", "channel": "a"}, refuses_back=["channel"])
    )
    assert look_twice(connect("groq"))[-1].text == ANSWER
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    "said",
    [
        "messages.1.assistant.steps: property 'messages.1.assistant.steps' is unsupported",
        "Extra inputs are not permitted, field: 'messages[1].steps'",
        [
            {
                "type": "extra_forbidden",
                "loc": ["body", "messages", 1, "assistant", "steps"],
                "msg": "Extra inputs are not permitted",
            }
        ],
    ],
)
def test_only_the_field_that_is_named_is_left_out(model, connect, said):
    (reply := say()).body["choices"][0]["message"] = {"content": "Hi", "reasoning": "Hm.", "steps": 1}
    model.script = lambda request: Reply({"detail": said}, 422) if b"steps" in request.content else reply
    metered = connect("vllm")
    metered.complete(follow_up(metered.complete(HELLO)))
    assert model.requests[-1].messages[1] == {"role": "assistant", "content": "Hi", "reasoning": "Hm."}


EDITS = st.sampled_from([None, None, "drop a result", "restore the results", "new system prompt", "new tool"])


@settings(seeded, max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(EDITS, min_size=3, max_size=7))
def test_claude_gets_all_of_its_thinking_that_is_still_valid_and_no_other(model, connect, edits):
    """The stand-in refuses both thinking that is void and the loss of any that is not."""
    model.script, claude = stand_in(RULES["anthropic"]), connect("anthropic")
    history, system, tools, dropped = [UserMessage(text="Look.")], "Be brief.", [LOOK], 0
    for step, edit in enumerate(edits):
        dropped = dropped + 1 if edit == "drop a result" else 0 if edit == "restore the results" else dropped
        system += "!" * (edit == "new system prompt")
        tools = [*tools, *[LOOK.model_copy(update={"name": f"t{step}"})] * (edit == "new tool")]
        gone = [one for one in history if isinstance(one, ToolResult)][:dropped]
        sent = [one.model_copy(update={"text": "Dropped."}) if one in gone else one for one in history]
        reply = claude.complete(Prompt(messages=[SystemMessage(text=system), *sent], tools=tools))
        results = [ToolResult(call_id=call.id, name="look", text="Seen.") for call in reply.tool_calls]
        history += [
            AssistantMessage.model_validate_json(reply.model_dump_json()),
            *(results or [UserMessage(text="On.")]),
        ]
    assert len(history) == 2 * len(edits) + 1


def test_claudes_thinking_is_left_out_after_an_edit_at_a_reseller_too(model, connect):
    details = [{"type": "reasoning.text", "text": "Hm.", "signature": "signed", "format": "anthropic-claude-v1"}]
    model.script = stand_in(replace(RULES["openrouter"], on_message={"reasoning_details": details}))
    history = look_twice(claude := connect("openrouter"))[:-1]
    history[3] = history[3].model_copy(update={"text": "Dropped."})
    model.script = lambda request: "Hi"
    claude.complete(Prompt(messages=history, tools=[LOOK]))
    assert ["reasoning_details" in one for one in model.requests[-1].messages if one["role"] == "assistant"] == [
        True,
        False,
    ]
