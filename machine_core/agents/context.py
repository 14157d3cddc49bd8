"""Whatever drives a run is handed a context."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar, cast

from machine_core.agents.names import AgentModels
from machine_core.agents.toolbox import Toolbox
from machine_core.definition.machine import Machine
from machine_core.models.prompt import Model
from machine_core.models.registry import without_keys
from machine_core.records.case import Case
from machine_core.records.faults import StopReason
from machine_core.records.messages import Message, SystemMessage, UserMessage
from machine_core.records.run import Run

RUN_SECONDS = 1800.0
PROCESSES_AT_ONCE = 4  # An agent program takes up to 500 MB.

M = TypeVar("M", bound=Message)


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
    purpose: str = "agent"  # The ledger books the calls under this.
    # Only the gateway needs the rest. Its calls run side by side, so it says itself when the run is to be stored.
    models: AgentModels | None = None
    case: Case | None = None
    catch_up: Callable[[], None] = lambda: None
    on_start_over: Callable[[int], None] = lambda steps: None

    def begin(self) -> None:
        """A run that was paused has begun already."""
        if not self.run.trajectory:
            self.run.trajectory += [SystemMessage(text=self.machine.instructions), UserMessage(text=self.run.input)]

    def start_over(self) -> None:
        if steps := self.run.set_aside():
            self.on_start_over(steps)

    def record(self, message: M) -> M:
        """Every message of every kind of run passes here. Use what this returns, in which any key is masked."""
        self.run.trajectory.append(message := _masked(message))
        self.on_message(message)
        return message

    @property
    def is_past_deadline(self) -> bool:
        return self.run.seconds >= self.deadline


def _masked(message: M) -> M:
    masked = without_keys(whole := message.model_dump_json())
    return message if masked == whole else cast(M, message.model_validate_json(masked))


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
