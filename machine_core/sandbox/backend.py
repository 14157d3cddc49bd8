"""This is the seam for whatever isolates commands. docs/how-to/plugins.md shows how a package adds one."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from machine_core.records.environment import Environment
from machine_core.records.faults import SetupFault
from machine_core.records.limits import LONGEST_TIMEOUT, MIB
from machine_core.records.registry import Registry
from machine_core.sandbox.protocol import EnvironmentSandbox, InspectableSandbox

BACKEND_VARIABLE = "MACHINE_SANDBOX"

CommandSlot: TypeAlias = Callable[[], AbstractContextManager[object]]
# Told how a build is going, and given an empty line while a command runs. It may raise to end a build.
Progress: TypeAlias = Callable[[str], None]
WAITING = "Waiting for a build"  # which another task is making, and tells of


@dataclass(frozen=True)
class Limits:
    """One command may use this much. docs/reference/sandbox.md says how each limit is enforced."""

    memory_bytes: int = 2048 * MIB
    processes: int = 256
    disk_bytes: int = 128 * MIB
    files: int = 10_000
    output_bytes: int = 16 * MIB
    command_seconds: float = LONGEST_TIMEOUT


DEFAULT_LIMITS = Limits()


def in_mib(size: int) -> str:
    return f"{size / MIB:g} MiB"


class SandboxFault(SetupFault):
    """The sandbox could not be built, through no fault of the command."""

    code = "no_sandbox"


class NoIsolation(SandboxFault):
    """Commands are refused here."""


class BuildFailed(SetupFault):
    """An environment could not be built. The message ends with its log."""


class SetupCommandFailed(BuildFailed):
    """The base is sound, and the fault lies with one project or commit."""


class NoReply(Exception):
    """The command ended, or passed a limit, before it had said a whole line."""

    def __init__(self, reason: str, *, timed_out: bool = False, exit_code: int | None = None) -> None:
        super().__init__(reason)
        self.timed_out = timed_out
        self.exit_code = exit_code


class Dialogue(Protocol):
    def exchange(self, said: bytes, timeout: float) -> bytes:
        """Write this to a command that stays running, and give its next line or raise `NoReply`."""


class SandboxBackend(Protocol):
    """A subclass writes `open`. A chat in a person's folder needs `open_folder`, and a loop.py `open_dialogue`."""

    @abstractmethod
    def open(
        self, files: Mapping[str, str], command_slot: CommandSlot = nullcontext
    ) -> AbstractContextManager[InspectableSandbox]:
        """Open a fresh sandbox that holds these files. `command_slot` is held while a command runs, and only then."""

    def open_folder(self, path: Path) -> AbstractContextManager[InspectableSandbox]:
        """Open a sandbox whose files are those of an existing folder, changed in place."""
        raise SandboxFault(f"This sandbox cannot work in a folder of yours. Unset {BACKEND_VARIABLE}.")

    def engine_for(self, environment: Environment) -> str | None:
        """Name the engine in whose container this environment would run."""
        return None

    def open_environment(
        self,
        environment: Environment,
        files: Mapping[str, str],
        command_slot: CommandSlot,
        progress: Progress,
        agent: Sequence[str] = (),
    ) -> AbstractContextManager[EnvironmentSandbox]:
        raise SandboxFault(f"This sandbox cannot start from an environment. Unset {BACKEND_VARIABLE}.")

    def open_dialogue(
        self, files: Mapping[str, str], command: str, args: Sequence[str], limits: Limits
    ) -> AbstractContextManager[Dialogue]:
        raise SandboxFault(f"This sandbox cannot run a machine's loop.py. Unset {BACKEND_VARIABLE}.")

    def problem(self) -> str | None:
        """Say why commands are refused on this computer, with the remedy."""
        return None


BACKENDS = Registry[SandboxBackend](
    "sandbox",
    "machine.sandboxes",
    {
        "bubblewrap": "machine_core.sandbox.bubblewrap:Bubblewrap",
        "containers": "machine_core.sandbox.containers:Containers",
    },
)


def sandbox_backend() -> SandboxBackend:
    return BACKENDS[os.environ.get(BACKEND_VARIABLE) or "containers"]
