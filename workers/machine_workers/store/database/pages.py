"""Long lists come a page at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Generic, TypeVar

from pydantic import Field

from machine_core.records.base import Record
from machine_core.records.limits import MAX_PAGE
from machine_workers.store.database.connection import AnyRow

T = TypeVar("T")

PageSize = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Cursor = Annotated[int, Field(ge=0, lt=2**62, description="The `next` of the page before.")]


class Page(Record, Generic[T]):
    items: list[T]
    next: int | None = None


def page_of(rows: Sequence[AnyRow], limit: int, read: Callable[[AnyRow], T], cursor: str) -> Page[T]:
    """`rows` was fetched with a limit one larger, which tells whether more follow."""
    following = getattr(rows[limit - 1], cursor) if len(rows) > limit else None
    return Page(items=[read(row) for row in rows[:limit]], next=following)


def offset_page(items: Sequence[T], offset: int | None, limit: int) -> Page[T]:
    """For lists short enough to fetch whole."""
    end = (offset or 0) + limit
    return Page(items=list(items[offset or 0 : end]), next=end if end < len(items) else None)


def every(fetch: Callable[[int | None], Page[T]]) -> Iterator[T]:
    page = fetch(None)
    yield from page.items
    while page.next is not None:
        page = fetch(page.next)
        yield from page.items
