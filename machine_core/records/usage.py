"""Token counts."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from machine_core.records.base import Record

MAX_TOKENS = 10**14
Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]


class Usage(Record):
    """Four disjoint counts. A cache count is None where the provider did not report it."""

    input: Tokens = 0
    cache_read: Tokens | None = None
    cache_write: Tokens | None = None
    output: Tokens = 0

    @property
    def prompt(self) -> int:
        return self.input + (self.cache_read or 0) + (self.cache_write or 0)

    @property
    def total(self) -> int:
        return self.prompt + self.output


NO_USAGE = Usage()


def total_usage(usages: Iterable[Usage | None]) -> Usage:
    known = [usage for usage in usages if usage]
    if len(known) == 1:
        return known[0]
    return Usage(
        input=sum(usage.input for usage in known),
        cache_read=_sum_reported([usage.cache_read for usage in known]),
        cache_write=_sum_reported([usage.cache_write for usage in known]),
        output=sum(usage.output for usage in known),
    )


def _sum_reported(counts: list[int | None]) -> int | None:
    reported = [count for count in counts if count is not None]
    return sum(reported) if reported else None
