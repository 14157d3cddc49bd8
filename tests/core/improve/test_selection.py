import pytest

from machine_core import AssistantMessage, Criterion, Image, Run, SystemMessage, UserMessage, check, define_machine
from machine_core.improve.train.examples import ScoredRun, examples_for
from machine_core.records.messages import Text

MACHINE = define_machine(
    name="m", intent="Test.", instructions="Go.", rubric={"a": Criterion("A.")}, evaluator={"a": check("a", bool)}
)
ASKED = UserMessage(text="Which?")


def scored(answer, score=1, said=(ASKED,), **more):
    trajectory = [SystemMessage(text="Go."), *said, AssistantMessage(text=answer)]
    return ScoredRun(run=Run(input=ASKED.text, trajectory=trajectory, stop_reason="finished", **more), score=score)


def best_answers(*runs):
    return [example.messages[-1].text for example in examples_for(MACHINE, lambda: runs, [], best=True)]


@pytest.mark.parametrize(
    "case",
    [
        lambda word: {"said": [UserMessage(content=[Text(text=ASKED.text), Image(url=f"https://a.test/{word}.png")])]},
        lambda word: {"history": [UserMessage(text=word), AssistantMessage(text="I see.")]},
        lambda word: {"said": [ASKED, AssistantMessage(text="Of what?"), UserMessage(text=word)]},
    ],
    ids=["image", "history", "follow-up"],
)
def test_cases_that_share_their_words_each_keep_their_best_run(case):
    runs = [scored("Dog?", 0.5, **case("dog")), scored("Dog.", **case("dog")), scored("Cat.", **case("cat"))]
    assert best_answers(*runs) == ["Dog.", "Cat."]


def test_conversations_from_one_brief_are_one_case():
    talks = (
        scored(words, score, [UserMessage(text=words)], counterpart=Run(input=ASKED.text))
        for words, score in [("Hi.", 0.5), ("Hello.", 1)]
    )
    assert best_answers(*talks) == ["Hello."]


def test_a_cases_system_message_is_learned_as_it_was_sent():
    history = [SystemMessage(text="In French."), UserMessage(text="One."), AssistantMessage(text="Un.")]
    (example,) = examples_for(MACHINE, lambda: [scored("Deux.", history=history)], [])
    (turn,) = example.turns()
    assert [message.text for message in turn.messages] == ["Go.\n\nIn French.", "One.", "Un.", "Which?", "Deux."]
