import math

import pytest
from scipy import stats

from benchmarks.gate_simulation import WORSE_BY_THE_MARGIN, Case, Side, gaining, most_allowed, passes_at_the_limit
from machine_core import Criterion
from machine_core.records.errors import DefinitionError
from machine_core.stats.evidence import Evidence
from machine_core.stats.gate import decide, is_settled, looks
from machine_core.stats.paired import Threshold


def side(right, brief):
    """`None` stands for a case that `right` does not apply to."""
    graded = [{"brief": [brief]} | ({} if score is None else {"right": [score]}) for score in right]
    return Side(
        [Case(f"{n:04}", "", [sum(s[0] for s in one.values()) / len(one)], one) for n, one in enumerate(graded)]
    )


def briefer(live, candidate, **max_losses):
    return Evidence(side(live, 0), side(candidate, 1), max_losses=max_losses)


RIGHT_29, RIGHT_25 = [1] * 29 + [0], [1] * 25 + [0] * 5


def test_a_better_verdict_names_the_fall_from_29_to_25_right_answers():
    decision = decide(briefer(RIGHT_29, RIGHT_25), 1, 2)
    low, high = stats.ttest_rel(RIGHT_25, RIGHT_29).confidence_interval()
    right = decision.criteria["right"]
    assert (decision.verdict, decision.fell, right.within_max_loss) == ("better", ["right"], None)
    assert (right.low, right.high) == pytest.approx((low, high))
    assert f"'right' fell from 0.967 to 0.833 (-0.133, 95% interval {low:+.3f} to {high:+.3f})." in decision.reason
    assert "brief" not in decision.reason


@pytest.mark.parametrize(
    ("max_loss", "verdict", "words"),
    [
        (0.05, "inconclusive", "does better on that"),
        (0.2, "inconclusive", "would settle that"),
        (0.4, "better", "fell"),
    ],
)
def test_max_loss_holds_that_candidate_back(max_loss, verdict, words):
    decision = decide(briefer(RIGHT_29, RIGHT_25, right=max_loss), 1, 2)
    assert (decision.verdict, decision.criteria["right"].within_max_loss) == (verdict, verdict == "better")
    assert words in decision.reason
    assert bool(decision.cases_needed) == (max_loss == 0.2)


def test_the_cases_said_to_settle_it_do_so_where_the_criterion_applies_to_a_third():
    scores = [1, None, None] * 10
    needed = decide(briefer(scores, scores, right=0.05), 1, 2).cases_needed
    verdicts = [
        decide(briefer(*[[1, None, None] * (n // 3)] * 2, right=0.05), 1, 2).verdict for n in (needed - 9, needed)
    ]
    assert verdicts == ["inconclusive", "better"]


def test_a_limit_on_a_criterion_that_was_never_graded_is_not_met():
    decision = decide(briefer(RIGHT_29, RIGHT_29, gone=0.5), 1, 2)
    assert (decision.verdict, decision.cases_needed) == ("inconclusive", None)
    assert "no case was graded on that criterion" in decision.reason


def test_a_margin_does_not_excuse_a_criterion():
    sides, cheaper = (side([1] * 30, 1), side([1] * 30, 1)), {"cheaper": [(10, 1)] * 30}
    assert decide(Evidence(*sides, 0.2, cheaper), 1, 2).verdict == "no_worse"
    assert decide(Evidence(*sides, 0.2, cheaper, {"right": 0.01}), 1, 2).verdict == "inconclusive"


def test_an_early_look_waits_for_the_limit_unless_it_is_hopeless():
    bar, first, same = Threshold.at(1, 2), looks(200)[0], [1] * 25
    assert is_settled(briefer(same, same), bar, first, 200)
    assert not is_settled(briefer(same, same, right=0.05), bar, first, 200)
    assert not is_settled(briefer(same, [1] * 19 + [0] * 6, right=0.4), bar, first, 200)
    assert is_settled(briefer(same, [1] * 19 + [0] * 6, right=0.05), bar, first, 200)


@pytest.mark.parametrize("scenario", WORSE_BY_THE_MARGIN)
def test_a_loss_of_exactly_max_loss_seldom_passes(scenario):
    assert passes_at_the_limit(WORSE_BY_THE_MARGIN[scenario], 75, 100, early_stop=True) <= most_allowed(100, 0.025)


def test_a_gain_on_the_criterion_passes_that_simulation():
    assert passes_at_the_limit(gaining(0.25), 60, 10, early_stop=True) == 1


@pytest.mark.parametrize("value", [0, -0.1, 1, 5, True, False, "0.05", math.nan, math.inf, [0.1]])
def test_a_bad_max_loss_is_refused(value):
    with pytest.raises(DefinitionError, match="max_loss must be a number above 0 and below 1"):
        Criterion("It is right.", max_loss=value)
