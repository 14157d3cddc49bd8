"""A row is found by as much of its id as a person typed, and a long list comes a page at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field
from sqlalchemy import Select, Table

from machine_core.records.base import Record
from machine_core.records.errors import MachineError, NotFound
from machine_core.records.limits import MAX_PAGE
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Transaction

T = TypeVar("T")

PageSize = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Cursor = Annotated[int, Field(ge=0, lt=2**62, description="The `next` of the page before.")]


def by_id(tx: Transaction, query: Select[*tuple[Any, ...]], table: Table, typed: str, listed_by: str = "") -> AnyRow:
    if row := tx.first(query.where(table.c.id == typed)):
        return row
    noun, command = table.name.removesuffix("s"), listed_by or table.name
    # A range, unlike LIKE, uses the index. Ids are hexadecimal, so "g" sorts after all that start alike.
    rows = tx.all(query.where(table.c.id > typed, table.c.id < typed + "g").limit(2)) if typed else []
    matches = [row for row in rows if row.id.startswith(typed)]
    if not matches:
        raise NotFound(f"There is no {noun} {excerpt(typed)!r}. `machine {command}` lists those there are.")
    if len(matches) > 1:
        raise MachineError(f"More than one {noun} starts with {typed!r}. Give more of its id.")
    return matches[0]


class Page(Record, Generic[T]):
    items: list[T]
    next: int | None = None


def page_of(rows: Sequence[AnyRow], limit: int, read: Callable[[AnyRow], T], cursor: str) -> Page[T]:
    """`rows` was fetched with a limit one larger, which tells whether more follow."""
    following = getattr(rows[limit - 1], cursor) if len(rows) > limit else None
    return Page(items=[read(row) for row in rows[:limit]], next=following)


def offset_page(items: Sequence[T], offset: int | None, limit: int) -> Page[T]:
    """This suits lists that are short enough to fetch whole."""
    end = (offset or 0) + limit
    return Page(items=list(items[offset or 0 : end]), next=end if end < len(items) else None)


def every(fetch: Callable[[int | None], Page[T]]) -> Iterator[T]:
    page = fetch(None)
    yield from page.items
    while page.next is not None:
        page = fetch(page.next)
        yield from page.items
