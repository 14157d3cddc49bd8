"""Each commit of a repository that changes both source and tests becomes a case with its solution."""

import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from machine_api.client import Client, Unfinished
from machine_api.operations.suite import adhoc
from machine_api.options import JobOptions
from machine_api.workspace import suite_files
from machine_api.workspace.case_files import Added, CaseFile
from machine_api.workspace.git import git
from machine_core.cases.environments import as_environment, is_url
from machine_core.cases.nodes import reported
from machine_core.jobs.check_cases import CaseCheckReport, CheckCasesSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.case import Case, Command
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError
from machine_core.records.files import path_problem
from machine_core.records.limits import MAX_CASE_BYTES
from machine_core.records.text import excerpt, plural
from machine_core.sandbox.test_runners.project import is_named_as_test, is_part_of_tests

TESTS = "{tests}"
ALREADY_A_CASE = "It is a case already"

_MOST_FILES = 30
_NOT_SOURCE = re.compile(r"(^|/)(docs?|\.github|requirements)/|\.(md|rst|txt|lock|ya?ml|toml|cfg|ini)$|(^|/)[^./]*$")
_TRAILER = re.compile(r"^[\w-]+-by:.*\n?|^\(cherry picked from.*\n?", re.MULTILINE | re.IGNORECASE)
_NEEDS_A_SHELL = re.compile(r"[|&;<>$`*?(\n]|^\s*\w+=")


class _Unusable(Exception):
    """This says why a commit makes no case."""


_RESTATE = """\
You are given a commit's message, and the tests that it added or changed. Write the bug report or feature request that \
could have led to it. Say what a user sees, and what should happen instead. Give every public name, option and message \
that the tests rely on. Do not say how or where to change the code, and do not mention the tests or the commit. Reply \
with the report alone."""
_MOST_SHOWN = 12_000


class CasesFromGit(JobOptions):
    """Make cases of the commits that change both source and tests. Only those that pass the case check are kept."""

    arguments = ("repo",)

    repo: str | Path = Field(description="A path or a URL, which every sandbox worker must reach.")
    test: str = Field(description="The test command. {tests} stands for the commit's changed test files.")
    out: Path = Field(description="Add to this .json or .jsonl file. The held-out ones go beside it.")
    commits: int = Field(50, ge=1, description="How many of the newest fitting commits to try.")
    revisions: str = Field("HEAD", description="A branch or a range, as git log takes it.")
    holdout_share: float = Field(0.3, ge=0, le=1, description="The share to hold out, from the newest.")
    restate: bool = Field(False, description="Have a model restate each message as a bug report.")
    image: str | None = Field(None, description="The image that tests run in. By default, the worker's programs.")
    dockerfile: Path | None = Field(None, description="Or a Dockerfile, which installs the dependencies.")
    setup: str | None = Field(None, description="A command to run once in each commit's folder, with the network.")
    variable: list[str] = Field([], description="NAME=VALUE for every command. Repeatable.")

    def perform(self, client: Client) -> tuple[Added, Added]:
        """Give what was added to the training cases, and what to the held-out ones."""
        out = self.out
        beside = out.with_name(f"holdout{out.suffix}" if out.stem == "cases" else f"holdout.{out.name}")
        training, held_out = (CaseFile.of(client.workspace, "", held_out=False, out=path) for path in (out, beside))
        mined = mine(str(self.repo), self.revisions, self.test, self._environment(), self.commits)
        dropped, checked = mined.dropped, len(mined.cases) + mined.dropped.total()
        if not checked:
            raise MachineError(f"No commit of {self.revisions} in {self.repo} changes both source and tests.")
        known = {case.id for file in (training, held_out) for case in file.cases()}
        cases = [case for case in mined.cases if case.id not in known]
        dropped[ALREADY_A_CASE] += len(mined.cases) - len(cases)
        cases = cases and self._checked(client, cases, dropped)
        if self.restate and cases:
            cases = self._restated(client, cases, mined.test_changes)
        newest, reasons = cases[: round(len(cases) * self.holdout_share)], dict((+dropped).most_common())
        held = Added(beside, checked, newest, held_out.add(newest), {})
        return Added(out, checked, cases, training.add(cases[len(newest) :]), reasons), held

    def _environment(self) -> Environment:
        variables = dict(setting.partition("=")[::2] for setting in self.variable)
        given = {"image": self.image, "dockerfile": self.dockerfile, "setup": self.setup, "variables": variables}
        with reported(None):
            return as_environment(given, Path.cwd())

    def _checked(self, client: Client, cases: list[Case], dropped: Counter[str]) -> list[Case]:
        job = client.follow(client.submit(CheckCasesSpec(cases=client.upload_cases(cases)), self))
        if job.status != "done" or job.errors:
            raise Unfinished(job)
        report: CaseCheckReport = client.service.jobs.result(job.job).parsed()
        for case in report.discarded:
            client.notify(f"{case.id} {excerpt(case.input, 50)}: {excerpt(case.reason or '', 300)}")
            kind = (case.reason or "").partition(":")[0].partition(". ")[0].removesuffix(".")
            dropped["Its message repeats another's" if case.repeats else kind] += 1
        discarded = {case.id for case in report.discarded}
        return [case for case in cases if case.id not in discarded]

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


