"""One host keeps its store in one SQLite file."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil
from filelock import lock_descriptor, unlock_descriptor
from sqlalchemy import URL, Connection, Engine, Executable, Table, bindparam, create_engine, event
from sqlalchemy.dialects.sqlite import insert

from machine_core.records.errors import MachineError
from machine_core.records.text import excerpt
from machine_workers.store.database.dialects import POOL, Values

_KEY = "_key"  # a parameter named after a column would set it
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
        engine = create_engine(URL.create("sqlite", database=str(self._path)), connect_args={"timeout": 60}, **POOL)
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
                command = excerpt(" ".join(holder.cmdline()[1:]), 120)
                log.warning("Waiting for the store, which process %d (%s) has locked.%s", holder.pid, command, remedy)

    @contextmanager
    def begin(self, connection: Connection, *, locked: bool) -> Iterator[float | None]:
        with self._turn():
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield None

    def lock(self, connection: Connection) -> None:
        """Every SQLite write holds it from the start."""

    def now(self, connection: Connection) -> float:
        return time.time()

    def is_permanent(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorname", None) in ("SQLITE_ERROR", "SQLITE_RANGE")

    def insert(self, table: Table, columns: Sequence[str]) -> Any:
        return insert(table)

    def update(self, table: Table, key: str, columns: Sequence[str]) -> Executable:
        return table.update().where(table.c[key] == bindparam(_KEY))

    def parameters(self, rows: Sequence[Values], key: str | None = None) -> Sequence[Values]:
        return [{_KEY if name == key else name: value for name, value in row.items()} for row in rows] if key else rows
