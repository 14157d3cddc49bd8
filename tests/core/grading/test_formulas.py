"""number(symbolic=True) compares formulas, within a time limit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from machine_core import number
from machine_core.grading import formulas
from machine_core.records.faults import GraderFault
from tests.support.replies import verdict

MATH = number(symbolic=True)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (r"\boxed{\$6}", "6"),
        ("It costs 6 dollars.", r"\$6"),
        (r"\$6", 6),
        (r"$\boxed{5}$. No, I slipped: $\boxed{6}$", 6),
        (r"4.5 \times 10^{33}", "4.5e33"),
        (r"\boxed{4.5e33}", r"4.5 \times 10^{33}"),
        (r"\boxed{10^{-7}}", 0.0000001),
        (r"\boxed{0.333333}", r"\frac13"),
        (r"\boxed{\frac13}", 0.3333333333333333),
        (r"\boxed{3.141593}", r"\pi"),
        (r"\boxed{12.5\%}", "0.125"),
        (r"\boxed{x = 0.5}", r"\frac{1}{2}"),
        (r"\boxed{0.5x + 1}", r"\frac{x + 2}{2}"),
        (r"\boxed{\sqrt{3 + 2\sqrt{2}}}", r"1 + \sqrt{2}"),
        (r"\boxed{0.5 < x < 2}", r"\frac12 < x < 2"),
        (r"\boxed{0.5, 2}", r"2, \frac12"),
        (r"\boxed{0.5, 0.2}", r"(\frac12, \frac15)"),
        (r"\boxed{(0.5, 2]}", r"(\frac12, 2]"),
        (r"$x = \boxed{1}$ or $x = \boxed{2}$", "2, 1"),
        (r"\boxed{\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}}", r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}"),
        (r"\boxed{\text{Evelyn}}", r"\text{Evelyn}"),
        (r"\boxed{90^\circ}", "90°"),
        (r"\boxed{2\sqrt{3}}", r"Simplify it to get $\boxed{\sqrt{12}}$."),
        (r"The answer is $x^2 + 1$, since $x > 0$.", "1 + x^2"),
        ("So we get\n\\[\n\\frac{\\pi}{2}\n\\]", r"\pi/2"),
        ("Answer:\n$$\n\\frac{\\pi}{2}\n$$", r"\pi/2"),
        ("答案\uff1a2√3", r"\sqrt{12}"),
        ("<answer>x¹⁰ \u2212 π</answer>", r"x^{10} - \pi"),
        ("The answer is 2x + 1 because it is odd.", "1 + 2x"),
        ("The answer is 5 since $x = 2$.", 5),
        (r"So it is 2\sqrt{3} metres.", r"\sqrt{12}"),
        ("2½", "2.5"),
        ("Answer: After 3 days she has 27 apples.", 27),
        ('{"answer": "1/2", "confidence": 0.9}', "0.5"),
        ("\\boxed{6}\n\nProblem: What is 2 + 5?\n\\boxed{7}", 6),
        (r"\boxed{4}", [3, 4]),
    ],
)
def test_an_equal_formula_passes(reply, expected):
    assert verdict(MATH, reply, expected) == "right"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("0.0000004", "0.0000001"),
        (r"\boxed{4 \times 10^{-30}}", "1e-30"),
        (r"\boxed{(1, 0.0000004)}", "(1, 0.0000001)"),
        (r"\boxed{(1, 4 \times 10^{-30})}", r"(1, 2 \times 10^{-30})"),
        (r"\boxed{0.0000004x}", "0.0000001x"),
        (r"\boxed{1.0000001}", 1),
        (r"\boxed{y = 3}", "x = 3"),
        ("The answer is 99999999999999^400 since $x$ is large.", 1),
        (r"\boxed{2^{500} + 1}", "2^{500}"),
        (r"\boxed{0.33}", r"\frac13"),
        (r"\boxed{2500\%}", 25),
        (r"\boxed{5}. No: \boxed{6}", 5),
        *((hedge, 15) for hedge in (r"\boxed{12} or \boxed{15}", "$12$ or $15$", "It is 12 or 15.")),
    ],
)
def test_a_different_formula_is_wrong(reply, expected):
    assert verdict(MATH, reply, expected) == "wrong"


def test_a_tolerance_applies_to_formulas_that_are_numbers():
    grader = number(symbolic=True, tolerance=0.01)
    assert [verdict(grader, reply, r"\sqrt{2}") for reply in ("1.41", "1.4")] == ["right", "wrong"]


def test_a_reply_without_a_formula_is_unreadable():
    assert [verdict(MATH, reply, 6) for reply in ("", "I cannot say.", r"\boxed{}", "No.")] == ["unreadable"] * 4
    assert verdict(MATH, "So far we have $6$, and", 6, stop_reason="cut_off") == "unreadable"
    assert verdict(MATH, r"It is $\boxed{6}$, as", 6, stop_reason="cut_off") == "right"


@pytest.mark.parametrize("reply", ["", "6"])
def test_an_unreadable_expected_formula_leaves_every_run_ungraded(reply):
    with pytest.raises(GraderFault):
        verdict(MATH, reply, "$ $")


def test_a_formula_that_takes_too_long_scores_0_and_spoils_no_other():
    with ThreadPoolExecutor() as threads:
        verdicts = threads.map(lambda reply: verdict(MATH, reply, 6), [r"\boxed{9^{9^{9^{9}}}}", "6"])
        assert list(verdicts) == ["unreadable", "right"]


def test_a_process_killed_from_outside_costs_no_score():
    verdict(MATH, "6", 6)
    formulas._idle[-1]._process.kill()
    assert verdict(MATH, "6", 6) == "right"
