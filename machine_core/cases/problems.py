"""What is wrong with some cases, and where."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.limits import MAX_CASES, MAX_NESTING
from machine_core.records.text import excerpt, printable


class Problem(Exception):
    """A cause and its remedy. Callers add the line and the file as it travels up to `reported`."""

    def __init__(self, message: str, line: int | None = None, *, kind: type[MachineError] = MachineError) -> None:
        super().__init__(message)
        self.line = line
        self.kind = kind

    def at(self, line: int) -> "Problem":
        self.line = self.line or line
        return self


@contextmanager
def reported(path: Path | None) -> Iterator[None]:
    """Turn a Problem into the error that users see. Without a file, its line is a position in a list of cases."""
    try:
        yield
    except Problem as problem:
        if path is None:
            place = f"Case {problem.line}" if problem.line else "Cases"
        else:
            place = f"{path}, line {problem.line}" if problem.line else str(path)
        raise problem.kind(printable(f"{place}: {problem}")) from None


def too_deep(line: int | None = None) -> Problem:
    return Problem(f"values are nested more than {MAX_NESTING} deep. Flatten them.", line, kind=TooLarge)


def too_many(line: int) -> Problem:
    return Problem(f"there are more than {MAX_CASES:,} cases. Split them.", line, kind=TooLarge)


def repeated_key(key: str, line: int | None = None) -> Problem:
    return Problem(f"the key {quoted(key)} appears twice in one object. Remove or rename one.", line)


def quoted(text: str) -> str:
    return f'"{excerpt(text, 40)}"'


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:8])) + (", …" if len(names) > 8 else "")


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
