"""Tools and graders may do these things with a run's files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from socket import socket
from typing import Any, BinaryIO, Literal, NamedTuple, Protocol

from machine_core.records.environment import Environment, Phase
from machine_core.records.faults import SetupFault
from machine_core.records.files import FileState
from machine_core.records.messages import SandboxCall


@dataclass(frozen=True)
class CommandResult:
    """A command that a limit ended has exit code 137, and the last line of `stderr` names the limit."""

    exit_code: int
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool = False


@dataclass(frozen=True)
class Hosting:
    """An agent's program gets these things, and a tool's command does not."""

    variables: Mapping[str, str]
    home: Mapping[str, bytes]  # the files of its home folder
    input: bytes
    port: int  # on the sandbox's own loopback
    serve: Callable[[socket], None]  # is given the socket that listens there, before the program starts
    is_unwanted: Callable[[], bool]  # is asked while it runs


class Sandbox(Protocol):
    """This is one run's own folder. Paths are relative to it, and cannot leave it."""

    def read(self, path: str) -> str: ...

    def write(self, path: str, text: str) -> None: ...

    def exec(self, command: str, args: Sequence[str] = (), *, timeout: float = 60) -> CommandResult: ...

    def list(self, path: str = ".") -> list[str]:
        """List every file under `path`, sorted, by the name that `read` takes. Skip caches, .git and the like."""


class WatchedSandbox:
    """A tool is given this. It remembers a fault of the set-up, since the tool may catch it, and what the tool did."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._fault: SetupFault | None = None
        self._calls: list[SandboxCall] = []

    def exec(self, command: str, args: Sequence[str] = (), *, timeout: float = 60) -> CommandResult:
        with self._watched():
            result = self._sandbox.exec(command, args, timeout=timeout)
        self._calls.append(SandboxCall(command=[command, *args], timeout=timeout, failed=bool(result.exit_code)))
        return result

    def write(self, path: str, text: str) -> None:
        with self._watched():
            self._sandbox.write(path, text)
        self._calls.append(SandboxCall(path=path, text=text))

    def take_calls(self) -> list[SandboxCall]:
        calls, self._calls = self._calls, []
        return calls

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except SetupFault as fault:
            self._fault = fault
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sandbox, name)

    def raise_swallowed_fault(self) -> None:
        fault, self._fault = self._fault, None
        if fault:
            raise fault


class FileEntry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "link", "special"]
    size: int
    target: str = ""
    mode: int = 0  # as `stat` gives it, with the type
    modified: int = 0  # nanoseconds since the epoch
    inode: int = 0


class InspectableSandbox(Sandbox, Protocol):
    """This is a sandbox as the framework sees it, to record what a run left there."""

    def entries(self) -> Iterator[FileEntry]:
        """Give all that the folder holds. Links are not followed."""

    def open(self, path: str) -> BinaryIO: ...

    def run_hosted(self, command: str, args: Sequence[str], hosting: Hosting) -> CommandResult:
        """Run an agent's program until it ends or is unwanted. It mostly waits, so it holds no command slot."""
        raise SetupFault("This sandbox cannot run an agent's command. Unset MACHINE_SANDBOX.")

    def restore(self, changes: Mapping[str, FileState | None], blob: Callable[[str], bytes]) -> None:
        """Bring a fresh sandbox to where an earlier one stood. None is for a path that is gone."""


class Changes(Protocol):
    """These are the entries that differ from the environment, by their paths from the root."""

    workdir: str

    def entries(self) -> Iterator[FileEntry]: ...

    def replaced_by(self, change: FileEntry) -> Iterator[FileEntry]:
        """Give the environment's own entries that one of `entries` takes the place of."""

    def open(self, path: str) -> BinaryIO: ...

    def open_original(self, path: str) -> BinaryIO: ...


class EnvironmentSandbox(InspectableSandbox, Protocol):
    """This is a whole root. Its `entries` are only what differs from the environment, by their paths from the root."""

    workdir: str  # where commands start, and relative paths of `read`, `write` and `list`

    def enter(self, phase: Phase) -> None:
        """From now on, commands and file operations have this user and this network."""

    def exec_as_root(self, script: str, *args: str) -> CommandResult: ...

    def unpack(self, packed: str, folder: str) -> None: ...

    def changes(self) -> AbstractContextManager[Changes]: ...


class Sandboxes(Protocol):
    """A task opens its sandboxes with this."""

    def __call__(self, files: Mapping[str, str]) -> AbstractContextManager[InspectableSandbox]:
        """Open a fresh sandbox that holds these files."""


class Environments(Protocol):
    def open(
        self, environment: Environment, files: Mapping[str, str], agent: Sequence[str] = ()
    ) -> AbstractContextManager[EnvironmentSandbox]:
        """Open a fresh copy of the environment, with these files in its working folder, ready to host this command."""

    def engine_for(self, environment: Environment) -> str | None:
        """Name the engine that would run it in a container."""

    def wait(self, seconds: float) -> None:
        """This raises once the work is unwanted."""

    def blob(self, digest: str) -> bytes:
        """Give a piece of a file that a run left."""
