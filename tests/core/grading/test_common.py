import pytest

from machine_core import AssistantMessage, Run, ToolResult, called, choice, contains, exact, matches, number, valid_json
from machine_core.records.faults import GraderFault

QUESTION = "Capital of France?\nA) Rome\nB) Paris\nC) 0\nD) Oslo"


def grade(grader, reply, expected=None):
    used = [ToolResult(call_id="1", name="add"), ToolResult(call_id="2", name="sub", is_error=True)]
    score = grader.function(Run(input=QUESTION, expected=expected, trajectory=[*used, AssistantMessage(text=reply)]))
    assert score.reason
    return score.value


@pytest.mark.parametrize(
    "reply",
    [
        *("B", "b.", "(B)", "**B) Paris**", "Paris.", "Answer: B", "A city, so the answer is (b).", r"\boxed{B}"),
        *("Answer: A\nNo.\nFinal answer: B", "A is wrong.\nB", "I would pick (B) here.", "The answer is Paris"),
    ],
)
def test_a_choice_is_read(reply):
    assert [grade(choice(), reply, expected) for expected in ("B", "(B)", "Paris", 1, "1", "A")] == [1] * 5 + [0]


@pytest.mark.parametrize(
    "reply", ["", "A city in Europe.", "Answer: A or B", "(A) or (B)", QUESTION, "The answer is a city"]
)
def test_no_choice_is_read_into_a_reply_that_makes_none(reply):
    assert not any(grade(choice(), reply, label) for label in "ABCD")


@pytest.mark.parametrize("expected", [None, "E", 4, "0", "Lyon"])
def test_an_expected_choice_that_is_absent_or_ambiguous(expected):
    with pytest.raises(GraderFault):
        grade(choice(), "A", expected)


@pytest.mark.parametrize(
    ("grader", "expected", "right", "wrong"),
    [
        (exact(), ["Lyon", "New York"], " new  york.\n", "New York City"),
        (exact(ignore_case=False), 0, "0", "O"),
        (contains(), "18", "It is 18.", "It is 180, 18.5 or 2.18"),
        (contains("no"), None, "No, sorry", "I know"),
        (matches(r"^\d+$"), None, "12", "12a"),
        (valid_json(), None, '```json\n{"a": 1}\n```', '{"a": NaN}'),
        (number(tolerance=0.01), "1/3", "0.33", "0.32"),
    ],
)
def test_right_and_wrong(grader, expected, right, wrong):
    assert (grade(grader, right, expected), grade(grader, wrong, expected)) == (1, 0)


def test_called():
    assert [grade(called(name), "") for name in ("add", "sub", "mul")] == [1, 0, 0]


@pytest.mark.filterwarnings("ignore")
def test_formulas():
    grader = number(symbolic=True)
    assert [grade(grader, r"\boxed{2\sqrt{3}}", expected) for expected in (r"\sqrt{12}", 2)] == [1, 0]
