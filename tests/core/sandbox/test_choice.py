from types import SimpleNamespace

import pytest

from machine_core.sandbox.test_runners.choice import Unfit, choose_tests
from machine_core.sandbox.test_runners.run_tests import RunnerResult

OUTCOMES = {"+": "passed", "-": "failed", "s": "skipped"}


def chosen(**histories):
    """Each test's history gives its outcomes before the fix, and then after it. A dot is for a test that never ran."""

    def results(side):
        for repeat in range(3):
            marks = {name: history.split()[side][repeat] for name, history in histories.items()}
            outcomes = {name: OUTCOMES[mark] for name, mark in marks.items() if mark != "."}
            yield RunnerResult({*marks.values()} == {"+"}, "", "", False, True, outcomes=outcomes, names_tests=True)

    before, after = results(0), results(1)
    return choose_tests(SimpleNamespace(with_changes=lambda _: next(before), with_solution=lambda: next(after)))


def test_only_tests_that_always_do_the_same_and_pass_after_the_fix_are_chosen():
    steady = {"fixed": "--- +++", "new": "... +++", "kept": "+++ +++", "broken": "+++ ---", "skipped": "sss sss"}
    found = chosen(**steady, flaky_after="--- ++-", flaky_before="--+ +++", vanishing="+++ +.+")
    assert (found.fail_to_pass, found.pass_to_pass) == (["fixed", "new"], ["kept"])


@pytest.mark.parametrize(
    ("histories", "reason"),
    [
        ({"a": "+++ +++"}, "pass on the unfixed source"),
        ({"a": "--- ---"}, "fail after the fix"),
        ({"a": "+++ +++", "b": "--- ---"}, "No test that fails before the fix passes after it"),
        ({"a": "+++ +++", "b": "-+- +++"}, "differ between repeats"),
    ],
)
def test_a_commit_that_mends_no_test_for_certain_makes_no_case(histories, reason):
    with pytest.raises(Unfit, match=reason):
        chosen(**histories)
