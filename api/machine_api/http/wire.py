"""The server and its clients share these: the status that carries each error, and the frames of a running report."""

from typing import Any

from machine_core.models.prompt import Delta
from machine_core.records import errors
from machine_core.records.base import Record
from machine_core.records.errors import MachineError

LISTENER = "on_delta"  # an endpoint with this parameter answers in server-sent events, a frame in each

ERRORS: dict[int, type[MachineError]] = {
    401: errors.Unauthorized,
    402: errors.BudgetSpent,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    503: errors.Unavailable,
}


class Frame(Record):
    """Any number of deltas come first, and then the result, or an error's status and detail."""

    delta: Delta | None = None
    result: Any = None
    status: int | None = None
    detail: str | None = None


def status_of(error: MachineError) -> int:
    return next((status for status, kind in ERRORS.items() if isinstance(error, kind)), 422)
