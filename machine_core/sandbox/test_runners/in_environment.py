"""A case's tests run on a fresh copy of its environment, with a run's changes or with the reference solution."""

import posixpath
import stat
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote

from machine_core.records.case import Case
from machine_core.records.environment import Environment, HarborTask
from machine_core.records.errors import MachineError
from machine_core.records.faults import GraderFault, SetupFault
from machine_core.records.files import FileState, folders_above
from machine_core.records.text import plural
from machine_core.sandbox.protocol import Environments, EnvironmentSandbox
from machine_core.sandbox.test_runners import harbor, swe_bench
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
        if self.case.harbor:
            return all(step.solution for step in self.case.harbor.steps)
        return bool(self.case.solution or (self.case.swe_bench and self.case.swe_bench.patch))

    def grade(self, *changes: Changes) -> Verdict:
        """The code under test can forge a skip or a failed download, so each is held against the solution."""
        verdict = self.with_changes(*changes)
        if verdict.doubt and not (self.has_solution and self.with_solution().score > verdict.score):
            raise GraderFault(verdict.doubt)
        is_in_question = verdict.skipped and verdict.score and self.has_solution
        if is_in_question and (more := verdict.skipped - self.with_solution().skipped) > 0:
            return replace(verdict, score=0, summary=f"the code under test skipped {plural(more, 'test')}")
        return verdict

    def with_changes(self, *changes: Changes) -> Verdict:
        """Test the files as each step left them. Most cases have one."""
        blob = self.environments.blob

        def of_step(place: int, step: HarborTask) -> Verdict:
            if place >= len(changes):
                return Verdict(0, "not reached")
            with self.environments.open(self.environment, self.case.files) as sandbox:
                sandbox.restore(changes[place], blob)
                return harbor.verify(step, sandbox, self.environment.test_seconds)

        if self.case.harbor:
            return harbor.over_steps(self.case.harbor, of_step)
        return self._after(lambda sandbox: sandbox.restore(self._work_in(changes[-1], sandbox), blob))

    def with_solution(self) -> Verdict:
        def solve(sandbox: EnvironmentSandbox) -> None:
            for path, text in self.case.solution.items():
                sandbox.write(path, text)
            if self.case.swe_bench:
                swe_bench.apply_patch(self.case.swe_bench.patch, "patch", sandbox)

        if not self.case.harbor:
            return self._after(solve)
        with self.environments.open(self.environment, self.case.files) as sandbox:
            seconds = self.environment.test_seconds
            return harbor.over_steps(self.case.harbor, lambda place, step: harbor.solve(step, sandbox, seconds))

    def _after(self, work: Callable[[EnvironmentSandbox], None]) -> Verdict:
        case, seconds = self.case, self.environment.test_seconds
        with self.environments.open(self.environment, case.files) as sandbox:
            work(sandbox)
            if case.swe_bench:
                return swe_bench.verify(case.swe_bench, case.hidden_test or case.test, sandbox, seconds)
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
        solved = {*case.solution, *swe_bench.paths_in(case.swe_bench.patch if case.swe_bench else "")}
        hidden = {*case.hidden, *swe_bench.paths_in(case.swe_bench.test_patch if case.swe_bench else "")}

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
