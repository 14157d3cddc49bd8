"""A case's tests run on a fresh copy of its environment, with a run's changes or with the reference solution."""

import posixpath
import stat
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import unquote

from machine_core.records.case import Case, ChosenTests
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError
from machine_core.records.faults import SetupFault
from machine_core.records.files import FileState, folders_above
from machine_core.records.text import excerpt, plural
from machine_core.sandbox.protocol import Environments, EnvironmentSandbox
from machine_core.sandbox.test_runners.leaks import leaked_fix
from machine_core.sandbox.test_runners.patches import Files, applied, from_texts, original, place
from machine_core.sandbox.test_runners.planted import RIGGED, Plants, is_rigged
from machine_core.sandbox.test_runners.project import could_sway_tests, hidden_test_command, is_named_as_test, words_of
from machine_core.sandbox.test_runners.run_tests import RunnerResult, Verdict, run_tests_in, text_at
from machine_core.sandbox.test_runners.shared_files import is_shared, tests_differ, tests_put_back, with_tests_of

Changes = Mapping[str, FileState | None]


class _Reference(NamedTuple):
    solution: Files
    hidden: Files
    tests: Mapping[str, str]  # the text of each file that holds tests of this case


@dataclass(frozen=True)
class EnvironmentTests:
    """Each method raises `GraderFault` or `MissingProgram` where the tests say nothing of the work."""

    case: Case
    environment: Environment
    environments: Environments

    @property
    def has_solution(self) -> bool:
        return bool(self.case.solution or self.case.fix_commit)

    def grade(self, changes: Changes) -> Verdict:
        """The code under test can forge a skip, so skips are held against the solution's."""
        work, solution = partial(self.with_changes, changes), self.with_solution if self.has_solution else None
        if not (verdict := self.judged(result := work())).score:
            return verdict
        if result.skipped and solution and not self._chosen and (more := result.skipped - solution().skipped) > 0:
            return Verdict(0, f"the code under test skipped {plural(more, 'test')}", result.output)
        if is_rigged(self._reference.tests, result, work, solution, partial(self.with_changes, {})):
            return Verdict(0, RIGGED)
        return verdict

    def judged(self, result: RunnerResult) -> Verdict:
        """Where a case has chosen its tests, no others count."""
        if not self._chosen or result.timed_out:
            return Verdict(int(result.passed), result.summary, result.output, result.timed_out)
        wanted = [*self._chosen.fail_to_pass, *self._chosen.pass_to_pass]
        missed = [name for name in wanted if result.outcomes.get(name) != "passed"]
        summary = f"{len(wanted) - len(missed):,} of {plural(len(wanted), 'chosen test')} passed"
        summary += f", but not {excerpt(missed[0], 200)}" if missed else ""
        return Verdict(int(not missed), summary if result.outcomes else result.summary, result.output)

    def with_changes(self, changes: Changes, plants: Plants | None = None) -> RunnerResult:
        def restore(sandbox: EnvironmentSandbox) -> Iterable[str]:
            work = self._work_in(changes, sandbox)
            sandbox.restore(_as_just_made(work), self.environments.blob)
            return (_in_project(path, sandbox) for path in work)

        return self._after(restore, plants or {})

    def with_solution(self, plants: Plants | None = None) -> RunnerResult:
        def solve(sandbox: EnvironmentSandbox) -> Iterable[str]:
            place(self._reference.solution, sandbox)
            return ()

        return self._after(solve, plants or {})

    def leak(self) -> str | None:
        """Give the path of a file in the environment that shows the fix, if there is one."""
        with self.environments.open(self.environment, {}) as sandbox, sandbox.changes() as changes:
            return leaked_fix(self._reference.solution, changes)

    @property
    def _chosen(self) -> ChosenTests | None:
        return self.case.fix_commit.chosen if self.case.fix_commit else None

    @cached_property
    def _reference(self) -> _Reference:
        case, commit = self.case, self.case.fix_commit
        solution, hidden = from_texts(case.solution), from_texts(case.hidden)
        with self.environments.open(self.environment, case.files) as sandbox:
            if commit:
                with sandbox.changes() as changes:
                    solution = applied(commit.patch, "patch", changes) | solution
                    hidden = applied(commit.test_patch, "test_patch", changes) | hidden
            tests = {path: text_at(sandbox, path) for path in filter(is_named_as_test, words_of(case))}
            tests |= {path: file.text for path, file in hidden.items() if file}
            for path, file in solution.items() if commit else ():
                if file and path.endswith(".rs") and (old := text_at(sandbox, path)):
                    tests |= {path: file.text} if tests_differ(path, old, file.text) else {}
        return _Reference(solution, hidden, {path: text for path, text in tests.items() if text})

    def _after(self, work: Callable[[EnvironmentSandbox], Iterable[str]], plants: Plants) -> RunnerResult:
        """`work` gives the paths that it changed, beyond those of the solution."""
        case, (solution, hidden, _) = self.case, self._reference
        test = hidden_test_command(case)
        with self.environments.open(self.environment, case.files) as sandbox:
            changed = {*work(sandbox), *solution}
            try:
                for path in filter(is_shared, changed):
                    if (text := text_at(sandbox, path)) and (kept := self._with_tests(path, text, sandbox)) != text:
                        sandbox.write(path, kept)
                place(hidden, sandbox)
                for path, plant in plants.items():
                    sandbox.write(path, plant(text_at(sandbox, path)))
            except SetupFault:
                raise
            except MachineError as error:
                return RunnerResult(False, f"the changes leave no place for the tests. {error}", "", False, False)
            seconds = self.environment.test_seconds
            return run_tests_in(sandbox, test, {}, seconds, in_environment=True, goes_on=bool(plants))

    def _with_tests(self, path: str, text: str, sandbox: EnvironmentSandbox) -> str:
        """Give the text of a file that the work shares with the tests, with their part as the case has it."""
        with sandbox.changes() as changes:
            old, new = original(changes, path), self._reference.solution.get(path)
        before = self.case.files.get(path, old.text if old else "")
        if not self.case.fix_commit:
            return tests_put_back(path, text, before, new.text if new else before)
        # No agent could know the name of a new source file, so the tests inside one are left out.
        return with_tests_of(path, text, new.text if new and (old or not path.endswith(".rs")) else before)

    def _work_in(self, changes: Changes, sandbox: EnvironmentSandbox) -> Changes:
        """Leave out those that could decide the verdict. Around a project, that is all outside its folder."""
        has_project = self.environment.source or self.environment.commit
        solved, hidden, _ = self._reference

        def counts(encoded: str) -> bool:
            path = _in_project(encoded, sandbox)
            if path.partition("/")[0] in (".", ".."):
                return not has_project
            return path not in hidden and (path in solved or not could_sway_tests(path, self.case, hidden))

        kept = set(filter(counts, changes))
        kept |= {folder for path in kept for folder in folders_above(path) if folder in changes}

        def unlinked(state: FileState | None) -> FileState | None:
            """A hard link's first name may be one that is left out."""
            return changes.get(state.target) if state and stat.S_ISREG(state.mode) and state.target else state

        return {path: unlinked(changes[path]) for path in kept}


def _in_project(encoded: str, sandbox: EnvironmentSandbox) -> str:
    return posixpath.relpath(f"/{unquote(encoded)}", sandbox.workdir)


def _as_just_made(changes: Changes) -> Changes:
    """This host may have built the environment after the run, and a build tool would then pass over the changes.

    Their order in time is kept, for the sake of whatever the run itself built.
    """
    times = sorted({state.modified for state in changes.values() if state}, reverse=True)
    now = time.time_ns() - 20_000_000  # The kernel's clock for files lags, and what is written next must be newer.
    fresh = {old: now - 1000 * age for age, old in enumerate(times)}
    return {path: one and one.model_copy(update={"modified": fresh[one.modified]}) for path, one in changes.items()}
