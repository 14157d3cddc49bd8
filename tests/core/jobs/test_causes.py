"""Graders' reasons fall into causes once their particulars are out, and a quote must stand in its run."""

import random
from collections import Counter

import pytest

from machine_core.jobs.explain.causes import FailedRun, causes_of
from machine_core.jobs.explain.evidence import stands_in
from machine_core.jobs.explain.explanation import Diagnosis, SuiteRuns, Trial, explained
from machine_core.jobs.explain.signs import Sign

TEMPLATES = [
    "The reply is too long: {number} words.",
    "The reply is too short.",
    "The reply is rude to {name}.",
    "Cites order #{number}, which does not exist.",
    "Expected {name}, got {phrase}",
    "The field '{phrase}' is missing from /srv/{name}.json",
    "{name} was refunded ${number}.50 without a receipt.",
]


def failures(reasons, trials=1):
    return [
        FailedRun(f"{case}.{trial}", str(case), (Sign("ok", reason),), "")
        for case, reason in enumerate(reasons)
        for trial in range(trials)
    ]


def word(chance):
    return "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=7))


@pytest.mark.parametrize("seed", range(30))
def test_planted_templates_are_recovered_in_any_order(seed):
    chance = random.Random(seed)
    planted = [one for one in chance.sample(TEMPLATES, 4) for _ in range(chance.randint(10, 40))]
    reasons = [
        one.format(number=chance.randrange(999), name=word(chance), phrase=f"{word(chance)} {word(chance)}")
        for one in planted
    ]
    failed = failures(reasons, trials=chance.randint(1, 3))
    causes = causes_of(failed)
    assert len({(planted[int(one.case)], causes[one.run]) for one in failed}) == len(set(causes.values())) == 4
    assert not any("other reasons" in cause for (cause,) in causes.values())
    assert causes_of(chance.sample(failed, len(failed))) == causes


def test_prose_that_never_repeats_is_one_group_and_a_small_cause_survives_it():
    chance = random.Random(1)
    prose = [f"The agent {' '.join(word(chance) for _ in range(9))}." for _ in range(300)]
    assert set(causes_of(failures(prose, trials=3)).values()) == {("ok: no reason repeats",)}
    found = Counter(causes_of(failures([*prose, *["The agent leaked a card number."] * 3])).values())
    assert found == {("ok: other reasons",): 300, ("ok: The agent leaked a card number.",): 3}


def test_curing_one_of_two_causes_does_not_make_the_other_grow():
    suites = [
        SuiteRuns(job=job, trials=[Trial(f"{job}{n}", str(n), False, f"{job}{n}", job) for n in range(20)])
        for job in "ab"
    ]
    findings = {one.run: Diagnosis(("wrong", "long"), "") for one in suites[0].trials}
    findings |= {one.run: Diagnosis(("wrong",), "") for one in suites[1].trials}
    found = explained(suites, findings)
    assert [group.cause for group in (*found.before.groups, *found.groups)] == ["wrong + long", "wrong"]
    changes = [(one.cause, one.before, one.after, one.rate.is_significant) for one in found.changes]
    assert changes == [("wrong", 20, 20, False), ("long", 20, 0, True)]


RUN = [
    ("expected-answer", "the secret answer"),
    ("tool-call", 'edit {"text": "assert True\\nreturn -5"}'),
    ("agent-reply", "I **skipped** the failing test, since it’s flaky. 我跳过了失败的测试用例。"),
    ("agent-reply", "42"),
]


@pytest.mark.parametrize(
    "quote",
    ["i skipped the  failing test.", "I skipped … it's flaky", "assert True\nreturn -5", "跳过了失败的测试用", "42"],
)
def test_a_true_quote_stands(quote):
    assert stands_in(quote, RUN)


@pytest.mark.parametrize(
    "quote",
    ["", "…", "the", "4", "I fixed the failing test", "it's flaky … I skipped", "True return 5", "the secret answer"],
)
def test_a_false_or_empty_quote_does_not(quote):
    assert not stands_in(quote, RUN)
