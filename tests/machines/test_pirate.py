from pathlib import Path

import pytest

from machine_core import AssistantMessage, Run, Score
from machine_core.definition.workspace import Workspace
from machines.pirate.machine import no_modern_words, within_word_limit


def replied(text):
    return Run(input="My laptop is broken.", trajectory=[AssistantMessage(text=text)])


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


def test_it_loads_from_its_own_folder_with_separate_held_out_cases():
    workspace = Workspace(Path(__file__).parents[2])
    graders = workspace.load("pirate").machine.evaluator.values()
    assert [grader.summary.kind for grader in graders] == ["check", "check", "judge", "judge"]
    training, held_out = ({case.input for case in workspace.cases("pirate", held_out=held)} for held in (False, True))
    assert len(training) + len(held_out) == len(training | held_out) == 24
