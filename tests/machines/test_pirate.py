import pytest

from machine_core import Score
from machines.pirate.machine import no_modern_words, within_word_limit
from tests.machines.scripted_run import cases_of, loaded, replied


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ("Arr, yer LAPTOP's Wi-Fi be dead, and yer laptop too.", "laptop, wi-fi"),
        ("I be downloadin' e-mails on two phones.", "downloadin, e-mails, phones"),
        ("Okay, I googled it.", "googled, okay"),
    ],
)
def test_modern_words_are_named(reply, found):
    assert no_modern_words(replied(reply)) == Score(0, f"Modern words: {found}.")


def test_old_words_that_contain_modern_ones_pass():
    reply = "Take care o' the cargo, the cards and the apples; I ain't happy to aid a phoney with a hook and a scar."
    assert no_modern_words(replied(reply)).value == 1


@pytest.mark.parametrize(("words", "score"), [(0, 0), (1, 1), (120, 1), (121, 0)])
def test_the_word_limit(words, score):
    assert within_word_limit(replied("arr " * words)).value == score


def test_its_graders_and_its_distinct_cases():
    assert [grader.summary.kind for grader in loaded("pirate").evaluator.values()] == [
        "check",
        "check",
        "judge",
        "judge",
    ]
    assert len({case.input for case in cases_of("pirate").values()}) == len(cases_of("pirate")) == 42
