"""Each commit of a repository that changes both source and tests becomes a case with its solution."""

import re
from collections import Counter
from pathlib import Path

from pydantic import Field

from machine_api.client import Client, Unfinished
from machine_api.operations.adhoc import adhoc
from machine_api.options import JobOptions
from machine_api.workspace import suite_files
from machine_api.workspace.case_files import Added, CaseFile
from machine_core.cases.environments import as_environment
from machine_core.cases.nodes import reported
from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.case import Case, ChosenTests
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt, plural

ALREADY_A_CASE = "It is a case already"

_RESTATE = """\
You are given a commit's message, and the tests that it added or changed. Write the bug report or feature request that \
could have led to it. Say what a user sees, and what should happen instead. Give every public name, option and message \
that the tests rely on. Do not say how or where to change the code, and do not mention the tests or the commit. Reply \
with the report alone."""
_MOST_SHOWN = 12_000


class CasesFromGit(JobOptions):
    """Make cases from the commits that change both source and tests. A case is kept only if its tests fail before the
    commit and pass after it."""

    arguments = ("repo",)

    repo: str | Path = Field(
        description="Give the repository's path or URL. Every sandbox worker must be able to reach it."
    )
    test: str = Field(
        description="Run the tests with this command. In it, {tests} stands for the test files that the commit changed."
    )
    junit: str | None = Field(
        None, description="Read the results from the JUnit XML that the test command writes. Give a path or a glob."
    )
    by_exit_code: bool = Field(False, description="Accept a test command that reports only an exit code.")
    out: Path = Field(
        description="Add the cases to this .json or .jsonl file. The held-out cases go into a file beside it."
    )
    commits: int = Field(50, ge=1, description="Try this many suitable commits, newest first.")
    revisions: str = Field("HEAD", description="Take the commits from this branch or range, written as for git log.")
    holdout_share: float = Field(
        0.3, ge=0, le=1, description="Hold out this share of the cases, starting with the newest."
    )
    restate: bool = Field(False, description="Have a model rewrite each commit message as a bug report.")
    image: str | None = Field(
        None,
        description="Run the tests in this container image. By default, they use the programs that the worker has "
        "installed.",
    )
    dockerfile: Path | None = Field(
        None, description="Build the image from this Dockerfile, which installs the dependencies."
    )
    setup: str | None = Field(None, description="Run this command once in each commit's folder, with network access.")
    variable: list[str] = Field(
        [], description="Set an environment variable for every command, as NAME=VALUE. You can repeat this option."
    )

    def perform(self, client: Client) -> tuple[Added, Added]:
        """Give what was added to the training cases, and what to the held-out ones."""
        from machine_api.operations.git_history import Testing, mine  # It loads every test runner.

        out = self.out
        beside = out.with_name(f"holdout{out.suffix}" if out.stem == "cases" else f"holdout.{out.name}")
        training, held_out = (CaseFile.of(client.workspace, "", held_out=False, out=path) for path in (out, beside))
        testing = Testing(self.test, self.junit, self.by_exit_code)
        mined = mine(str(self.repo), self.revisions, testing, self._environment(), self.commits)
        dropped, checked = mined.dropped, len(mined.cases) + mined.dropped.total()
        if not checked:
            raise MachineError(f"No commit of {self.revisions} in {self.repo} changes both source and tests.")
        known = {case.id for file in (training, held_out) for case in file.cases()}
        cases = [case for case in mined.cases if case.id not in known]
        dropped[ALREADY_A_CASE] += len(mined.cases) - len(cases)
        cases = cases and self._checked(client, cases, dropped)
        if self.restate and cases:
            cases = self._restated(client, cases, mined.test_changes)
        cases = [_naming(case, mined.new_names[case.id]) for case in cases]
        newest, reasons = cases[: round(len(cases) * self.holdout_share)], dict((+dropped).most_common())
        held = Added(beside, checked, newest, held_out.add(newest), {})
        return Added(out, checked, cases, training.add(cases[len(newest) :]), reasons), held

    def _environment(self) -> Environment:
        variables = dict(setting.partition("=")[::2] for setting in self.variable)
        given = {"image": self.image, "dockerfile": self.dockerfile, "setup": self.setup, "variables": variables}
        with reported(None):
            return as_environment(given, Path.cwd())

    def _checked(self, client: Client, cases: list[Case], dropped: Counter[str]) -> list[Case]:
        from machine_workers.runtime.pool import usable_cores

        # A check keeps a core busy, and tests that are starved of one time out or seem flaky.
        options = self.model_copy(update={"concurrency": self.concurrency or usable_cores()})
        job = client.follow(client.submit(CheckCasesSpec(cases=client.upload_cases(cases), choose_tests=True), options))
        if job.status != "done" or job.errors:
            raise Unfinished(job)
        report: CaseCheckReport = client.service.jobs.result(job.job).parsed()
        if leaky := next((case for case in report.discarded if case.leak), None):
            raise MachineError(
                f"An agent could read the fix of {leaky.id} in {leaky.leak}, so nothing was written. Have the image "
                "and --setup install only the dependencies, and no other copy or release of the project."
            )
        for case in report.discarded:
            client.notify(f"{case.id} {excerpt(case.input, 50)}: {excerpt(case.reason or '', 300)}")
            kind = (case.reason or "").partition(":")[0].partition(". ")[0].removesuffix(".")
            dropped["Its message repeats another's" if case.repeats else kind] += 1
        discarded = {case.id for case in report.discarded}
        return [_choosing(case, report.chosen.get(case.id)) for case in cases if case.id not in discarded]

    def _restated(self, client: Client, cases: list[Case], tests: dict[str, str]) -> list[Case]:
        """This runs as a suite, so that it is budgeted and on record. The model is never shown the fix."""
        asked = [Case(id=case.id, input=f"{case.input}\n\n{tests[case.id][:_MOST_SHOWN]}") for case in cases]
        writer = client.upload(adhoc("exact", self.model, _RESTATE))
        job = client.follow(
            client.submit(SuiteSpec(machine=writer, cases=client.upload_cases(asked), grade=False), self)
        )
        (suite,) = suite_files.suites_of(client.service, job)
        runs = (detail.run for detail in suite_files.details(client.service, suite) if detail.run)
        reports = {run.case_id: run.output.strip() for run in runs if run.stop_reason == "finished"}
        if missing := sum(not reports.get(case.id) for case in cases):
            cause = job.reason or f"See: machine runs --job {job.job}"
            raise MachineError(f"{plural(missing, 'message')} could not be restated, so nothing was written. {cause}")
        return [case.model_copy(update={"input": reports[case.id]}) for case in cases]


def _choosing(case: Case, chosen: ChosenTests | None) -> Case:
    assert case.fix_commit
    return case.model_copy(update={"fix_commit": case.fix_commit.model_copy(update={"chosen": chosen})})


def _naming(case: Case, new_names: list[str]) -> Case:
    """Tests that call a new function by a name which the request does not give would fail every honest solution."""
    if not (unsaid := [f"`{name}`" for name in new_names if not re.search(rf"\b{re.escape(name)}(?!\w)", case.input)]):
        return case
    return case.model_copy(update={"input": f"{case.input}\n\nUse these new names: {', '.join(unsaid)}."})
