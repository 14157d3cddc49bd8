"""All that differs between SQLite and PostgreSQL.

On both, writers take turns under one lock. That makes every write serialisable, rules out deadlocks, and numbers
events in the order they commit. Group commits (batches.py) keep the lock from being the limit.
"""

import fcntl
import os
import time
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, OperationalError

from machine_core.errors import MachineError

_POOL: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "pool_size": 4, "max_overflow": 12, "hide_parameters": True}


class Dialect(Hashable, Protocol):
    def create_engine(self) -> Engine: ...

    def begin(self, connection: Connection, *, locked: bool) -> AbstractContextManager[float | None]:
        """Open a write transaction. Gives the time, if learning it came free."""

    def lock(self, connection: Connection) -> None:
        """Take the writers' lock late, in a transaction that began without it."""

    def now(self, connection: Connection) -> float: ...

    def insert(self, table: Table) -> Any:
        """An INSERT that knows ON CONFLICT."""


def dialect_for(address: str) -> Dialect:
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return SQLite(Path(url.database))
    if url.get_backend_name() in ("postgresql", "postgres"):
        return PostgreSQL(url.set(drivername="postgresql+psycopg"))
    raise MachineError("MACHINE_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///PATH.")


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
        engine = create_engine(URL.create("sqlite", database=str(self._path)), connect_args={"timeout": 60}, **_POOL)
        event.listen(engine, "connect", self._use_write_ahead_log)
        return engine

    def _use_write_ahead_log(self, connection: Any, _: Any) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            with self._turn():
                connection.execute("PRAGMA journal_mode = WAL")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        # SQLite's own waiters sleep and poll, and starve behind a busy writer. The kernel wakes ours at once.
        descriptor = os.open(f"{self._path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that is being forked shares the handle for a moment
            os.close(descriptor)

    @contextmanager
    def begin(self, connection: Connection, *, locked: bool) -> Iterator[float | None]:
        with self._turn():
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield None

    def lock(self, connection: Connection) -> None:
        """Every SQLite write holds it from the start."""

    def now(self, connection: Connection) -> float:
        return time.time()

    def insert(self, table: Table) -> Any:
        from sqlalchemy.dialects.sqlite import insert

        return insert(table)


_LOCK_KEY = 0x6D616368  # "mach"
_CLOCK = "SELECT date_part('epoch', clock_timestamp())"
_TAKE_LOCK = f"{_CLOCK} FROM pg_advisory_xact_lock({_LOCK_KEY})"
_LOCK_NOT_AVAILABLE = "55P03"
# A worker that is frozen or cut off in mid-transaction must not hold up the team. It writes again when it is back.
_EVICT_SILENT_HOLDER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {_LOCK_KEY} AND granted AND datname = current_database()
      AND wait_event_type = 'Client' AND clock_timestamp() - greatest(state_change, query_start) > interval '3 seconds'
"""
# A table goes from empty to a million rows in one submission. A plan made while it was small must still use its index.
_PLAN_BY_INDEX = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off"


class PostgreSQL:
    def __init__(self, url: URL) -> None:
        self._url = url

    def create_engine(self) -> Engine:
        patience = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
        unset = {name: value for name, value in patience.items() if name not in self._url.query}
        engine = create_engine(self._url, connect_args={**unset, "client_encoding": "utf8"}, **_POOL)
        event.listen(engine, "connect", lambda connection, _: connection.execute(_PLAN_BY_INDEX))
        return engine

    @contextmanager
    def begin(self, connection: Connection, *, locked: bool) -> Iterator[float | None]:
        if locked:
            yield self._begin_locked(connection)
        else:
            connection.exec_driver_sql("BEGIN")
            yield None

    def _begin_locked(self, connection: Connection) -> float:
        while True:
            connection.exec_driver_sql("BEGIN; SET LOCAL lock_timeout = '2s'")
            try:
                return float(connection.exec_driver_sql(_TAKE_LOCK).scalar_one())
            except OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                    raise
            connection.rollback()
            connection.exec_driver_sql(_EVICT_SILENT_HOLDER)

    def lock(self, connection: Connection) -> None:
        connection.exec_driver_sql(_TAKE_LOCK)

    def now(self, connection: Connection) -> float:
        return float(connection.exec_driver_sql(_CLOCK).scalar_one())

    def insert(self, table: Table) -> Any:
        from sqlalchemy.dialects.postgresql import insert

        return insert(table)
