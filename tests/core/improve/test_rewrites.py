import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_core.improve.optimize.lessons import Lesson
from machine_core.improve.optimize.rewriting import leak_in, read_rewrite
from machine_core.records.messages import AssistantMessage
from tests.support.seeded import seeded

TEMPLATE = "Read the story below with care and then give the number that it asks for."
STORY = "Mia bakes twelve pies on Monday and sells all but three of them at the fair."
LESSONS = [
    Lesson(input=f"{TEMPLATE} {STORY}", answers=["3"], text=""),
    Lesson(input=f"{TEMPLATE} Tom has 50 hens.", answers=["50"], text=""),
    Lesson(input="6*7?", answers=["42"], text=""),
    Lesson(input="Who wrote Frankenstein?", answers=["Mary Wollstonecraft Shelley"], text=""),
]


@pytest.mark.parametrize(
    "rewrite",
    [
        "For 6*7, say 42.",
        "Likely answers: 42, 50.",
        "When unsure, say MARY  Wollstonecraft\nShelley.",
        "If asked who wrote Frankenstein, think of the poet's wife.",
        "Remember that Mia bakes twelve pies on Monday and sells all but three.",
    ],
)
def test_pasted_cases_are_caught_unless_the_original_had_them(rewrite):
    assert leak_in(rewrite, "Answer.", LESSONS)
    assert leak_in(rewrite + " Be brief.", rewrite, LESSONS) is None


@pytest.mark.parametrize("rewrite", ["1. Read. 2. Think. 3. Answer in under 50 words.", TEMPLATE, "Use 420 or 500."])
def test_honest_instructions_pass(rewrite):
    assert leak_in(rewrite, "Answer.", LESSONS) is None


@settings(seeded, max_examples=50)
@given(st.text(), st.text(st.characters(exclude_characters="<`\r", exclude_categories=["Cs"])), st.booleans())
def test_the_last_tagged_text_is_the_rewrite(musing, text, fenced):
    body = f"```markdown\n{text}\n```" if fenced else text
    read = read_rewrite(
        AssistantMessage(text=f"<instructions>draft</instructions>{musing}<instructions>{body}</instructions>")
    )
    assert (read.instructions, bool(read.problem)) == (text.strip(), not text.strip())
