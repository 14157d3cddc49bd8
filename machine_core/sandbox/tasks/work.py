"""One sandbox serves a run of a benchmark's task, and then its tests.

Its processes and users cannot be stored. So after a pause or a crash, the run's recorded commands build it again.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from machine_core.records.case import Case
from machine_core.records.environment import Environment, Phase, Reward
from machine_core.records.errors import MachineError
from machine_core.records.faults import GraderFault, SetupFault
from machine_core.records.messages import AssistantMessage, Message, SandboxCall, ToolResult, UserMessage
from machine_core.records.run import Run
from machine_core.sandbox.environments.cache import key_of
from machine_core.sandbox.environments.patch import record_changes
from machine_core.sandbox.protocol import Environments, EnvironmentSandbox
from machine_core.sandbox.tasks import swe_bench
from machine_core.sandbox.tasks.harbor import HarborSteps, NotReady, goes_on, overall
from machine_core.sandbox.test_runners.run_tests import Verdict

_LONGEST_PAUSE = 30.0


class TaskWork:
    """A SWE-bench instance has no steps, since its patch is tested in a sandbox of its own."""

    def __init__(self, case: Case, sandbox: EnvironmentSandbox, environments: Environments) -> None:
        assert case.environment
        self.sandbox = sandbox
        self._case = case
        self._environments = environments
        self._steps = case.harbor and HarborSteps(case.harbor, case.environment, sandbox, environments.wait)
        self._verdicts: list[Verdict] = []
        self._is_step_open = True

    def begin(self) -> None:
        if self._steps:
            self._steps.begin(0)
        else:
            self.sandbox.enter(Phase(user="root"))  # With the network, it could fetch the fix.

    def solve(self) -> None:
        assert self._steps
        self._steps.solve(len(self._verdicts))

    def next_step(self) -> bool:
        """Test the step that has ended, and set the next one up if there is one to take."""
        self._end_step()
        if self._steps and goes_on(self._steps.task, self._verdicts):
            try:
                self._steps.begin(len(self._verdicts))
                self._is_step_open = True
            except NotReady as failure:
                self._verdicts.append(Verdict(0, "it could not be set up", str(failure)))
        return self._is_step_open

    def verdict(self) -> Verdict:
        assert self._steps
        self._end_step()
        return overall(self._steps.task, self._verdicts)

    def _end_step(self) -> None:
        if self._steps and self._is_step_open:
            self._verdicts.append(self._steps.verify(len(self._verdicts)))
        self._is_step_open = False

    def finish(self, run: Run) -> None:
        """The changes are recorded first, since tests may make their own."""
        record_changes(run, self.sandbox, swe_bench.ignored_paths(self.sandbox) if self._case.swe_bench else ())
        if self._steps:
            verdict = self.verdict()
            run.reward = Reward(
                task=_key(self._case), score=verdict.score, summary=verdict.summary, output=verdict.output
            )

    def rebuild(self, run: Run) -> bool:
        """Do again all that the run did, and return whether each command ended as it had."""
        turns = _turns(run.trajectory) if self._steps and self._steps.task.later_steps else [run.trajectory]
        if run.sandbox_changes is None:
            self.begin()
        else:
            turns = turns[self._restore(run) :]
        for place, turn in enumerate(turns):
            if (place and not self.next_step()) or not all(map(self._repeat, turn)):
                return False
        return True

    def _restore(self, run: Run) -> int:
        """Release 0.2.0 stored the files that each step left. Return the number of steps that had ended."""
        case, environments = self._case, self._environments
        for place, changes in enumerate(run.step_changes):
            assert self._steps
            with environments.open(_environment_of(case, run), case.files) as copy:
                copy.restore(changes, environments.blob)
                self._verdicts.append(replace(self._steps, sandbox=copy).verify(place))
        self.sandbox.restore(run.sandbox_changes or {}, environments.blob)
        return len(self._verdicts)

    def _repeat(self, message: Message) -> bool:
        """What the run left in the background gets the time that it had while the model wrote."""
        if isinstance(message, AssistantMessage) and message.request:
            self._environments.wait(min(message.request.ended - message.request.started, _LONGEST_PAUSE))
        return all(map(self._call_again, message.sandbox_calls)) if isinstance(message, ToolResult) else True

    def _call_again(self, call: SandboxCall) -> bool:
        try:
            if not call.command:
                self.sandbox.write(call.path, call.text)
                return True
            result = self.sandbox.exec(call.command[0], call.command[1:], timeout=call.timeout)
        except SetupFault:
            raise
        except MachineError:
            return False
        return bool(result.exit_code) == call.failed


@contextmanager
def work_on(case: Case, run: Run, environments: Environments, agent: Sequence[str] = ()) -> Iterator[TaskWork]:
    """Give the sandbox as the run left it. Where that cannot be done, the run starts over in a fresh one."""
    if not run.agent:  # An outside agent's commands are its own, but it is given its stored replies again.
        with _opened(case, run, environments) as work:
            if work.rebuild(run):
                yield work
                return
    for side in run.sides:
        side.set_aside()
    run.sandbox_changes, run.step_changes = None, []
    with _opened(case, run, environments, agent) as work:
        work.begin()
        yield work


def stored_verdict(run: Run, case: Case) -> Verdict | None:
    if run.reward and run.reward.task == _key(case):
        return Verdict(run.reward.score, run.reward.summary, run.reward.output)
    return None


def run_tests_on(run: Run, case: Case, environments: Environments) -> Verdict:
    if case.swe_bench:
        return swe_bench.with_patch(case, run.patch, environments)
    with _opened(case, run, environments) as work:
        if (run.agent and run.reward) or not work.rebuild(run):
            raise GraderFault("The run's sandbox cannot be built again for the changed tests. Run the case again.")
        return work.verdict()


def control(case: Case, environments: Environments, *, with_solution: bool) -> Verdict:
    """Test the task's own solution, or else no work at all."""
    if case.swe_bench:
        return swe_bench.with_patch(case, case.swe_bench.patch if with_solution else "", environments)
    with _opened(case, Run(input=""), environments) as work:
        work.begin()
        while True:
            if with_solution:
                work.solve()
            if not work.next_step():
                return work.verdict()


@contextmanager
def _opened(case: Case, run: Run, environments: Environments, agent: Sequence[str] = ()) -> Iterator[TaskWork]:
    with environments.open(_environment_of(case, run), case.files, agent) as sandbox:
        yield TaskWork(case, sandbox, environments)


def _environment_of(case: Case, run: Run) -> Environment:
    """Stored files can be put back only under bubblewrap."""
    assert case.environment
    return case.environment if run.sandbox_changes is None else case.environment.model_copy(update={"container": False})


def _key(case: Case) -> str:
    return key_of(case.model_dump(mode="json", include={"harbor"}, exclude_defaults=True))


def _turns(trajectory: Sequence[Message]) -> list[list[Message]]:
    turns: list[list[Message]] = [[]]
    for message in trajectory[2:]:
        if isinstance(message, UserMessage):
            turns.append([])
        turns[-1].append(message)
    return turns
