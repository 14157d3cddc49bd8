"""Frames carry an endpoint that reports as it goes over HTTP."""

from typing import Any

from machine_core.models.prompt import Delta
from machine_core.records.base import Record

LISTENER = "on_delta"  # an endpoint with this parameter answers in server-sent events, a frame in each


class Frame(Record):
    """Any number of deltas come first, and then the result, or an error's status and detail."""

    delta: Delta | None = None
    result: Any = None
    status: int | None = None
    detail: str | None = None
