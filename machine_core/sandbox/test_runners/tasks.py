"""A Harbor task or a SWE-bench instance is graded in its own benchmark's way."""

from dataclasses import dataclass

from machine_core.records.case import Case
from machine_core.records.environment import Environment, HarborTask
from machine_core.records.faults import GraderFault
from machine_core.records.run import Run
from machine_core.sandbox.protocol import Environments
from machine_core.sandbox.test_runners import harbor, swe_bench
from machine_core.sandbox.test_runners.run_tests import Verdict


@dataclass(frozen=True)
class TaskTests:
    case: Case
    environment: Environment
    environments: Environments

    @property
    def has_solution(self) -> bool:
        if self.case.harbor:
            return all(step.solution for step in self.case.harbor.steps)
        return bool(self.case.swe_bench and self.case.swe_bench.patch)

    def grade(self, run: Run) -> Verdict:
        verdict = self._of(run)
        if verdict.doubt and not (self.has_solution and self.with_solution().score > verdict.score):
            raise GraderFault(verdict.doubt)
        return verdict

    def _of(self, run: Run) -> Verdict:
        changes = [*run.step_changes, run.sandbox_changes or {}]

        def of_step(place: int, step: HarborTask) -> Verdict:
            if place >= len(changes):
                return Verdict(0, "not reached")
            with self.environments.open(self.environment, self.case.files) as sandbox:
                sandbox.restore(changes[place], self.environments.blob)
                return harbor.verify(step, sandbox, self.environment.test_seconds)

        if self.case.harbor:
            return harbor.over_steps(self.case.harbor, of_step)
        return swe_bench.with_patch(self.case, run.patch, self.environments)

    def with_solution(self) -> Verdict:
        if self.case.swe_bench:
            return swe_bench.with_patch(self.case, self.case.swe_bench.patch, self.environments)
        assert self.case.harbor
        with self.environments.open(self.environment, self.case.files) as sandbox:
            seconds = self.environment.test_seconds
            return harbor.over_steps(self.case.harbor, lambda place, step: harbor.solve(step, sandbox, seconds))

    def flaw(self) -> str | None:
        if not self.has_solution:
            return "It has no reference solution. Add `solution`, or a task's solution/solve.sh."
        if (after := self.with_solution()).score < 1:
            return after.doubt or f"The hidden tests fail after the fix: {after.summary}.\n{after.output}".strip()
        if self._of(Run(input="")).score == 1:
            return "The hidden tests pass on the unfixed source."
        return None
