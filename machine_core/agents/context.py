"""Whatever drives a run is handed a context."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from machine_core.agents.toolbox import Toolbox
from machine_core.definition.machine import Machine
from machine_core.models.prompt import Model
from machine_core.records.faults import StopReason
from machine_core.records.messages import Message, SystemMessage, UserMessage
from machine_core.records.run import Run

RUN_SECONDS = 1800.0


@dataclass(frozen=True)
class RunContext:
    machine: Machine
    run: Run
    model: Model
    toolbox: Toolbox
    on_message: Callable[[Message], None] = lambda message: None
    deadline: float = RUN_SECONDS  # of model and tool time
    check_in: Callable[[], None] = lambda: None  # shows that a wait is no hang. It raises once the run is unwanted.
    save_files: Callable[[], None] = lambda: None  # a resumed run's sandbox will start as this one now stands

    def begin(self) -> None:
        """A run that was paused has begun already."""
        if not self.run.trajectory:
            self.run.trajectory += [SystemMessage(text=self.machine.instructions), UserMessage(text=self.run.input)]

    def record(self, message: Message) -> None:
        self.run.trajectory.append(message)
        self.on_message(message)

    @property
    def is_past_deadline(self) -> bool:
        return self.run.seconds >= self.deadline


RunAgent: TypeAlias = Callable[[RunContext], StopReason]


class Agent(Protocol):
    """This is the seam for whatever drives a run. docs/how-to/plugins.md shows how a package adds one."""

    summary: str = ""  # for the list of harnesses
    is_harness: bool = True  # it is chosen by --harness, and so replaces a machine's own loop
    has_terminal_ui: bool = False
    usual_concurrency: int | None = None

    @abstractmethod
    def run(self, context: RunContext) -> StopReason:
        """Take the run from wherever it stands to its end, through the context's model and toolbox."""

    def missing(self) -> str | None:
        """Say what to do, if it cannot run on this computer."""
        return None
