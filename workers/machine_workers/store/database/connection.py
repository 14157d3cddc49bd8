"""This opens connections and transactions, and tells an outage from a statement that can never work."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import itemgetter
from typing import Any, Self, TypeAlias

from sqlalchemy import Connection, CursorResult, Executable, Row, Table, exc

from machine_core.records.errors import MachineError, Unavailable
from machine_workers.store.database.dialects import Dialect, Values, dialect_for

AnyRow: TypeAlias = Row[*tuple[Any, ...]]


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

    def run(self, statement: Executable, **parameters: Any) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, parameters)

    def all(self, query: Executable, **parameters: Any) -> Sequence[AnyRow]:
        return self.run(query, **parameters).all()

    def first(self, query: Executable, **parameters: Any) -> AnyRow | None:
        return self.run(query, **parameters).first()

    def insert(self, table: Table, rows: Sequence[Values]) -> None:
        """The rows all give the same columns, here and in `upsert` and `update`."""
        if rows:
            self.connection.execute(_insert(self._dialect, table, tuple(rows[0])), self._dialect.parameters(rows))

    def insert_new(self, table: Table, row: Values) -> bool:
        """Return False if its key is taken."""
        statement = _insert(self._dialect, table, tuple(row)).on_conflict_do_nothing().returning(*table.primary_key)
        return self.first(statement, **self._dialect.parameters([row])[0]) is not None

    def upsert(self, table: Table, rows: Sequence[Values], *unique: str) -> None:
        if rows:
            statement = _upsert(self._dialect, table, tuple(rows[0]), unique)
            self.connection.execute(statement, self._dialect.parameters(_last_of_each(rows, *unique)))

    def update(self, table: Table, rows: Sequence[Values]) -> None:
        """Set the given columns of each row, which is found by its primary key."""
        if rows:
            (key,) = table.primary_key.columns.keys()
            statement = _update(self._dialect, table, key, tuple(rows[0]))
            self.connection.execute(statement, self._dialect.parameters(_last_of_each(rows, key), key))


def _last_of_each(rows: Sequence[Values], *unique: str) -> list[Values]:
    """One statement may change a row only once."""
    key = itemgetter(*unique)
    return list({key(row): row for row in rows}.values())


# Building a statement costs more than running it.
@cache
def _insert(dialect: Dialect, table: Table, columns: tuple[str, ...]) -> Any:
    return dialect.insert(table, columns)


@cache
def _upsert(dialect: Dialect, table: Table, columns: tuple[str, ...], unique: tuple[str, ...]) -> Any:
    insert = dialect.insert(table, columns)
    changes = {name: insert.excluded[name] for name in columns if name not in unique}
    return insert.on_conflict_do_update(index_elements=unique, set_=changes)


@cache
def _update(dialect: Dialect, table: Table, key: str, columns: tuple[str, ...]) -> Executable:
    return dialect.update(table, key, [name for name in columns if name != key])


class Database:
    def __init__(self, url: str) -> None:
        self.url = url
        self._dialect = dialect_for(url)
        self._engine = self._dialect.create_engine()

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
    def _connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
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

    @property
    def address(self) -> str:
        """Give the URL without what may be secret."""
        return self._engine.url.set(query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        self._engine.dispose()
