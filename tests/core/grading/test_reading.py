"""choice() and number() read a reply as a person would."""

import gzip
import json
from collections import Counter
from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core import choice, number
from machine_core.grading.answers import Reply
from machine_core.grading.choices import final_choice
from machine_core.grading.expected import EXPECTED
from machine_core.grading.numbers import stated_number
from tests.support.replies import disguises, verdict
from tests.support.seeded import seeded

METALS = ["lead", "tin", "gold", "zinc", "iron", "silver", "copper", "nickel", "cobalt", "sodium"]
LETTERS = ascii_uppercase[: len(METALS)]
WRAPPINGS = [
    *("{}", "**{}**", "*{}*", "__{}__", "`{}`", '"{}"', "'{}'", "“{}”", "「{}」", "({})", "[{}]", "【{}】", "${}$"),
    *(r"\({}\)", r"\[ {} \]", r"$\boxed{{{}}}$", r"\boxed{{\text{{{}}}}}", r"$\mathbf{{{}}}$", "<b>{}</b>", "**({})**"),
]
MARKINGS = [
    *(
        "Answer: {}",
        "The answer is {}.",
        "**Final answer:** {}",
        "## Answer\n\n{}",
        "<answer>{}</answer>",
        "ANSWER = {}",
    ),
    *("The answer to the question is {} because it fits.", "Answer:\n```\n{}\n```", "答案\uff1a{}", "答案是{}。"),
    *("Antwort: {}", "Die Antwort ist {}.", "Réponse : {}", "La respuesta correcta es {}.", "Ответ: {}", "정답: {}"),
    *("答えは{}です。", "उत्तर: {}"),
]
SEQUELS = [
    *("", "\n\nI hope that helps!", "\n\nQuestion: What is 2 + 5?\nAnswer: 7", "\n\nQ: Which is red?\nA: (C)"),
    "\n\nWhich of 6 metals rusts?\nAnswer: E",
]
HEDGES = ["{} or {}", "either {} or {}", "{}, or maybe {}", "{} (or {})", "{} oder {}", "{}或{}", "**{}** or **{}**"]


def picked(reply, options=METALS, **run):
    """The letter for which the reply passes; or else whether it is wrong for all, or unreadable."""
    labels = LETTERS[: len(options)]
    verdicts = {label: verdict(choice(), reply, label, metadata={"choices": options}, **run) for label in labels}
    return "".join(label for label in labels if verdicts[label] == "right") or verdicts["A"]


