"""This chooses the tests that tell a commit's fix from its parent."""

from collections.abc import Sequence

from machine_core.records.case import ChosenTests
from machine_core.sandbox.test_runners.in_environment import EnvironmentTests
from machine_core.sandbox.test_runners.run_tests import RunnerResult

REPEATS = 3


class Unfit(Exception):
    """This is the reason to discard the case."""


def choose_tests(tests: EnvironmentTests) -> ChosenTests | None:
    """Give None for a command that names no tests, but whose exit code tells the two apart.

    A test that never ran before the fix, as when the tests did not compile, has not passed before it.
    """
    after, before = list[RunnerResult](), list[RunnerResult]()
    for repeat in range(REPEATS):
        after.append(fixed := tests.with_solution())
        if fixed.timed_out or not (passing := set.intersection(*_passed(after))):
            flaw = "differ between repeats" if repeat else "fail"
            raise Unfit(f"The hidden tests {flaw} after the fix: {fixed.summary}.\n{fixed.output}".strip())
        before.append(unfixed := tests.with_changes({}))
        if unfixed.timed_out:
            raise Unfit(f"The hidden tests time out before the fix ({tests.environment.test_seconds:g} s).")
        if not (mended := passing.difference(*_passed(before))):
            if repeat:
                raise Unfit("The hidden tests differ between repeats.")
            if unfixed.passed:
                raise Unfit("The hidden tests pass on the unfixed source.")
            raise Unfit(f"No test that fails before the fix passes after it: {fixed.summary}.\n{fixed.output}".strip())
    kept = passing.intersection(*_passed(before))
    return ChosenTests(fail_to_pass=sorted(mended), pass_to_pass=sorted(kept)) if fixed.names_tests else None


def _passed(results: Sequence[RunnerResult]) -> list[set[str]]:
    """A command that names no tests counts as one test."""
    return [
        {name for name, outcome in result.outcomes.items() if outcome == "passed"}
        if result.names_tests
        else {"the command"}
        if result.passed
        else set()
        for result in results
    ]
