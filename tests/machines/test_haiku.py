from pathlib import Path

import pytest

from machine_core import AssistantMessage, Run
from machine_core.definition.workspace import Workspace
from machines.haiku.machine import five_seven_five, three_lines
from machines.haiku.syllables import syllables_in

HAIKU = "Rain on the tin roof\nthe kettle begins to hum\nnobody comes home"
WORDS = {
    1: "the rain stone leaves hushed breathes eyes whale queen you don't moon’s hmm",
    2: "ripple ripples roses faded lonely quiet being dying playing sacred poem beyond autumn café nature's",
    3: "violet beautiful umbrella gentleness",
}


def replied(text):
    return Run(input="rain", trajectory=[AssistantMessage(text=text)])


@pytest.mark.parametrize("count", WORDS)
def test_syllables_of_words(count):
    assert [word for word in WORDS[count].split() if syllables_in(word) != count] == []


@pytest.mark.parametrize(
    ("reply", "lines", "syllables", "counted"),
    [
        (HAIKU, 1, 1, "5-7-5"),
        (f"\n{HAIKU.upper()} —\n".replace("\n", "\r\n\r\n"), 1, 1, "5-7-5"),
        (HAIKU.replace("tin", "old tin"), 1, 1, "6-7-5"),
        (HAIKU.replace("tin", "rusty tin"), 1, 2 / 3, "7-7-5"),
        (f"{HAIKU}\n\n{HAIKU}", 0, 1 / 2, "5-7-5-5-7-5"),
        ("Rain on the tin roof", 0, 1 / 3, "5"),
        ("", 0, 0, "no"),
    ],
)
def test_the_checks(reply, lines, syllables, counted):
    assert three_lines(replied(reply)).value == lines
    score = five_seven_five(replied(reply))
    assert score.value == syllables
    assert f"Counted {counted} syllables" in score.reason


def test_it_loads_from_its_own_folder_with_separate_held_out_cases():
    workspace = Workspace(Path(__file__).parents[2])
    graders = workspace.load("haiku").machine.evaluator.values()
    assert [grader.summary.kind for grader in graders] == ["check", "check", "judge"]
    training, held_out = ({case.input for case in workspace.cases("haiku", held_out=held)} for held in (False, True))
    assert len(training) + len(held_out) == len(training | held_out) == 24
