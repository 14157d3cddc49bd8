"""Finding a row by as much of its id as a person typed."""

from typing import Any

from sqlalchemy import Select, Table

from machine_core.records.errors import MachineError, NotFound
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Transaction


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
