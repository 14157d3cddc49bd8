"""These checks tell whether a case is fit to measure a machine with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from machine_core.records.case import Case, ChosenTests, Command
from machine_core.records.faults import GraderFault
from machine_core.records.files import tree_problem
from machine_core.sandbox.backend import SetupCommandFailed
from machine_core.sandbox.protocol import Environments, Sandboxes
from machine_core.sandbox.tasks.controls import flaw_in, has_solution
from machine_core.sandbox.test_runners.choice import Unfit, choose_tests
from machine_core.sandbox.test_runners.in_environment import EnvironmentTests
from machine_core.sandbox.test_runners.in_folder import as_tested
from machine_core.sandbox.test_runners.in_reply import flaw_in_tests, sandboxes_for
from machine_core.sandbox.test_runners.project import is_named_as_test, is_test_file
from machine_core.sandbox.test_runners.run_tests import MissingProgram, RunnerResult, run_tests

TEST_SECONDS = 20.0
REPEATS = 2

_CODE = (".py", ".js", ".mjs", ".cjs", ".ts")
_NOT_CODE = ")( this is not code\n"


@dataclass(frozen=True)
class CaseFinding:
    """The case is fit unless there is a `reason` to discard it."""

    reason: str | None = None
    leak: str | None = None  # the file of its environment that shows the fix, if that is the reason
    chosen: ChosenTests | None = None


def check_case(
    case: Case, sandboxes: Sandboxes, timeout: float = TEST_SECONDS, environments: Environments | None = None
) -> str | None:
    """Give the reason to discard the case, if there is one. Raise `NoIsolation` where its tests cannot be run."""
    if case.tests_reply:
        try:
            return flaw_in_tests(case, sandboxes_for(case, sandboxes, environments))
        except (GraderFault, MissingProgram, SetupCommandFailed) as unfit:
            return str(unfit)
    if case.environment and environments and (case.has_hidden_tests or case.test or case.solution):
        try:
            if case.is_task:
                return _flaw_in_task(case, environments)
            return _flaw_in_environment(EnvironmentTests(case, case.environment, environments))
        except (GraderFault, MissingProgram, SetupCommandFailed) as unfit:
            return str(unfit)
    if not (case.files or case.solution or case.hidden or case.test or case.hidden_test):
        return None
    if reason := next(_flaws(case), None):
        return reason
    try:
        _Experiment(case, sandboxes, timeout).run()
    except (Unfit, MissingProgram) as unfit:
        return str(unfit)
    return None


def check_by_choosing(case: Case, environments: Environments) -> CaseFinding:
    """Check a case that was made from a commit, and choose the tests that are to grade it."""
    assert case.environment
    tests = EnvironmentTests(case, case.environment, environments)
    try:
        leak = tests.leak()
        return CaseFinding(_shows_the_fix(leak), leak) if leak else CaseFinding(chosen=choose_tests(tests))
    except (Unfit, GraderFault, MissingProgram, SetupCommandFailed) as unfit:
        return CaseFinding(str(unfit))


def _shows_the_fix(leak: str) -> str:
    return f"The environment holds the fix: an agent could read it in {leak}. Keep that out of the image and `setup`."


def _flaw_in_task(case: Case, environments: Environments) -> str | None:
    if not has_solution(case):
        return "It has no reference solution. Add a task's solution/solve.sh, or an instance's patch."
    return next(filter(None, (flaw_in(case, environments) for _ in range(REPEATS))), None)


def _flaw_in_environment(tests: EnvironmentTests) -> str | None:
    case = tests.case
    if problem := tree_problem({*case.files, *case.solution, *case.hidden}):
        return f"The path {problem}."
    if not case.has_hidden_tests:
        return "It has no hidden tests, so every run would pass. Add `hidden` or `hidden_test`."
    if not tests.has_solution:
        return "It has no reference solution. Add `solution`."
    if both := case.solution.keys() & case.hidden.keys():
        return f"The solution changes the test file {min(both)!r}."
    if leak := tests.leak():
        return _shows_the_fix(leak)
    for repeat in range(REPEATS):
        if (after := tests.judged(tests.with_solution())).score < 1:
            flaw = "differ between repeats" if repeat else "fail"
            return f"The hidden tests {flaw} after the fix: {after.summary}.\n{after.output}".strip()
        if (before := tests.judged(tests.with_changes({}))).score == 1:
            return (
                "The hidden tests differ between repeats." if repeat else "The hidden tests pass on the unfixed source."
            )
        if before.timed_out:
            return f"The hidden tests time out before the fix ({tests.environment.test_seconds:g} s)."
    return None


def _flaws(case: Case) -> Iterator[str]:
    if problem := tree_problem({*case.files, *case.solution, *case.hidden}):
        yield f"The path {problem}."
    if not any(is_test_file(path, case) for path in case.files):
        yield "It has no test file. Add one to `files`, named like test_x.py, x.test.js or tests/x."
    if not case.test:
        yield "It has no test command. Add `test`, with `command` and `args`."
    if not case.solution:
        yield "It has no reference solution. Add `solution`, with the text of each file that the fix changes."
    for test in filter(None, (case.test, case.hidden_test)):
        if not test.command or "\0" in "".join([test.command, *test.args]):
            yield "A test command is empty or holds a NUL character."
    for path, text in case.solution.items():
        if is_test_file(path, case) and text != case.files.get(path):
            yield f"The solution changes the test file {path!r}."
    for path in case.hidden:
        if path in case.files or path in case.solution:
            yield f"The hidden test {path!r} is not a new file."
        if not is_test_file(path, case):
            yield f"The hidden file {path!r} is not a test file. Name it like test_x.py, x.test.js or tests/x."


class _Experiment:
    """This runs the tests just as `hidden_tests()` would, before the fix and after it."""

    def __init__(self, case: Case, sandboxes: Sandboxes, timeout: float) -> None:
        self._case = case
        self._sandboxes = sandboxes
        self._timeout = timeout

    def run(self) -> None:
        case = self._case
        assert case.test
        unfixed, fixed = case.files, as_tested(case, case.files | case.solution)
        if self._repeated("The test", "before", case.test, unfixed).passed:
            raise Unfit("The test passes before the fix.")
        if not (after := self._repeated("The test", "after", case.test, fixed)).passed:
            raise Unfit(f"The test fails after the fix: {after.summary}.\n{after.output}".strip())
        if not (case.hidden or case.hidden_test):
            return

        test = case.hidden_test or case.test
        if not (after := self._repeated("A hidden test", "after", test, fixed | case.hidden)).passed:
            raise Unfit(f"The hidden tests fail after the fix: {after.summary}.\n{after.output}".strip())
        if case.hidden and self._once(test, fixed | dict.fromkeys(case.hidden, _NOT_CODE)).passed:
            raise Unfit("The test command does not run the hidden tests. Make it find them, or give them a command.")
        # Under a runner, the visible tests are emptied, or their failure would cover for hidden tests that pass.
        emptied = {path: "" for path in unfixed if after.has_report and is_named_as_test(path) and path.endswith(_CODE)}
        if self._repeated("A hidden test", "before", test, unfixed | emptied | case.hidden).passed:
            raise Unfit("The hidden tests pass on the unfixed source.")

    def _repeated(self, subject: str, when: str, test: Command, files: Mapping[str, str]) -> RunnerResult:
        outcomes: list[RunnerResult] = []
        for _ in range(REPEATS):
            outcomes.append(outcome := self._once(test, files))
            if outcome.timed_out:
                raise Unfit(f"{subject} times out {when} the fix ({self._timeout:g} s).")
            if outcome.passed != outcomes[0].passed:
                raise Unfit(f"{subject}'s result differs between repeats {when} the fix.")
        return outcomes[0]

    def _once(self, test: Command, files: Mapping[str, str]) -> RunnerResult:
        return run_tests(test, files, self._sandboxes, self._timeout)