@pytest.mark.parametrize(
    "form",
    [
        *("The answer is X because it melts.", r"Answer: \(X\)", '"X"', "[X]", "<answer>X</answer>", '{"answer": "X"}'),
        *("most likely X", "It is most likely X.", "not Y, but X", "答案\uff1aX", "Antwort: X", "Answer X", "Option X"),
        *("Answer: X\nAnswer Y is wrong.", "The answer is not Y, but X.", "The answer is X, not Y.", "X, not Y"),
        *("Answer: X. The answer is not Y.", "Answer: X, Y is too soft.", "Answer: X, Y and Z are wrong."),
        *(
            "The answer is (X), which beats (Y) and (Z).",
            "The answer is (X) rather than (Y) or (Z).",
            "X because it melts",
        ),
        *("Answer: I think it's X.", "I would go with X.", "X is correct.", "Option X is the best answer."),
        *("Y is wrong. X is correct. Z is wrong.", "Y) no\nX) correct\nZ) no", "Answer:\nY) no\nX) correct"),
        *("Answer: Y. Wait, it's X.", "Answer: X. Were it hot, the answer would be Y.", "Answer: X seems right"),
        *("Answer: X\nA common wrong answer is Y.", "Answer: X\nIf the answer is Y, it would rust.", "#### X"),
        *('```json\n{"answer": "X", "why": "At first the answer is Y."}\n```', "Here: {'final_answer': 'X', 'p': 1}"),
        *("X\n\nY is too soft, and (Z) rusts.", "It is X, so Y is out.", "The correct option is X.", "故选X。"),
        *("Question: Which metal?\nAnswer: X", "Answer: X\nY) is too soft.", r"\boxed{Y} No. \boxed{X}"),
        *("Not Y. X.", "My choice is X.", "Vastaus: X", '{"response": "X"}', "<X>", "X is my answer", "Answer: ✅ X"),
        *(
            "The answer is Y. No wait, X.",
            "The answer is X. Some might say the answer is Y.",
            "Y) no\nX) yes\n\nX) yes",
        ),
        "Answer: I may be wrong, but it is X.",
        "The answer is X considering its weight.",
        "Answer: X obviously.",
        "Question 1: The answer is (Y)\n\nQuestion 2: The answer is (X)",
        *(
            "It cannot be (Y). That leaves X.",
            "The answer is 25% (X).",
            "答案是X\uff0c因为Y不对。",
            "Answer: option X is best",
        ),
    ],
)
def test_every_letter_is_read_alike(form):
    for place, letter in enumerate(LETTERS):
        letters = str.maketrans("XYZ", letter + LETTERS[place - 1] + LETTERS[place - 2])
        assert final_choice(Reply(form.translate(letters)), dict(zip(LETTERS, METALS, strict=True))) == (
            (letter,),
            False,
        )


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        *((reply, "wrong") for reply in ("A、C", "A) lead or B) tin", "A. soft or B. hard", "Answer: A/B", "AC")),
        *((reply, "wrong") for reply in ("Answer: lead or tin", r"\boxed{A} or \boxed{B}", "A and C are correct.")),
        *((reply, "wrong") for reply in ('{"answer": ["A", "C"]}', "Answer:\nA) lead\nC) gold", "It is A or B.")),
        *((reply, "wrong") for reply in ("The answer is (K).", "A\nB\nC\nD", "The answer is A or the answer is B")),
        *((reply, "B") for reply in ("The metal is tin.", "B) tin is the softest.")),
        *((reply, "unreadable") for reply in ("(a) Find the mass.", "Answer: $E_{cell} = 3$", "We rule out (B).")),
        *((reply, "unreadable") for reply in ("", "A metal is hard.", "I don't know.", "Answer: I am not sure.")),
        *((reply, "unreadable") for reply in ("The answer is not B.", "By the rule P(D) is small", "It is 5 °C.")),
        *((reply, "unreadable") for reply in ("(B) rusts.\nAnswer: none of them", "Answer: F = ma", "B is wrong.")),
        *((reply, "B") for reply in ("the answer is b because it melts", "Answer: tin, as it melts", "Ответ: \u0412")),
    ],
)
def test_a_hedge_is_wrong_and_no_pick_is_unreadable(reply, reading):
    assert picked(reply) == reading


@pytest.mark.parametrize(
    ("reply", "label"),
    [("Answer: B cells", "A"), ("The answer is A and B.", "C"), ("(C) A and B", "C"), ("Answer: -5", "D"), ("5", "B")],
)
def test_a_letter_in_the_text_of_a_choice_is_no_label(reply, label):
    assert picked(reply, ["B cells", "5", "A and B", "-5"]) == label


