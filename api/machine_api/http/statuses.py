"""Which status carries which error, in both directions."""

from machine_core.records import errors
from machine_core.records.errors import MachineError

ERRORS: dict[int, type[MachineError]] = {
    401: errors.Unauthorized,
    402: errors.BudgetSpent,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    503: errors.Unavailable,
}


def status_of(error: MachineError) -> int:
    return next((status for status, kind in ERRORS.items() if isinstance(error, kind)), 422)
