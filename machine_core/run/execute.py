"""`execute_run` takes a machine through one case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

from machine_core.agents.context import RunAgent, RunContext
from machine_core.agents.names import AgentModels
from machine_core.agents.registry import agent_for
from machine_core.agents.toolbox import Toolbox
from machine_core.agents.turns import Speaker, answer_case, converse, work_through_steps
from machine_core.definition.agent import AgentCommand
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import AgentSummary
from machine_core.definition.tool import Person
from machine_core.grading.expected import require_can_offer_tools
from machine_core.models.prompt import StreamingModel
from machine_core.models.route import Route
from machine_core.records.case import Case
from machine_core.records.errors import MachineError
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import AssistantMessage, Message, ToolResult
from machine_core.records.run import Run, Stopwatch
from machine_core.run.recording import Journal, JournaledModel, Recorder
from machine_core.sandbox.backend import sandbox_backend
from machine_core.sandbox.changes import FileTracker, changes_in
from machine_core.sandbox.environments.patch import recorded
from machine_core.sandbox.protocol import Environments, InspectableSandbox, Sandboxes

if TYPE_CHECKING:
    from machine_core.sandbox.tasks.work import TaskWork


class Models(Protocol):
    routes: Sequence[Route]  # The machine's comes first. With a second, its counterpart speaks too.

    def model(self, speaker: Machine, route: Route, run: Run, clock: Stopwatch) -> StreamingModel:
        """Give a metered model that notes each of its requests on the run."""

    def first_unmapped(self, speaker: Machine, name: str) -> str:
        """Give the first name without a mapping that its agent asked for in this job or session, which may be this."""


@dataclass(frozen=True)
class Workplace:
    """These are the things that differ between a worker and a person's own computer."""

    deadline: float
    sandboxes: Sandboxes = lambda files: sandbox_backend().open(files)
    environments: Environments | None = None
    check_in: Callable[[], None] = lambda: None
    person: Person | None = None
    # A session lends its sandbox, which outlasts the run, and records the changes itself.
    lend_sandbox: Callable[[Run], AbstractContextManager[InspectableSandbox]] | None = None
    agent: RunAgent | None = None  # It drives the run in place of the route's own.


def new_run(machine: Machine, route: Route, case: Case) -> Run:
    agent = AgentSummary.of(machine)
    return Run(
        machine=machine.name,
        harness=route.harness,
        model=route.recorded_name,
        agent=agent.title if agent else None,
        case_id=case.id,
        input=case.input,
        metadata=case.metadata,
    )


def execute_run(loaded: Loaded, case: Case, models: Models, recorder: Recorder, place: Workplace) -> Run:
    """Take the run from wherever it stands to its end. A fault that stops it is raised once the run is stored."""
    new = new_run(loaded.machine, models.routes[0], case)
    new.snapshot, new.expected, new.files = loaded.manifest.snapshot, case.expected, dict(case.files)
    if case.tools:
        require_can_offer_tools(loaded.machine, models.routes[0].program)
        new.tools = case.tools
    if counterpart := loaded.counterpart if models.routes[1:] else None:
        if case.input_messages or case.follow_ups:
            raise MachineError("The input is a counterpart's brief, so it must be text, not messages or turns.")
        new.counterpart = new_run(counterpart, models.routes[1], case)

    with recorder.recording(new) as run:
        run.error = None
        execution = _Execution(run, case, models, recorder, place)
        try:
            with execution.speaker(loaded.machine, models.routes[0], run) as main:
                if counterpart and run.counterpart:
                    with execution.speaker(counterpart, models.routes[1], run.counterpart) as other:
                        stop = converse(main, other)
                elif execution.task and case.harbor and case.harbor.later_steps:
                    stop = work_through_steps(main, case, execution.task.next_step)
                else:
                    stop = answer_case(main, case)
                execution.finish_task()
                run.stop_reason = stop
        except ProviderFault as fault:
            run.error = str(fault)
            raise
        for side in run.sides:
            if side.agent:
                side.forget_bodies()
    return run


