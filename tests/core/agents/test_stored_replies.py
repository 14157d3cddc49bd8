"""Which repeated requests get a reply that was paid for before."""

import random
import uuid
from datetime import datetime, timedelta

import pytest

from machine_core import AssistantMessage, Run
from machine_core.agents.gateway.stored_replies import StoredReplies
from machine_core.records.messages import ModelRequest, SentPrompt, SystemMessage, ToolResult, UserMessage

KINDS = {"system": SystemMessage, "user": UserMessage, "tool": lambda text: ToolResult(call_id="", name="", text=text)}


def stored(role, replies, input="Go."):
    """`replies` gives each one by the text of its request."""
    attempt = [
        AssistantMessage(
            text=reply,
            request=ModelRequest(model="m", started=number, ended=number),
            sent=SentPrompt(digest="settings", added=[KINDS[role](text=asked)]),
        )
        for number, (asked, reply) in enumerate(replies.items())
    ]
    found = StoredReplies(Run(input=input, earlier_attempts=[attempt]))
    return lambda text, digest="settings": getattr(found.step([KINDS[role](text=text)], digest), "text", None)


FORMS = ["%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S+00:00", "%A, %B %d, %Y", "%d %B %Y, %I:%M %p", "%d/%m/%Y", "%s"]


@pytest.mark.parametrize("seed", range(20))
def test_the_time_and_a_random_id_in_the_instructions_make_no_other_request(seed):
    chance = random.Random(seed)

    def instructions(form):
        now, session = datetime(2027, 1, 1) + timedelta(chance.uniform(0, 400)), uuid.UUID(int=chance.getrandbits(128))
        return f"It is {now.strftime(form)}. Session {session}, trace {session.hex}, ticket {chance.random()}. Help."

    for form in FORMS:
        assert stored("system", {instructions(form): "Yes."})(instructions(form)) == "Yes.", form


@pytest.mark.parametrize(
    ("role", "before", "after", "is_reused"),
    [
        ("tool", "Ran 2 tests in 0.013s", "Ran 2 tests in 0.009s", True),
        ("tool", "Ran 2 tests in 0.013s", "Ran 3 tests in 0.013s", False),
        ("tool", "It costs 1.50.", "It costs 1.75.", False),
        ("user", "[2027-01-01 09:00:01] Hello.", "[2027-01-02 10:30:00] Hello.", True),
        ("user", "Is 2027-03-01 a holiday?", "Is 2027-03-02 a holiday?", False),
        ("user", "What is 123456 + 1?", "What is 123457 + 1?", False),
        ("system", "Summarize chapter_01.", "Summarize chapter_02.", False),
        ("system", "The price is 30.", "The price is 40.", False),
    ],
)
def test_only_passing_details_may_differ(role, before, after, is_reused):
    assert (stored(role, {before: "Yes."})(after) == "Yes.") == is_reused


def test_a_detail_that_the_case_or_the_model_names_is_meant():
    assert stored("system", {"Today is 2027-01-01.": "It is 2027-01-01."})("Today is 2027-01-02.") is None
    assert stored("system", {"Order 1234567.": "Sent."}, input="Where is 7654321?")("Order 7654321.") is None


def test_each_reply_is_used_once_by_the_request_most_like_its_own():
    take = stored("system", {"At 09:00:00, file 1111111.": "One.", "At 09:00:00, file 2222222.": "Two."})
    assert take("At 10:00:00, file 2222222.", "other settings") is None
    assert [take(f"At 10:00:00, file {n * 7}.") for n in "211"] == ["Two.", "One.", None]
