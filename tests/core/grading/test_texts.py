"""exact() and contains() compare texts as they look."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core import contains, exact
from tests.support.replies import disguises, verdict
from tests.support.seeded import seeded

names = st.sampled_from(
    ["Lima", "O'Neill", "José", "Saint-Étienne", "東京", "Йошкар-Ола", "서울", "São Paulo", "-5", "दिल्ली"]
)
WRAPPINGS = ["{}", "**{}**", "_{}_", "`{}`", '"{}"', "«{}»", "「{}」", "[{}]", "${}$", r"\boxed{{\text{{{}}}}}"]
OUTER = ["{}", "{}.", "{}。", "**{}**", "<answer>{}</answer>", "```text\n{}\n```", "# {}"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("It was O’Neill.", "O'Neill"),
        ("Jose\u0301 did.", "José"),
        ("Li\u200bma", "Lima"),
        ("It is **New** York.", "New York"),
        ("Lima's port", "Lima"),
        ("STRASSE", "Straße"),
        ("İSTANBUL", "istanbul"),
        ("首都は東京です", "東京"),
        ("我用Python写", "Python"),
        ("共有5个", "5"),
        ("서울입니다", "서울"),
        ("เมืองหลวงคือกรุงเทพครับ", "กรุงเทพ"),
        ("From 2010–2015", "2015"),
        ("Count:\n- 5", "5"),
        ("It is \u22125.", "-5"),
        ("```python", "```"),
    ],
)
def test_a_reply_holds(reply, expected):
    assert verdict(contains(), reply, expected) == "right"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *(
            (reply, "5")
            for reply in ("-5", "It is \u22125", "答案是-5", "-$5", ".5", "1/5", "5½", "5²", "5:30", "5,000")
        ),
        ("1/2", "1"),
        ("10-5", "-5"),
        ("Никогда", "да"),
        ("José", "Jos"),
        ("Jose\u0301", "Jose"),
        ("Li\u00adma", "Li"),
        ("भारतीय", "भारत"),
        ("インドネシア", "インド"),
        ("十三", "三"),
        ("ไม้", "ไม"),
        ("2*3", "23"),
    ],
)
def test_a_part_of_a_word_or_number_is_not_held(reply, expected):
    assert verdict(contains(), reply, expected) == "wrong"


@pytest.mark.parametrize(
    ("reply", "expected", "score"),
    [
        ("**Lima**", "Lima", "right"),
        ("東京。", "東京", "right"),
        ("Lima!", "Lima", "right"),
        ('{"answer": "Lima"}', "Lima", "right"),
        ("`[1]`", "[1]", "right"),
        ("[[1]]", "[1]", "wrong"),
        ("1", "[1]", "wrong"),
        ("5!", "5", "wrong"),
        ("2³", "23", "wrong"),
        ("Jose", "José", "wrong"),
        ("**Lima** or **Quito**", "Lima", "wrong"),
        ("", ".", "wrong"),
    ],
)
def test_exact(reply, expected, score):
    assert verdict(exact(), reply, expected) == score


@seeded
@given(names, names, st.sampled_from(WRAPPINGS), st.sampled_from(OUTER), st.data())
def test_wrapping_and_unicode_forms_change_no_score(name, expected, wrapping, outer, data):
    reply = data.draw(disguises(outer.format(wrapping.format(name))))
    for grader in (exact(), exact(ignore_case=False), contains()):
        assert verdict(grader, reply, data.draw(disguises(name))) == "right"
        assert verdict(grader, reply, expected) == ("right" if name == expected else "wrong")
