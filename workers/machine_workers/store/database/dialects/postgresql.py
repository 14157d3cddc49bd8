"""A team shares its store in PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import (
    URL,
    Column,
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Table,
    cast,
    create_engine,
    event,
    func,
    literal_column,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import TSQUERY, Insert, insert
from sqlalchemy.exc import OperationalError

from machine_core.records.limits import MIB
from machine_workers.store.database.columns import storable
from machine_workers.store.database.dialects import POOL, Values, postgresql_users

_BYTES_IN_A_STATEMENT = 8 * MIB
_IS_POOLED = "is_pooled"
_LOCK_KEY = 0x6D616368  # "mach"
_CLOCK = "SELECT date_part('epoch', clock_timestamp())"
_TAKE_LOCK = f"{_CLOCK} FROM pg_advisory_xact_lock({_LOCK_KEY})"
_LOCK_NOT_AVAILABLE = "55P03"
# These come of the connection, the login, other transactions, the server's resources or its operator.
_PASSING_STATES = ("08", "28", "3D", "40", "53", "55006", _LOCK_NOT_AVAILABLE, "57", "58", "F0")
# A worker that is frozen or cut off in mid-transaction must not hold up the team. It writes again when it is back.
_EVICT_SILENT_HOLDER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {_LOCK_KEY} AND granted AND datname = current_database()
      AND wait_event_type = 'Client' AND clock_timestamp() - greatest(state_change, query_start) > interval '3 seconds'
"""
# A table goes from empty to a million rows in one submission. A plan made while it was small must still use its index.
_PLAN_BY_INDEX = "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off"
# The sessions of a host that has died would otherwise count against a migration for hours.
_PROBE_THIS_HOST = "SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_user_timeout = '30s'"


class PostgreSQL:
    def __init__(self, url: URL) -> None:
        self._url = url

    def create_engine(self) -> Engine:
        patience = {"connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
        unset = {name: value for name, value in patience.items() if name not in self._url.query}
        fixed = {"client_encoding": "utf8", "application_name": postgresql_users.session_name()}
        engine = create_engine(self._url, connect_args=unset | fixed, **POOL)
        event.listen(engine, "connect", self._set_up)
        return engine

    @staticmethod
    def _set_up(connection: Any, record: Any) -> None:
        """A pooler such as PgBouncer makes up its own process id. Behind it, nothing may outlast a transaction."""
        record.info[_IS_POOLED] = (
            connection.execute("SELECT pg_backend_pid()").fetchone()[0] != connection.info.backend_pid
        )
        if record.info[_IS_POOLED]:
            connection.prepare_threshold = None
        else:
            connection.execute(f"{_PLAN_BY_INDEX}; {_PROBE_THIS_HOST}")

    @contextmanager
    def begin(self, connection: Connection, *, locked: bool) -> Iterator[float | None]:
        if locked:
            yield self._begin_locked(connection)
        else:
            connection.exec_driver_sql("BEGIN")
            yield None

    def _begin_locked(self, connection: Connection) -> float:
        while True:
            planning = _PLAN_BY_INDEX.replace("SET", "SET LOCAL") if connection.info[_IS_POOLED] else ""
            connection.exec_driver_sql(f"BEGIN; SET LOCAL lock_timeout = '2s'; {planning}")
            try:
                return float(connection.exec_driver_sql(_TAKE_LOCK).scalar_one())
            except OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                    raise
            connection.rollback()
            connection.exec_driver_sql(_EVICT_SILENT_HOLDER)

    def begin_alone(self, connection: Connection) -> None:
        self._begin_locked(connection)

    def require_no_older_users(self, connection: Connection) -> None:
        postgresql_users.require_no_older_users(connection, is_pooled=connection.info[_IS_POOLED])

    def lock(self, connection: Connection) -> None:
        connection.exec_driver_sql(_TAKE_LOCK)

    def now(self, connection: Connection) -> float:
        return float(connection.exec_driver_sql(_CLOCK).scalar_one())

    def is_permanent(self, error: BaseException | None) -> bool:
        state = getattr(error, "sqlstate", None)
        return state is not None and not state.startswith(_PASSING_STATES)

    def insert(
        self, connection: Connection, table: Table, rows: Sequence[Values], unique: tuple[str, ...] = ()
    ) -> None:
        connection.execute(_insert(table, tuple(rows[0]), unique), _as_json_lists(rows))

    def insert_new(self, connection: Connection, table: Table, row: Values) -> bool:
        statement = _insert(table, tuple(row), ()).on_conflict_do_nothing().returning(*table.primary_key)
        return connection.execute(statement, _as_json_lists([row])[0]).first() is not None

    def update(self, connection: Connection, table: Table, key: str, rows: Sequence[Values]) -> None:
        connection.execute(_update(table, key, tuple(rows[0])), _as_json_lists(rows))

    def has_terms(self, column: Column[str], terms: Sequence[str], *, ends_in_prefix: bool) -> ColumnElement[bool]:
        """The index finds the rows that have every term, and `strpos` checks their order, faster than LIKE."""
        quoted = ["'" + term.replace("\\", "\\\\").replace("'", "''") + "'" for term in terms]
        query = cast(" & ".join(quoted) + ":*" * ends_in_prefix, TSQUERY)
        indexed = func.array_to_tsvector(func.string_to_array(func.btrim(column), literal_column("' '")))
        in_order = func.strpos(column, f" {' '.join(terms)}" + " " * (not ends_in_prefix)) > 0
        return in_order & indexed.bool_op("@@")(query)

    def purge_text_index(self, connection: Connection, table: Table) -> bool:
        """Autovacuum does that, as it does for every table."""
        return False


# Building a statement costs more than running it.
@cache
def _insert(table: Table, columns: tuple[str, ...], unique: tuple[str, ...]) -> Insert:
    statement = insert(table).from_select(columns, select(_given_rows(table, columns)))
    changes = {name: statement.excluded[name] for name in columns if name not in unique}
    return statement.on_conflict_do_update(index_elements=unique, set_=changes) if unique else statement


@cache
def _update(table: Table, key: str, columns: tuple[str, ...]) -> Executable:
    given = _given_rows(table, columns)
    changes = {name: given.c[name] for name in columns if name != key}
    return table.update().where(table.c[key] == given.c[key]).values(changes)


def _as_json_lists(rows: Sequence[Values]) -> list[Values]:
    """Sent one by one, each row would wait for the interpreter under the writers' lock."""
    lists: list[list[bytes]] = []
    room = 0
    for row in rows:
        if room <= 0:
            lists.append([])
            room = _BYTES_IN_A_STATEMENT
        encoded = to_json({name: storable(v) if isinstance(v, str) else v for name, v in row.items()})
        lists[-1].append(encoded)
        room -= len(encoded)
    return [{"rows": f"[{b','.join(some).decode()}]"} for some in lists]


def _given_rows(table: Table, columns: Sequence[str]) -> Any:
    rows = func.json_populate_recordset(text(f"NULL::{table.name}"), text("CAST(:rows AS json)"))
    return rows.table_valued(*columns)