@pytest.mark.parametrize(
    ("reply", "score"), [("C", "right"), ("A and C", "right"), ("A or C", "wrong"), ("A, B and C", "wrong")]
)
def test_several_letters_pass_only_if_all_are_asserted_and_right(reply, score, monkeypatch):
    monkeypatch.setitem(EXPECTED, "one of the choices", lambda case: ["A", "C"])
    assert verdict(choice(), reply, None, metadata={"choices": METALS}) == score


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Answer: After 3 days she has 27 apples.", 27),
        ("Answer: She has 27 apples after 3 days.", 27),
        ("Answer: She has 27 apples, because each of 3 trees gave 9.", 27),
        ("She has 27 apples (9 from each of 3 trees).", 27),
        ("She has 27 apples. Shall I try 4 trees?", 27),
        ("She has 27 apples.\n\nQuestion: Tom has 5 pens. How many are left?\nAnswer: 3", 27),
        ("Answer:\n1. Each tree gives 9.\n2. So there are 27.", 9 * 3),
        ("Answer: First, take 3 trees. They give 27.", 27),
        ("Answer: 27\nThe answer is correct, as 27 / 9 = 3.", 27),
        ("Answer: 26. Wait, it should be 27.", 27),
        ("The answer is not 3, but 27.", 27),
        ("It is 27, not 3.", 27),
        ("Answer: 3 days × 9 apples = 27 apples", 27),
        ("Answer:\n\\[\n3 \\times 9\n= 27\n\\]", 27),
        ("She has 27 apples [1].\nConfidence: 0.9", 27),
        ("27\n\nEach of the 3 trees gave 9.", 27),
        ("#### 27\n\nTom has 5 pens and buys 3. How many now?\nHe has 8.\n#### 8", 27),
        ("Answer: 27. That took 3 steps.", 27),
        ("Answer: 27, 3 more than Tom.", 27),
        ('{"answer": 42, "confidence": 0.9}', 42),
        ('Here it is: {"answer": "42", "confidence": 0.9}', 42),
        ("Answer: 42\nConfidence: 90%", 42),
        ("1/3", 0.3333333333333333),
        ("0.3", 0.1 + 0.2),
        ("Answer: 1/3, or 0.33", "1/3"),
        ("Answer: 0.5 or 50%", 0.5),
        ("Answer: 90 minutes, or 1.5 hours", 90),
        ("150%", 1.5),
        ("答案是-5", -5),
        ("一共有5万个。", 50000),
        ("الجواب: \u0664\u0662\u066b\u0665", 42.5),
        ("Answer: 1\u200b234", 1234),
        ("The total—27", 27),
        *((f"Answer: {minus}5", -5) for minus in "\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d"),
    ],
)
def test_a_number_is_read(reply, expected):
    assert verdict(number(), reply, expected) == "right"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *(("12 or 15", one) for one in (12, 15)),
        *((f"Answer: {hedge}", 12) for hedge in ("12-15", "12 to 15", "12, 15", "12 pens or 15 pens", "12 and 15")),
        *((f"Answer: {hedge}", 12) for hedge in ("12~15", "12 if small, 15 if big", "12 when full, or 15 otherwise")),
        ("It is between 12 and 15.", 15),
        ("It could be 12, or it could be 15.", 15),
        ("Answer: 12. Or 15.", 12),
        ("perhaps 41, 42 or 43", 43),
        (r"\boxed{12} or \boxed{15}", 15),
        ("2500%", 25),
        ("500%", 5),
        ("\u20115", 5),
        ("0.3333", "1/3"),
        ("1000000000000000001", 10**18),
    ],
)
def test_a_number_is_wrong(reply, expected):
    assert verdict(number(), reply, expected) == "wrong"


@pytest.mark.parametrize(
    "reply", ["", "Many.", "It is not 12.", "6 + 6 = 12\nAnswer: unknown", '{"answer": null, "n": 12}']
)
def test_no_number_is_unreadable(reply):
    assert verdict(number(), reply, 12) == "unreadable"


def test_a_restated_question_is_not_taken_for_a_new_one():
    reply = "Given: 5 pens.\nQuestion: how many pens are left?\nAnswer: 3"
    assert verdict(number(), reply, 3, input="Tom has 5 pens, and loses 2. How many are left?") == "right"


def test_any_of_several_numbers_passes(monkeypatch):
    monkeypatch.setitem(EXPECTED, "a number", lambda case: [stated_number(3), stated_number(4)])
    assert [verdict(number(), reply, None) for reply in ("3", "4", "5", "3 or 4")] == ["right"] * 2 + ["wrong"] * 2


