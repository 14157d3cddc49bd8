"""What tools and graders may do with a run's files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple, Protocol


@dataclass(frozen=True)
class CommandResult:
    """A command that a limit ended has exit code 137, and the last line of `stderr` names the limit."""

    exit_code: int
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool = False


class Sandbox(Protocol):
    """One run's own folder. Paths are relative to it, and cannot leave it."""

    def read(self, path: str) -> str: ...

    def write(self, path: str, text: str) -> None: ...

    def exec(self, command: str, args: Sequence[str] = (), *, timeout: float = 60) -> CommandResult: ...

    def list(self, path: str = ".") -> list[str]:
        """Every file under `path`, sorted, by the name that `read` takes. Caches, .git and the like are not entered."""


class Entry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "link", "special"]
    size: int
    target: str = ""


class InspectableSandbox(Sandbox, Protocol):
    """A sandbox as the framework sees it, to record what a run left there."""

    def entries(self) -> Iterator[Entry]:
        """All that the folder holds. Links are not followed."""

    def open(self, path: str) -> BinaryIO: ...


class Sandboxes(Protocol):
    def __call__(self, files: Mapping[str, str]) -> AbstractContextManager[InspectableSandbox]:
        """A fresh sandbox holding these files."""