@dataclass
class Mined:
    cases: list[Case] = field(default_factory=list)  # the newest first
    dropped: Counter[str] = field(default_factory=Counter)
    test_changes: dict[str, str] = field(default_factory=dict)  # each case's, as a diff


def mine(repo: str, revisions: str, test: str, environment: Environment, most: int) -> Mined:
    """Make cases of the newest `most` commits that change both source and tests."""
    mined, place = Mined(), repo if is_url(repo) else str(Path(repo).resolve())
    with _local(place) as folder:
        log = ["log", "--no-merges", "--min-parents=1", "--no-renames", "--name-only", "-z", "--format=%x01%H"]
        for entry in git(folder, *log, "--end-of-options", revisions, "--").decode(errors="replace").split("\1")[1:]:
            commit, *paths = (word.strip("\n") for word in entry.split("\0") if word.strip("\n"))
            source = [path for path in paths if not _is_test(path) and not _NOT_SOURCE.search(path)]
            if not (source and any(map(_is_test, paths))):
                continue
            try:
                case = _case(folder, commit, paths, test, environment.model_copy(update={"repo": place}))
                mined.cases.append(case)
                shown = git(folder, "show", "--format=", "--no-color", "--no-ext-diff", commit, "--", *case.hidden)
                mined.test_changes[case.id] = shown.decode(errors="replace")
            except _Unusable as reason:
                mined.dropped[str(reason)] += 1
            if len(mined.cases) + mined.dropped.total() == most:
                break
    return mined


def _case(folder: Path, commit: str, paths: list[str], test: str, environment: Environment) -> Case:
    if len(paths) > _MOST_FILES:
        raise _Unusable(f"It changes more than {_MOST_FILES} files")
    listed = git(folder, "ls-tree", "-z", "--full-tree", commit, "--", *paths).decode(errors="replace").split("\0")
    entries = [line.split(maxsplit=3) for line in listed if line.startswith("100")]  # and so no link or submodule
    texts = {path: _text(git(folder, "cat-file", "blob", blob)) for _, _, blob, path in entries}
    files = {path: text for path, text in texts.items() if text is not None and not path_problem(path)}
    hidden = {path: text for path, text in files.items() if _is_test(path)}
    tests = [path for path in hidden if is_named_as_test(path) and not _NOT_SOURCE.search(path)]
    if not (tests if TESTS in test else hidden):
        raise _Unusable("It leaves no changed test to run")
    about = git(folder, "show", "-s", "--encoding=UTF-8", "--format=%P%x00%cs%x00%B", commit).decode(errors="replace")
    parent, date, message = about.split("\0")
    if not (message := _TRAILER.sub("", message).strip()):
        raise _Unusable("It has no message")
    case = Case(
        id=commit[:12],
        input=message,
        metadata={"date": date, "request": "change"},
        environment=environment.model_copy(update={"commit": parent}),
        solution={path: text for path, text in files.items() if path not in hidden},
        hidden=hidden,
        hidden_test=_command(test.replace(TESTS, shlex.join(tests))),
    )
    if len(case.model_dump_json().encode()) > MAX_CASE_BYTES * 0.9:
        raise _Unusable("It is too large for a case")
    return case


def _is_test(path: str) -> bool:
    """All that lies in a folder of tests is a test, but .github/tests.yaml and requirements/tests.txt are not."""
    return is_part_of_tests(f"{path.rpartition('/')[0]}/any" if _NOT_SOURCE.search(path) else path)


def _command(line: str) -> Command:
    """Keep it as plain words where that can be, so that its test runner is recognised."""
    try:
        command, *args = ["sh", "-c", line] if _NEEDS_A_SHELL.search(line) else shlex.split(line)
    except ValueError:
        raise MachineError("--test is empty, or has a quote that is not closed. Give a command.") from None
    return Command(command=command, args=args)


def _text(content: bytes) -> str | None:
    try:
        return None if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return None


@contextmanager
def _local(repo: str) -> Iterator[Path]:
    if not is_url(repo):
        if git(Path(repo), "rev-parse", "--show-prefix").strip():
            raise MachineError(f"{repo} lies inside a repository. Name the repository's own folder.")
        yield Path(repo)
        return
    with tempfile.TemporaryDirectory() as folder:
        git(Path(folder), "clone", "--bare", "--quiet", "--", repo, ".")
        yield Path(folder)
