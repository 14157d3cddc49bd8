import random

from hypothesis import given
from hypothesis import strategies as st

from machine_core.jobs.diff import SuiteOutcome, diff
from machine_core.jobs.report import CaseResult
from tests.support.seeded import seeded

CRITERIA = ("a", "b", "c")


def outcome(cases):
    """Each case is a list of trials, and each trial gives a score for every criterion."""
    results = [CaseResult(f"c{number}", "") for number in range(len(cases))]
    for result, trials in zip(results, cases, strict=True):
        for scores in trials:
            result.add_trial(sum(scores) / len(scores), all(scores), dict(zip(CRITERIA, scores, strict=True)))
    return SuiteOutcome.of(results)


suites = st.lists(st.lists(st.tuples(*[st.integers(0, 1)] * 3), min_size=1, max_size=3), min_size=1, max_size=6)


@seeded
@given(suites, suites)
def test_a_diff_read_backwards_turns_regressions_into_fixes(before, after):
    forwards, backwards = diff(outcome(before), outcome(after)), diff(outcome(after), outcome(before))
    assert [(one.id, one.criterion) for one in forwards.regressions] == [
        (one.id, one.criterion) for one in backwards.fixes
    ]
    assert diff(outcome(before), outcome(before)).shortfalls(0) == []


@seeded
@given(suites, suites)
def test_a_case_that_always_passed_and_now_never_does_is_always_a_regression(before, after):
    pairs = enumerate(zip(before, after, strict=False))
    broken = {f"c{n}" for n, (old, new) in pairs if all(map(all, old)) and not any(map(all, new))}
    assert broken <= {one.id for one in diff(outcome(before), outcome(after)).regressions}


def test_chance_alone_gives_a_drop_in_under_5_percent_of_builds():
    draw = random.Random(0)

    def suite():
        return outcome([[[int(draw.random() < 0.7) for _ in CRITERIA] for _ in range(2)] for _ in range(20)])

    assert 0 < sum(bool(diff(suite(), suite()).drops) for _ in range(200)) <= 10
