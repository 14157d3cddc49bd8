import pytest

from machines.haiku.machine import five_seven_five, three_lines
from machines.haiku.syllables import syllables_in
from tests.machines.scripted_run import cases_of, loaded, replied

HAIKU = "Rain on the tin roof\nthe kettle begins to hum\nnobody comes home"
WORDS = {
    1: "the rain stone leaves hushed breathes eyes whale queen you don't moon’s hmm",
    2: "ripple ripples roses faded lonely quiet being dying playing sacred poem beyond autumn café nature's",
    3: "violet beautiful umbrella gentleness",
}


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


def test_its_graders_and_its_distinct_cases():
    assert [grader.summary.kind for grader in loaded("haiku").evaluator.values()] == ["check", "check", "judge"]
    assert len({case.input for case in cases_of("haiku").values()}) == len(cases_of("haiku")) == 42
