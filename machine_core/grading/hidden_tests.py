"""This grader runs the tests that a case holds back."""

from dataclasses import dataclass

from machine_core.definition.rubric import Criterion, GraderSummary, Grading, Score
from machine_core.records.case import Case
from machine_core.records.evidence import final_files
from machine_core.records.faults import GraderFault

TEST_SECONDS = 60.0  # three times what the reference solution is allowed


@dataclass(frozen=True)
class HiddenTests:
    @property
    def summary(self) -> GraderSummary:
        return GraderSummary(kind="hidden_tests", runs_commands=True)

    def objection_to(self, case: Case) -> str | None:
        if not case.tests_reply:
            return None
        from machine_core.sandbox.test_runners.in_reply import flaw_in_form

        return flaw_in_form(case)

    def grade(self, criterion: Criterion, grading: Grading) -> Score:
        # Every program that imports machine_core loads this module, and few of them run tests.
        from machine_core.sandbox.tasks.controls import verdict_on
        from machine_core.sandbox.test_runners.in_environment import EnvironmentTests
        from machine_core.sandbox.test_runners.in_folder import grade_files
        from machine_core.sandbox.test_runners.in_reply import grade_reply, sandboxes_for
        from machine_core.sandbox.test_runners.run_tests import MissingProgram

        case, run, environments = grading.case, grading.run, grading.environments
        assert case and case.has_hidden_tests, "the criterion applies to no other case"
        try:
            if case.tests_reply:
                verdict = grade_reply(case, run.output, sandboxes_for(case, grading.sandboxes, environments))
            elif not ((environment := case.environment) and environments):
                verdict = grade_files(case, final_files(run), grading.sandboxes, TEST_SECONDS)
            elif run.has_all_files and run.file_changes:
                raise GraderFault(
                    "The run was made outside this environment, so its changes do not fit. Run the case again."
                )
            elif case.is_task:
                verdict = verdict_on(run, case, environments)
            else:
                verdict = EnvironmentTests(case, environment, environments).grade(run.sandbox_changes or {})
        except MissingProgram as missing:
            raise GraderFault(str(missing)) from None
        if verdict.score == 1:
            return Score(1.0, f"The hidden tests passed: {verdict.summary}.")
        return Score(
            float(verdict.score), f"The hidden tests did not pass: {verdict.summary}.\n{verdict.output}".strip()
        )


def hidden_tests() -> HiddenTests:
    """Grade by running the case's hidden tests in a fresh sandbox, on the files that the run left or on its reply."""
    return HiddenTests()