class _Execution:
    """The sides of a run share its clock and its journal."""

    def __init__(self, run: Run, case: Case, models: Models, recorder: Recorder, place: Workplace) -> None:
        self._run = run
        self._case = case
        self._models = models
        self._recorder = recorder
        self._place = place
        self._clock = Stopwatch.continuing(run)
        self._journal = Journal(recorder, run)
        self.task: TaskWork | None = None

    @contextmanager
    def speaker(self, machine: Machine, route: Route, run: Run) -> Iterator[Speaker]:
        place, blob = self._place, self._recorder.blob
        model = JournaledModel(self._models.model(machine, route, run, self._clock), self._journal)
        environment = (self._case.environment or machine.environment) if run is self._run else None
        opening: AbstractContextManager[InspectableSandbox | None]
        if place.lend_sandbox:
            opening = place.lend_sandbox(run)
        elif environment and machine.uses_files and place.environments and self._case.is_task:
            opening, blob = self._task_sandbox(machine, place.environments), None
        elif environment and machine.uses_files and place.environments:
            opening = recorded(run, place.environments.open(environment, run.files))
        else:
            opening = _fresh_sandbox(machine, run, place.sandboxes)
        with opening as sandbox:
            files = FileTracker(run, sandbox, blob) if sandbox and blob else None
            toolbox = Toolbox(
                machine.tools, self._clock, sandbox, place.person, keeps_calls=bool(self.task) and run is self._run
            )
            on_message, save_files = partial(self._record, machine, files), partial(self._journal.write, files)
            context = RunContext(machine, run, model, toolbox, on_message, place.deadline, self._check_in, save_files)
            yield Speaker(
                agent_for(route, place.agent), self._for_gateway(context, route) if machine.agent else context
            )
            if environment and files:  # The run is graded from these, however its agent ended.
                save_files()

    @contextmanager
    def _task_sandbox(self, machine: Machine, environments: Environments) -> Iterator[InspectableSandbox]:
        from machine_core.sandbox.tasks.work import work_on

        agent = machine.agent.arguments if isinstance(machine.agent, AgentCommand) else ()
        steps = len(self._run.trajectory)
        with work_on(self._case, self._run, environments, agent) as self.task:
            if len(self._run.trajectory) < steps:
                self._journal.start_over()
            yield self.task.sandbox

    def finish_task(self) -> None:
        """Until its tests have run, a task's run is not finished, since they need its sandbox."""
        if self.task:
            self._journal.catch_up()
            self.task.finish(self._run)

    def _for_gateway(self, context: RunContext, route: Route) -> RunContext:
        machine, run = context.machine, context.run
        opened: dict[int, StreamingModel] = {}

        def open(route: Route) -> StreamingModel:
            if id(route) not in opened:
                opened[id(route)] = self._models.model(machine, route, run, self._clock)
            return opened[id(route)]

        return replace(
            context,
            models=AgentModels(machine, route, open, partial(self._models.first_unmapped, machine)),
            case=self._case,
            catch_up=self._journal.catch_up,
            on_start_over=lambda steps: self._journal.start_over(),
        )

    def _check_in(self) -> None:
        """An agent program may work for long on a reply that called no tool, so that is stored meanwhile."""
        self._place.check_in()
        self._journal.catch_up()

    def _record(self, machine: Machine, files: FileTracker | None, message: Message) -> None:
        if isinstance(message, ToolResult):
            uses_files = any(tool.sandbox_parameters for tool in machine.tools if tool.name == message.name)
            self._journal.write(files if uses_files else None)
        elif isinstance(message, AssistantMessage) and (message.tool_calls or (machine.loop and message.request)):
            self._journal.write()
        self._recorder.hear(machine, message)


@contextmanager
def _fresh_sandbox(machine: Machine, run: Run, sandboxes: Sandboxes) -> Iterator[InspectableSandbox | None]:
    """It starts with the run's files, if the machine uses any. What it holds at the end goes on the run."""
    if not machine.uses_files:
        yield None
        return
    with sandboxes(run.files) as sandbox:
        try:
            yield sandbox
        finally:
            run.file_changes = changes_in(sandbox, run.files)
