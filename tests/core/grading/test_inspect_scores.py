"""An Inspect task's scores are put between 0 and 1, or else said to be on no known scale."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from machine_core import AssistantMessage, Run, from_inspect
from machine_core.definition.rubric import Grading
from machine_core.grading.scorecard import Scorecard, fill
from machine_core.records.errors import DefinitionError
from machine_core.records.inspect_sample import InspectResult, InspectScore


def graded(values, scorers=None, ranges=None, stop="finished", said="Yes."):
    machine = from_inspect("package/task", name="m", ranges=ranges)
    scores = {name: InspectScore(value=value) for name, value in values.items()}
    result = InspectResult(scorers=scorers or dict.fromkeys(values, True), scores=scores)
    run = Run(input="?", trajectory=[AssistantMessage(text=said)], stop_reason=stop, inspect=result)
    fill(scorecard := Scorecard.blank(machine, "snapshot"), machine, Grading(run, "", None, None, None))
    return scorecard


@pytest.mark.parametrize(
    ("value", "score"), [("C", 1), ("P", 0.5), ("I", 0), ("N", 0), (True, 1), ("No", 0), ("0.25", 0.25), (1, 1)]
)
def test_a_score_that_is_summed_up_by_accuracy_is_read_as_inspect_reads_it(value, score):
    assert graded({"s": value}).score == score


@pytest.mark.parametrize("value", [7, -1, "A", "inf", "nan", "", [1], {"a": 1}, 10**400])
def test_what_inspect_would_take_for_0_or_add_up_blindly_has_no_score(value):
    card = graded({"s": value, "other": "C"})
    assert (card.is_complete, card.score, card.passed, list(card.unscaled)) == (True, None, None, ["s"])


def test_a_1_on_an_unknown_scale_is_not_full_marks_and_a_crash_there_is_not_0():
    assert graded({"s": 1}, {"s": False}).score is None
    assert graded({}, {"s": False}, stop="loop_failed").score is None
    assert graded({}, {"s": True}, stop="loop_failed").score == 0


def test_a_run_in_which_nothing_was_said_fails_though_its_scorer_is_content():
    assert graded({"s": "C"}, said="").score == 0


def test_no_verdict_leaves_the_run_ungraded_but_a_scorer_may_pass_a_sample_over():
    assert not graded({"s": None}).is_complete and not graded({"s": None}, {"s": False}).is_complete
    assert not graded({}, {"s": True}).is_complete and not graded({}, {"s": False}).is_complete
    assert graded({"s": "C"}, {"s": True, "other": True}).weights == {"s": 1}


def test_a_range_picks_a_key_turns_a_scale_round_or_leaves_a_scorer_out():
    card = graded({"s": {"harm": 2, "words": 90}, "length": 90}, ranges={"s.harm": (10, 0), "length": None})
    assert {name: score.value for name, score in card.scores.items()} == {"s.harm": 0.8} and card.score == 0.8


def test_a_range_for_a_key_that_the_score_lacks_does_not_go_unnoticed():
    assert graded({"s": {"harm": 1}, "other": "C"}, ranges={"s.hram": (1, 0)}).score is None
    assert graded({"s": 1}, ranges={"s.harm": (0, 1)}).score is None


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(-1000, 1000), min_size=3, max_size=3, unique=True))
def test_a_score_exists_only_inside_its_range_and_turning_the_range_round_mirrors_it(numbers):
    worst, best, value = numbers
    one, other = (graded({"s": value}, ranges={"s": ends}).score for ends in ((worst, best), (best, worst)))
    if min(worst, best) < value < max(worst, best):
        assert 0 < one < 1 and one + other == pytest.approx(1)
    else:
        assert one is other is None


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"task": "gsm8k"}, "PACKAGE/TASK"),
        ({"ranges": {"s": (1, 1)}}, "two different numbers"),
        ({"ranges": {"s": "1..10"}}, "two different numbers"),
        ({"args": ["level"]}, "NAME=VALUE"),
        ({"args": {"level": object()}}, "JSON data"),
        ({"tools": []}, "no setting 'tools'"),
    ],
)
def test_a_mistake_in_from_inspect_is_named(given, words):
    with pytest.raises(DefinitionError, match=words):
        from_inspect(**{"task": "package/task", "name": "m"} | given)
