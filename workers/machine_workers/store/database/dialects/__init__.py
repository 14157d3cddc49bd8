"""This package holds all that differs between SQLite and PostgreSQL.

On both, writers take turns under one lock. That makes every write serialisable, rules out deadlocks, and numbers
events in the order they commit. Group commits (writer.py) keep the lock from being the limit.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from sqlalchemy import URL, Column, ColumnElement, Connection, Engine, Table, make_url
from sqlalchemy.exc import ArgumentError

from machine_core.records.errors import MachineError

Values: TypeAlias = Mapping[str, Any]

POOL: Values = {"isolation_level": "AUTOCOMMIT", "pool_size": 4, "max_overflow": 12, "hide_parameters": True}


class Dialect(Hashable, Protocol):
    def create_engine(self) -> Engine: ...

    def begin(self, connection: Connection, *, locked: bool) -> AbstractContextManager[float | None]:
        """Open a write transaction. Return the time, if learning it came free."""

    def begin_alone(self, connection: Connection) -> None:
        """Open a migration's transaction. This or the next raises `InUse` while an older release uses the store."""

    def require_no_older_users(self, connection: Connection) -> None:
        """Once this has returned in a migration's transaction, no older process can start before its end."""

    def lock(self, connection: Connection) -> None:
        """Take the writers' lock late, in a transaction that began without it."""

    def now(self, connection: Connection) -> float: ...

    def is_permanent(self, error: BaseException | None) -> bool:
        """Tell whether the statement itself is at fault, though the driver calls the error operational."""

    def insert(
        self, connection: Connection, table: Table, rows: Sequence[Values], unique: tuple[str, ...] = ()
    ) -> None:
        """Write many rows in few statements. A row whose `unique` columns are taken changes the one that has them."""

    def insert_new(self, connection: Connection, table: Table, row: Values) -> bool: ...

    def update(self, connection: Connection, table: Table, key: str, rows: Sequence[Values]) -> None: ...

    def has_terms(self, column: Column[str], terms: Sequence[str], *, ends_in_prefix: bool) -> ColumnElement[bool]:
        """Ask a text index for the rows in which these terms follow each other."""

    def purge_text_index(self, connection: Connection, table: Table) -> bool:
        """Rid a text index of some of what its deleted rows have left behind. Return whether more may be left."""


def dialect_for(address: str) -> Dialect:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        from machine_workers.store.database.dialects.sqlite import SQLite

        return SQLite(Path(url.database))
    if url.get_backend_name() in ("postgresql", "postgres"):
        from machine_workers.store.database.dialects.postgresql import PostgreSQL

        return PostgreSQL(url.set(drivername="postgresql+psycopg"))
    raise MachineError("MACHINE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH.")
