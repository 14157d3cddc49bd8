"""This grader runs the tests that a case holds back."""

from collections.abc import Mapping
from dataclasses import dataclass

from machine_core.definition.rubric import Criterion, GraderSummary, Grading, Score
from machine_core.records.case import Case
from machine_core.records.environment import Environment
from machine_core.records.evidence import final_files
from machine_core.records.faults import GraderFault
from machine_core.records.files import tree_problem
from machine_core.records.run import Run
from machine_core.sandbox.protocol import Environments
from machine_core.sandbox.test_runners.controls import verdict_on
from machine_core.sandbox.test_runners.in_environment import EnvironmentTests
from machine_core.sandbox.test_runners.project import overlaid, project_under_test
from machine_core.sandbox.test_runners.run_tests import MissingProgram, RunnerResult, missing_package, run_tests

TEST_SECONDS = 60.0  # three times what the reference solution is allowed


@dataclass(frozen=True)
class HiddenTests:
    @property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="hidden_tests", runs_commands=True)

    def grade(self, criterion: Criterion, grading: Grading) -> Score:
        case = grading.case
        assert case and case.has_hidden_tests, "the criterion applies to no other case"
        if case.environment and grading.environments:
            return _in_environment(case, case.environment, grading.environments, grading.run)
        if not (test := case.hidden_test or case.test):
            raise GraderFault("The case's hidden tests have no command. Give one in hidden.json, or add `test`.")
        if problem := tree_problem(case.hidden):
            raise GraderFault(f"The case's hidden tests cannot be written: {problem}.")

        def run_on(work: Mapping[str, str]) -> RunnerResult:
            files = overlaid(project_under_test(case, work), case.hidden)
            return run_tests(test, files, grading.sandboxes, TEST_SECONDS)

        try:
            outcome = run_on(final_files(grading.run))
        except MissingProgram as missing:
            raise GraderFault(str(missing)) from None
        if outcome.passed:
            return Score(1.0, f"The hidden tests passed: {outcome.summary}.")
        package = missing_package(case, outcome, grading.sandboxes)
        if package and not (case.solution and run_on(case.files | case.solution).passed):  # which may do without it
            raise GraderFault(f"The hidden tests need the package {package!r}. Install it where tests run.")
        return Score(0.0, f"The hidden tests did not pass: {outcome.summary}.\n{outcome.output}".strip())


def _in_environment(case: Case, environment: Environment, environments: Environments, run: Run) -> Score:
    if run.has_all_files and run.file_changes:
        raise GraderFault("The run was made outside this environment, so its changes do not fit. Run the case again.")
    try:
        if case.is_task:
            verdict = verdict_on(run, case, environments)
        else:
            verdict = EnvironmentTests(case, environment, environments).grade(run.sandbox_changes or {})
    except MissingProgram as missing:
        raise GraderFault(str(missing)) from None
    if verdict.score == 1:
        return Score(1.0, f"The hidden tests passed: {verdict.summary}.")
    return Score(float(verdict.score), f"The hidden tests did not pass: {verdict.summary}.\n{verdict.output}".strip())


def hidden_tests() -> HiddenTests:
    """Grade by running the case's hidden tests on the files that the run left, in a fresh sandbox."""
    return HiddenTests()
