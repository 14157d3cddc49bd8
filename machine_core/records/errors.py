"""These errors and notices are written for the person who must act on them."""

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from pydantic import ValidationError

SNAPSHOT_PACKAGE = "machine_snapshot_"  # how the name of each loaded snapshot's package and folder starts

_SNAPSHOT_FOLDER = re.compile(rf'/[^"\n]{{0,300}}?/{SNAPSHOT_PACKAGE}\w+/')
_LONGEST_TRACEBACK = 4000


class MachineError(Exception):
    """The usage, the definition or the input is wrong. The message names cause and remedy, and needs no traceback."""


class DefinitionError(MachineError):
    """A machine's code does not define a usable machine."""


class NotFound(MachineError):
    """Nothing goes by that name or id."""


class Conflict(MachineError):
    """The request is sound, but not in the present state of things."""


class TooLarge(MachineError):
    """A stated limit was passed."""


class Unauthorized(MachineError):
    """The token is missing, unknown or revoked."""


class Forbidden(MachineError):
    """The member's role does not allow this."""


class BudgetSpent(MachineError):
    """A call outside any job does not fit a member's or the team's budget."""


class Unavailable(MachineError):
    """The store, the broker or the server cannot be reached just now."""


def describe(error: BaseException) -> str:
    """Describe any exception in one line: our own message as it is, and another's behind its type."""
    if isinstance(error, MachineError):
        return str(error)
    if isinstance(error, ValidationError):
        return "; ".join(field_problem(problem["loc"], problem["msg"]) for problem in error.errors()[:5])
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def traceback_of(error: BaseException) -> str:
    """Start from the first line of the machine's own code, and use the paths that its author knows."""
    shown = traceback.TracebackException.from_exception(error)
    own = next((place for place, frame in enumerate(shown.stack) if _SNAPSHOT_FOLDER.match(frame.filename)), 0)
    del shown.stack[:own]
    return with_own_paths("".join(shown.format()))


def with_own_paths(trace: str) -> str:
    return _SNAPSHOT_FOLDER.sub("machines/", trace)[-_LONGEST_TRACEBACK:].rstrip()


def field_problem(location: Iterable[int | str], message: str) -> str:
    field = ".".join(map(str, location))
    message = message.removeprefix("Value error, ")
    return f"{field}: {message}" if field else message


@contextmanager
def checked() -> Iterator[None]:
    """A value that one of our records refuses is the caller's mistake."""
    try:
        yield
    except ValidationError as error:
        raise MachineError(describe(error)) from None


def extra(module: str, name: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise MachineError(f"This needs {module}. {install_extra(name)}") from None


def install_extra(name: str) -> str:
    """Give the remedy for a missing optional dependency."""
    return f"Install machine again with its `{name}` extra, on every worker too. In a clone: pip install '.[{name}]'"


class Caution(str):
    """This notice says that the job may not be worth its money. Any other is a plain string."""

    def __new__(cls, text: str) -> "Caution":
        return super().__new__(cls, f"Warning: {text}")
