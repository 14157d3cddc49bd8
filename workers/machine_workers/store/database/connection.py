"""This opens connections and transactions, and tells an outage from a statement that can never work."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from operator import itemgetter
from typing import Any, Self, TypeAlias

from sqlalchemy import Column, ColumnElement, Connection, CursorResult, Executable, Row, Table, exc

from machine_core.records.errors import MachineError, Unavailable
from machine_workers.store.database.dialects import POOL, Dialect, Values, dialect_for
from machine_workers.store.database.schema import require_known

AnyRow: TypeAlias = Row[*tuple[Any, ...]]

_SECONDS_FOR_A_KEPT_CONNECTION = 0.5
# A migration misses a process that was cut off, or silent behind a pooler for 3 s. That process then finds out itself.
_SECONDS_TO_TRUST_THE_SCHEMA = 1
_READ_SCHEMA_AT = "read_schema_at"


class Transaction:
    def __init__(self, connection: Connection, dialect: Dialect, now: float | None = None) -> None:
        self.connection = connection
        self._dialect = dialect
        self._now = now

    @property
    def now(self) -> float:
        """Tell the time by the database's clock, so that hosts need not agree on the time."""
        if self._now is None:
            self._now = self._dialect.now(self.connection)
        return self._now

    def lock(self) -> None:
        self._dialect.lock(self.connection)

    def require_no_older_users(self) -> None:
        self._dialect.require_no_older_users(self.connection)

    def run(self, statement: Executable, **parameters: Any) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, parameters)

    def all(self, query: Executable, **parameters: Any) -> Sequence[AnyRow]:
        return self.run(query, **parameters).all()

    def first(self, query: Executable, **parameters: Any) -> AnyRow | None:
        return self.run(query, **parameters).first()

    def insert(self, table: Table, rows: Sequence[Values]) -> None:
        """The rows all give the same columns, here and in `upsert` and `update`."""
        if rows:
            self._dialect.insert(self.connection, table, rows)

    def insert_new(self, table: Table, row: Values) -> bool:
        """Return False if its key is taken."""
        return self._dialect.insert_new(self.connection, table, row)

    def upsert(self, table: Table, rows: Sequence[Values], *unique: str) -> None:
        if rows:
            self._dialect.insert(self.connection, table, _last_of_each(rows, *unique), unique)

    def update(self, table: Table, rows: Sequence[Values]) -> None:
        """Set the given columns of each row, which is found by its primary key."""
        if rows:
            (key,) = table.primary_key.columns.keys()
            self._dialect.update(self.connection, table, key, _last_of_each(rows, key))

    def has_terms(self, column: Column[str], terms: Sequence[str], *, ends_in_prefix: bool) -> ColumnElement[bool]:
        return self._dialect.has_terms(column, terms, ends_in_prefix=ends_in_prefix)

    def purge_text_index(self, table: Table) -> bool:
        return self._dialect.purge_text_index(self.connection, table)


def _last_of_each(rows: Sequence[Values], *unique: str) -> list[Values]:
    """One statement may change a row only once."""
    key = itemgetter(*unique)
    return list({key(row): row for row in rows}.values())


class Database:
    def __init__(self, url: str) -> None:
        self.url = url
        self._dialect = dialect_for(url)
        self._engine = self._dialect.create_engine()
        self._kept_connections = threading.Semaphore(POOL["pool_size"])

    @classmethod
    def open(cls, url: str) -> Self:
        """Connect, and bring the schema up to this release's."""
        from machine_workers.store.database.migrate import migrate

        database = cls(url)
        try:
            migrate(database)
        except BaseException:
            database.close()
            raise
        return database

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._connect() as connection:
            yield Transaction(connection, self._dialect)

    @contextmanager
    def write(self, *, locked: bool = True) -> Iterator[Transaction]:
        """It writes all or nothing. `locked=False` is for inserting many new rows without holding up other writers."""
        with self._connect() as connection, self._dialect.begin(connection, locked=locked) as now:
            try:
                yield Transaction(connection, self._dialect, now)
                connection.commit()
            finally:
                connection.rollback()

    @contextmanager
    def write_alone(self) -> Iterator[Transaction]:
        """This is for a migration. Its connection is closed afterwards, which lets other processes in again."""
        with closing(self), self._connect() as connection:
            self._dialect.begin_alone(connection)
            yield Transaction(connection, self._dialect)
            connection.commit()

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        # A burst of threads waits briefly for the pool's own connections. Each further one is opened for a single use.
        is_kept = self._kept_connections.acquire(timeout=_SECONDS_FOR_A_KEPT_CONNECTION)
        try:
            with self._engine.connect() as connection:
                if (now := time.monotonic()) >= connection.info.get(_READ_SCHEMA_AT, 0):
                    require_known(connection, self.address)
                    connection.info[_READ_SCHEMA_AT] = now + _SECONDS_TO_TRUST_THE_SCHEMA
                yield connection
        except exc.DBAPIError as error:
            # The bare class is SQLite's for a damaged file.
            may_be_outage = (
                isinstance(error, exc.OperationalError | exc.InterfaceError) or type(error) is exc.DatabaseError
            )
            if not may_be_outage and not error.connection_invalidated:
                raise
            cause = str(error.orig).partition("\n")[0]
            if self._dialect.is_permanent(error.orig) and not error.connection_invalidated:
                raise MachineError(f"The store at {self.address} refused a statement: {cause}") from None
            raise Unavailable(f"The store at {self.address} cannot be used: {cause}") from None
        except exc.TimeoutError:
            raise Unavailable(f"The store at {self.address} is overloaded. Try again.") from None
        finally:
            if is_kept:
                self._kept_connections.release()

    @property
    def address(self) -> str:
        """Give the URL without what may be secret."""
        return self._engine.url.set(query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        """Close the connections that are kept. A later transaction opens a new one."""
        self._engine.dispose()
