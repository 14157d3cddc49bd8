import json
import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core import AssistantMessage, Run, number
from machine_core.records.faults import GraderFault
from tests.machines.scripted_run import WORKSPACE
from tests.support.seeded import seeded


def grade(reply, expected):
    return number().function(Run(input="?", expected=expected, trajectory=[AssistantMessage(text=reply)]))


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("She has 7 + 11 = 18 apples.", 18),
        ("Answer: 18 after 3 days", 18),
        ("Answer: 17\nNo, wait.\nFinal answer: 18 in 3 boxes", 18),
        ("The answer is $18.00, for 2 pens.", 18),
        ("The answer is 9 + 9 = 18 in 3 boxes", 18),
        ("Answer: 18, since 18 - 9 = 9", 18),
        ("Answer: 18 (20 - 2 = 18)", 18),
        ("Answer: 18 (18 / 2 = 9 each)", 18),
        ("Answer: (4 + 5) * 2 = 18 in 3 boxes", 18),
        ("It makes 18. That is the answer:", 18),
        ("**Answer:** After 3 days she has **18 eggs** in 2 boxes.", 18),
        ("**Answer**: 18 in 3 boxes", 18),
        ("### Final Answer\n\n18 in 3 boxes", 18),
        ("A: 18 in 3 boxes", 18),
        ("Shop A: 5 pens, so 18", 18),
        ("#### 18\nThat took 2 steps.", 18),
        ("#### 1. Add up\nIt makes 18", 18),
        ("**1. Add up**\n**Step 2:** it makes 18", 18),
        ("She has **$18** after 3 days.", 18),
        ("2**3 + 10**1 is 18", 18),
        (r"$\boxed{\$1{,}800}$ in 3 days", 1800),
        (r"\boxed{\text{18 eggs}} in 3 days", 18),
        (r"\boxed{-\dfrac{4}{9}}", "-4/9"),
        (r"\boxed{1\frac{1}{2}}", 1.5),
        ("It takes 1 1/2 hours", "3/2"),
        ("Answer: 4 / 9", "4/9"),
        ("Answer: 4/9 = 0.44", "4/9"),
        ("about .5", "1/2"),
        ("It costs $1,234,567.50.", "1,234,567.5"),
        ("The sizes are 3,4,18", 18),
        ("The balance is -$25.", -25),
        ("It is −7 degrees", "-7"),
        ("Read pages 10-18", 18),
        ("Answer:\n- 18 eggs", 18),
        ("0.00001", 1e-5),
        ("0", 0),
        ("2½ cups", 2.5),
        (r"\boxed{\frac12}", 0.5),
        (r"\boxed{2^{10}}", 1024),
        ("It is 2¹⁰", 1024),
        ("3e3", 3000),
        (r"\boxed{12 \text{ T-shirts}}", 12),
        (r"\boxed{1.5 \times 10^{-3}}", 0.0015),
        ("24 m^2", 24),
        ("24 m²", 24),
        (r"\boxed{x = 24 \text{ cm}^2}", 24),
        (r"\boxed{90^\circ}", 90),
        ("12000", "1.20E+04"),
        ("60.5", "60,5"),
        ("1.234,56 €", 1234.56),
        ("1\u202f234\u202f567", "1'234'567"),
        ("₹1,00,000", "1 lakh"),
        ("$1.5 million", 1_500_000),
        ("2 hundred thousand", "200k"),
        ("Answer: –4", -4),
        ("negative 4", -4),
        ("25%", 25),
        (r"\boxed{25\%}", 0.25),
        ("\uff11\uff18", "18 eggs"),
        ("18", "9 + 9 makes it.\n#### 18"),
    ],
)
def test_the_final_answer_is_found(reply, answer):
    assert grade(reply, answer).value == 1
    assert grade(reply, 3).value == 0


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Answer: N",
        "180",
        "1.8",
        "-18",
        "18.01",
        "18/0",
        "18 or 19",
        "18" * 5000,
        r"\boxed{18\sqrt{3}}",
        "Answer: 18π",
        "Answer: 18 + √3",
        "√18",
        r"\boxed{18x}",
        r"\boxed{18 + y}",
        r"\boxed{\frac{18}{y}}",
        "18e999999",
        "18 million",
    ],
    ids=len,
)
def test_a_wrong_reply_scores_nothing_and_says_why(reply):
    score = grade(reply, 18)
    assert score.value == 0
    assert "expected 18" in score.reason


@pytest.mark.parametrize(
    "expected", [None, "", "many", True, "3 or 4", r"2\sqrt{3}", "1/0", "3:45", "#DIV/0!", "12.000", "2x", []]
)
def test_a_case_without_a_number_is_not_scored(expected):
    with pytest.raises(GraderFault, match="expected"):
        grade("18", expected)


@seeded
@given(
    st.text("0123456789 ,./-*=$#\\{}\nA:"),
    st.decimals(-(10**9), 10**9, places=2),
    st.sampled_from(["Answer: {}", "A: ${:,}", "#### {:,}", r"\boxed{{{}}}.", "The answer is **{:,}** for all 3."]),
)
def test_a_marked_answer_is_read_whatever_comes_before(noise, value, form):
    assert grade(noise, 18).value in (0, 1)
    assert grade(f"{noise}\n{form.format(value)}", float(value)).value == 1
    assert grade(f"{noise}\n{form.format(value + 1)}", float(value)).value == 0


def test_every_expected_answer_follows_from_its_working():
    training, held_out = WORKSPACE.cases("wordmath"), WORKSPACE.cases("wordmath", held_out=True)
    assert len(training) >= 30
    assert len(held_out) >= 36
    assert not {case.input for case in training} & {case.input for case in held_out}
    for case in (*training, *held_out):
        exact = re.sub(r"[\d.]+", r"Fraction('\g<0>')", case.metadata["working"])
        assert eval(exact) == Fraction(str(case.expected)), case.id


def test_it_loads_from_its_own_folder_with_one_criterion():
    assert list(WORKSPACE.load("wordmath").machine.rubric) == ["correct"]


@pytest.mark.parametrize(("model", "right"), [("6b_finetuning", 286), ("6b_verification", 515)])
def test_it_agrees_with_the_authors_of_gsm8k_on_every_solution(data, model, right):
    questions, recorded = (
        [json.loads(line) for line in (data / name).read_bytes().splitlines()]
        for name in ("gsm8k-test.jsonl", "gsm8k-recorded.jsonl")
    )
    answers = {row["question"]: row["answer"] for row in questions}
    scores = [grade(row[model]["solution"], answers[row["question"]]).value for row in recorded]
    assert scores == [row[model]["is_correct"] for row in recorded]
    assert sum(scores) == right
