"""What tools and graders may do with a run's files."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class CommandResult:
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

    def list(self, path: str = ".") -> list[str]: ...


class Sandboxes(Protocol):
    def __call__(self, files: Mapping[str, str]) -> AbstractContextManager[Sandbox]:
        """A fresh sandbox holding these files."""