@pytest.mark.parametrize(
    ("reply", "reading"),
    [
        *(
            (reply, "unreadable")
            for reply in ("By the rule P(D) is small", "Look at (D), which", "It is most likely D")
        ),
        *((reply, "unreadable") for reply in ("The answer is D or", "Then the answer would be D, but")),
        *((reply, "D") for reply in ("The answer is D because the", "Answer: D\nTo see why, (A)", "D")),
    ],
)
def test_a_cut_off_reply_has_a_choice_only_if_it_stated_one(reply, reading):
    assert picked(reply, stop_reason="cut_off") == reading


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        *((reply, "unreadable") for reply in ("6 + 6 = 12. Next we", "She has **12** so far", "The answer is 12")),
        *((reply, "unreadable") for reply in ("The answer is 12 + ", r"\boxed{12", "Answer: With 12 pens she ca")),
        *((reply, "right") for reply in ("Answer: 12\nTo check, 3", "The answer is 12 because 3", r"\boxed{12}")),
    ],
)
def test_a_cut_off_reply_has_a_number_only_if_it_stated_one(reply, score):
    assert verdict(number(), reply, 12, stop_reason="cut_off") == score


def test_an_earlier_cut_off_in_a_chat_does_not_spoil_the_last_reply():
    assert verdict(number(), "It makes 12.", 12, stop_reason="cut_off", finish_reason="stop") == "right"


def stating(answer):
    forms = st.tuples(*map(st.sampled_from, (WRAPPINGS, MARKINGS, SEQUELS)))
    return forms.flatmap(lambda form: disguises(form[1].format(form[0].format(answer)) + form[2]))


@seeded
@given(st.sampled_from(LETTERS), st.data())
def test_a_letter_is_read_in_any_wrapping_and_unicode_form(letter, data):
    assert picked(data.draw(stating(letter))) == letter


@seeded
@given(st.decimals(-9999, 9999, places=1), st.data())
def test_a_number_is_read_in_any_wrapping_and_unicode_form(value, data):
    reply = data.draw(stating(value))
    assert [verdict(number(), reply, float(one)) for one in (value, value + 1)] == ["right", "wrong"]


@seeded
@given(st.permutations(range(10)), st.sampled_from(HEDGES), st.sampled_from(["{}", *MARKINGS]))
def test_a_hedge_is_wrong_for_both_its_answers(order, hedge, marking):
    one, other, *_ = order
    assert picked(marking.format(hedge.format(LETTERS[one], LETTERS[other]))) == "wrong"
    assert {verdict(number(), marking.format(hedge.format(one, other)), value) for value in (one, other)} == {"wrong"}


@seeded
@given(
    st.lists(st.sampled_from([*"AI(){}*$\\:,.-/=\n 019%⟦", "Answer:", r"\boxed{", " or ", "not ", "Q:"])), st.booleans()
)
def test_no_reply_makes_a_grader_raise(pieces, is_cut_off):
    for grader, expected in ((choice(), "A"), (number(), 1)):
        score = verdict(grader, "".join(pieces), expected, stop_reason="cut_off" if is_cut_off else "finished")
        assert score in ("right", "wrong", "unreadable")


def test_the_counts_on_recorded_replies_to_mmlu_pro_are_those_in_the_docs(data):
    counts = Counter()
    for row in map(json.loads, gzip.decompress((data / "mmlu-pro-recorded.jsonl.gz").read_bytes()).splitlines()):
        for model, recorded in row["recorded"].items():
            pick = final_choice(
                Reply(recorded["reply"], row["question"]), dict(zip(LETTERS, row["options"], strict=False))
            )
            read = str(pick) if pick else None
            counts.update({model: read == row["answer"], "differ": read != recorded["read_as"], "unreadable": not pick})
    right = {"gemini-1.5-pro": 1453, "gemini-1.5-flash": 1302, "llama-3.1-70b": 1259, "llama-3.1-8b": 861}
    assert counts == right | {"differ": 420, "unreadable": 310}
