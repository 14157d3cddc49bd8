"""This finds the processes of older releases that are using a store in PostgreSQL.

Each of our sessions states its schema in its name. Any other session that could write is taken for an older release's.
"""

import os
import re
import socket
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, text

from machine_workers.store.database.processes import known_dead, name_process, pids_by_address, this_host
from machine_workers.store.database.schema import OUR_REVISION, InUse
from machine_workers.store.database.tables import metadata

# A server or a worker speaks at least every 2 s, and reconnects as quickly.
_SECONDS_TO_SHOW_UP = 3
_POLL_SECONDS = 0.05
# PostgreSQL keeps a dead host's session for hours, unless the session has asked it to probe, as ours now do.
_SECONDS_TO_PRESUME_DEAD = 60
_SAME_HOST = (None, "127.0.0.1", "::1")

_OUR_NAME = re.compile(r"machine (\d{4}), (.*)")
_OUR_TABLES = re.compile(rf"\b({'|'.join(metadata.tables)})\b")
_SESSIONS = text("""
    SELECT pid, application_name AS name, query, host(client_addr) AS address, client_port AS port,
           CASE WHEN state LIKE 'idle%' THEN date_part('epoch', clock_timestamp() - state_change) ELSE 0 END AS silence
    FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND application_name <> 'psql'
      AND coalesce(backend_type, 'client backend') = 'client backend' AND (state, query) IS DISTINCT FROM ('idle', '')
      AND has_table_privilege(usesysid, 'jobs', 'UPDATE')
    ORDER BY pid
""")
_LEASES = text("SELECT name, host, pid FROM workers WHERE lease_until > date_part('epoch', clock_timestamp())")
_UPTIME = text("SELECT date_part('epoch', clock_timestamp() - pg_postmaster_start_time())")


def session_name() -> str:
    return f"machine {OUR_REVISION}, process {os.getpid()} on {socket.gethostname()}"


def require_no_older_users(connection: Connection, *, is_pooled: bool) -> None:
    """Call this under the writers' lock, with the schema still old. No older process can start until the commit."""
    _look(connection, is_pooled)  # A refusal should not first hold up the readers.
    # Every release reads this table as it starts. One that has read it has a session, and any other now waits.
    connection.exec_driver_sql("LOCK TABLE alembic_version")
    # Behind a pooler, a process shows only when it speaks. After a restart, it shows only when it has reconnected.
    seconds = _SECONDS_TO_SHOW_UP - (0 if is_pooled else connection.execute(_UPTIME).scalar_one())
    watch_until = time.monotonic() + seconds
    _look(connection, is_pooled)
    while time.monotonic() < watch_until:
        time.sleep(_POLL_SECONDS)
        _look(connection, is_pooled)


def _look(connection: Connection, is_pooled: bool) -> None:
    connection.exec_driver_sql("SELECT pg_stat_clear_snapshot()")
    # A lease gives a worker's name, and still speaks for one that is cut off for a moment.
    users = [_name_worker(worker) for worker in connection.execute(_LEASES) if not known_dead(worker)]
    sessions = connection.execute(_SESSIONS).all()
    users += _behind_a_pooler(sessions) if is_pooled else _connected(sessions)
    if users:
        raise InUse(list(dict.fromkeys(users)))


def _behind_a_pooler(sessions: Sequence[Any]) -> list[str]:
    """Its sessions outlive their clients and keep their names. But only an older process uses the tables just now."""
    is_heard = any(one.silence < _SECONDS_TO_SHOW_UP and _OUR_TABLES.search(one.query) for one in sessions)
    return ["a client of the connection pooler (PgBouncer lists them with SHOW CLIENTS)"] if is_heard else []


def _connected(sessions: Sequence[Any]) -> list[str]:
    older = [one for one in sessions if not (ours := _OUR_NAME.match(one.name)) or ours[1] < OUR_REVISION]
    here = pids_by_address() if older else {}
    users = []
    for session in older:
        if pid := here.get((session.address, session.port)):
            users.append(name_process(pid))
        elif ours := _OUR_NAME.match(session.name):
            users.append(ours[2])
        elif session.address in _SAME_HOST or session.silence < _SECONDS_TO_PRESUME_DEAD:
            origin = f" from {session.address}" if session.address else ""
            users.append(f"{session.name or 'a client'}{origin} (PostgreSQL's session {session.pid})")
    return users


def _name_worker(worker: Any) -> str:
    if worker.host == this_host():
        return name_process(worker.pid)
    return f"process {worker.pid} on {worker.host.partition('/')[0]} (the worker {worker.name})"
