"""What is wrong with some cases, and where."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_SET_BYTES, MAX_CASES, MAX_NESTING, MIB
from machine_core.records.text import excerpt, printable


@dataclass
class CaseFileError(Exception):
    """A cause and its remedy. The line and the file are added on its way up to `reported`."""

    message: str
    line: int | None = None
    kind: type[MachineError] = MachineError


@contextmanager
def reported(path: Path | None) -> Iterator[None]:
    """Without a file, an error's line is a position in a list of cases."""
    try:
        yield
    except CaseFileError as error:
        place = (f"{path}, line" if path else "Case") + f" {error.line}" if error.line else path or "Cases"
        raise error.kind(printable(f"{place}: {error.message}")) from None


def too_deep(line: int | None = None) -> CaseFileError:
    return CaseFileError(f"values are nested more than {MAX_NESTING} deep. Flatten them.", line, kind=TooLarge)


def too_large(line: int | None = None) -> CaseFileError:
    return CaseFileError(f"the case is larger than {MAX_CASE_BYTES // MIB} MiB. Shorten it.", line, TooLarge)


def too_many(line: int | None = None) -> CaseFileError:
    most = f"{MAX_CASES:,} cases or {MAX_CASE_SET_BYTES // MIB} MiB"
    return CaseFileError(f"there are more than {most}. Split them.", line, TooLarge)


def quoted(*names: str) -> str:
    return ", ".join(f'"{excerpt(name, 40)}"' for name in names[:8]) + (", …" if len(names) > 8 else "")
