"""One host keeps its store in one SQLite file."""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from filelock import lock_descriptor, unlock_descriptor
from sqlalchemy import URL, Column, ColumnElement, Connection, Engine, Table, create_engine, event
from sqlalchemy.exc import OperationalError

from machine_core.records.errors import MachineError
from machine_workers.store.database.columns import storable
from machine_workers.store.database.dialects import POOL, Values
from machine_workers.store.database.processes import name_process, others_with_open_file
from machine_workers.store.database.schema import InUse

_ROWS_IN_A_STATEMENT = 64
_PAGES_TO_MERGE = 500
_POLL_SECONDS = 0.001
_SILENT_POLLS = 3_000

log = logging.getLogger(__name__)


class SQLite:
    def __init__(self, path: Path) -> None:
        self._path = path

    def create_engine(self) -> Engine:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():  # closing any handle on an open database would drop this process's locks
                self._path.touch(0o600)
        except OSError as error:
            raise MachineError(f"Cannot make the store {self._path}: {error.strerror}.") from None
        engine = create_engine(
            URL.create("sqlite", database=str(self._path)),
            connect_args={"timeout": 60},
            **POOL,
        )
        event.listen(engine, "connect", self._use_write_ahead_log)
        return engine

    def _use_write_ahead_log(self, connection: Any, _: Any) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            with self._turn():
                connection.execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        # SQLite's own waiters sleep ever longer, and starve behind a busy writer.
        descriptor = os.open(f"{self._path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            self._take(descriptor)
            os.pwrite(descriptor, b"%10d" % os.getpid(), 0)
            yield
        finally:
            unlock_descriptor(descriptor)  # a child that is being forked shares the handle for a moment
            os.close(descriptor)

    def _take(self, descriptor: int) -> None:
        for polls in count():
            if lock_descriptor(descriptor, blocking=False):
                return
            if polls == _SILENT_POLLS:
                self._name_the_holder()
            time.sleep(_POLL_SECONDS if polls < _SILENT_POLLS else 50 * _POLL_SECONDS)

    def _name_the_holder(self) -> None:
        with suppress(OSError, ValueError, psutil.Error):
            holder = psutil.Process(int(Path(f"{self._path}.lock").read_text()))
            is_stopped = holder.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            remedy = f" It is stopped. Let it go on (fg, or kill -CONT {holder.pid}), or end it." if is_stopped else ""
            if holder.pid != os.getpid():
                log.warning("Waiting for the store, which %s has locked.%s", name_process(holder.pid), remedy)

    @contextmanager
    def begin(self, connection: Connection, *, locked: bool) -> Iterator[float | None]:
        with self._turn():
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield None

    def begin_alone(self, connection: Connection) -> None:
        """With a write-ahead log, a connection holds a shared lock on the file for as long as it is open."""
        connection.exec_driver_sql("PRAGMA busy_timeout = 0")
        connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        except OperationalError as error:
            if not getattr(error.orig, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise
            connection.invalidate()  # It must not be in another's way while we look for the names.
            users = [name_process(pid) for pid in others_with_open_file(self._path)]
            raise InUse(
                users or ["a process that has the file open, perhaps in a container or as another user"]
            ) from None

    def require_no_older_users(self, connection: Connection) -> None:
        """The exclusive lock has shown that there are none."""

    def lock(self, connection: Connection) -> None:
        """Every SQLite write holds it from the start."""

    def now(self, connection: Connection) -> float:
        return time.time()

    def is_permanent(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorname", None) in ("SQLITE_ERROR", "SQLITE_RANGE")

    def insert(
        self, connection: Connection, table: Table, rows: Sequence[Values], unique: tuple[str, ...] = ()
    ) -> None:
        changes = ", ".join(f'"{name}" = excluded."{name}"' for name in rows[0] if name not in unique)
        conflict = f"ON CONFLICT ({_quoted(unique)}) DO UPDATE SET {changes}" if unique else ""
        _write(connection, f'INSERT INTO "{table.name}" ({_quoted(rows[0])})', rows, conflict)

    def insert_new(self, connection: Connection, table: Table, row: Values) -> bool:
        return bool(_write(connection, f'INSERT INTO "{table.name}" ({_quoted(row)})', [row], "ON CONFLICT DO NOTHING"))

    def update(self, connection: Connection, table: Table, key: str, rows: Sequence[Values]) -> None:
        given = {name: f"given.column{number}" for number, name in enumerate(rows[0], 1)}
        changes = ", ".join(f'"{name}" = {value}' for name, value in given.items() if name != key)
        matching = f') AS given WHERE "{table.name}"."{key}" = {given[key]}'
        _write(connection, f'UPDATE "{table.name}" SET {changes} FROM (', rows, matching)

    def has_terms(self, column: Column[str], terms: Sequence[str], *, ends_in_prefix: bool) -> ColumnElement[bool]:
        phrase = " ".join(terms).replace('"', '""')
        return column.match(f'"{phrase}"' + " *" * ends_in_prefix)

    def purge_text_index(self, connection: Connection, table: Table) -> bool:
        """FTS5 keeps a deleted row's terms until their segments are merged. A negative size merges all of them."""
        count_changes = "SELECT total_changes()"
        before = connection.exec_driver_sql(count_changes).scalar_one()
        connection.exec_driver_sql(
            f"INSERT INTO {table.name} ({table.name}, rank) VALUES ('merge', -{_PAGES_TO_MERGE})"
        )
        return bool(connection.exec_driver_sql(count_changes).scalar_one() - before > 1)


def _quoted(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def _write(connection: Connection, before: str, rows: Sequence[Values], after: str) -> int:
    """One statement takes many rows, since the driver lets go of the interpreter at each. Count those written."""
    columns, written = list(rows[0]), 0
    places = f"({', '.join('?' * len(columns))})"
    for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
        some = rows[start : start + _ROWS_IN_A_STATEMENT]
        values = [storable(value) if type(value := row[name]) is str else value for row in some for name in columns]
        statement = f"{before} VALUES {', '.join([places] * len(some))} {after}"
        written += connection.exec_driver_sql(statement, tuple(values)).rowcount
    return written
