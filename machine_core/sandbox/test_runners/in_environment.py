"""A case's tests run on a fresh copy of its environment, with a run's changes or with the reference solution."""

import posixpath
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote

from machine_core.records.case import Case
from machine_core.records.environment import Environment
from machine_core.records.errors import MachineError
from machine_core.records.faults import GraderFault, SetupFault
from machine_core.records.files import FileState, folders_above
from machine_core.records.text import plural
from machine_core.sandbox.protocol import Environments, EnvironmentSandbox
from machine_core.sandbox.test_runners.project import could_sway_tests
from machine_core.sandbox.test_runners.run_tests import Verdict, run_tests_in

Changes = Mapping[str, FileState | None]


@dataclass(frozen=True)
class EnvironmentTests:
    """Each method raises `GraderFault` or `MissingProgram` where the tests say nothing of the work."""

    case: Case
    environment: Environment
    environments: Environments

    @property
    def has_solution(self) -> bool:
        return bool(self.case.solution)

    def grade(self, changes: Changes) -> Verdict:
        """The code under test can forge a skip, so skips are held against the solution's."""
        verdict = self.with_changes(changes)
        is_in_question = verdict.skipped and verdict.score and self.has_solution
        if is_in_question and (more := verdict.skipped - self.with_solution().skipped) > 0:
            return replace(verdict, score=0, summary=f"the code under test skipped {plural(more, 'test')}")
        return verdict

    def with_changes(self, changes: Changes) -> Verdict:
        return self._after(lambda sandbox: sandbox.restore(self._work_in(changes, sandbox), self.environments.blob))

    def with_solution(self) -> Verdict:
        def solve(sandbox: EnvironmentSandbox) -> None:
            for path, text in self.case.solution.items():
                sandbox.write(path, text)

        return self._after(solve)

    def _after(self, work: Callable[[EnvironmentSandbox], None]) -> Verdict:
        case, seconds = self.case, self.environment.test_seconds
        with self.environments.open(self.environment, case.files) as sandbox:
            work(sandbox)
            if not (test := case.hidden_test or case.test):
                raise GraderFault("The case's hidden tests have no command. Give one in hidden.json, or add `test`.")
            try:
                for path, text in case.hidden.items():
                    sandbox.write(path, text)
            except SetupFault:
                raise
            except MachineError as error:
                return Verdict(0, f"the changes leave no place for the tests. {error}")
            result = run_tests_in(sandbox, test, case.files | case.hidden, seconds, in_environment=True)
            return Verdict(int(result.passed), result.summary, result.output, result.timed_out, result.skipped)

    def _work_in(self, changes: Changes, sandbox: EnvironmentSandbox) -> Changes:
        """Leave out those that could decide the verdict. Around a project, that is all outside its folder."""
        case, workdir = self.case, sandbox.workdir
        has_project = self.environment.source or self.environment.commit
        solved, hidden = case.solution.keys(), case.hidden.keys()

        def counts(encoded: str) -> bool:
            path = posixpath.relpath(f"/{unquote(encoded)}", workdir)
            if path.partition("/")[0] in (".", ".."):
                return not has_project
            return path not in hidden and (path in solved or not could_sway_tests(path, case, hidden))

        kept = set(filter(counts, changes))
        kept |= {folder for path in kept for folder in folders_above(path) if folder in changes}

        def unlinked(state: FileState | None) -> FileState | None:
            """A hard link's first name may be one that is left out."""
            return changes.get(state.target) if state and stat.S_ISREG(state.mode) and state.target else state

        return {path: unlinked(changes[path]) for path in kept}
