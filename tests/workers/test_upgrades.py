"""A store is not migrated while a process of an older release uses it."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psycopg
import pytest
from alembic import command
from sqlalchemy import text

from machine_core.records.errors import Conflict, Unavailable
from machine_workers.store.database import connection, migrate
from machine_workers.store.database.connection import Database
from machine_workers.store.database.dialects import postgresql_users
from machine_workers.store.database.processes import name_process
from machine_workers.store.database.schema import OUR_REVISION, revision_of
from tests.support.network import OtherHost
from tests.support.older import older_process
from tests.support.servers import PgBouncer, PostgreSQL
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(migrate, "TRIES", 1)


def released(url):
    with closing(Database(url)) as database:
        migrate.migrate(database, "0009")
    return url


def revision(url):
    with closing(Database(url)) as database, database.read() as tx:
        return revision_of(tx.connection)


def refusal(url):
    """Try to open the store, and give the reason if it stays as it was."""
    try:
        Database.open(url).close()
    except Conflict as error:
        assert revision(url) == "0009"
        return str(error)
    assert revision(url) == OUR_REVISION
    return ""


def test_commands_name_an_idle_older_process_and_migrate_once_it_has_crashed(database_url, project):
    project.env |= {"MACHINE_DATABASE_URL": released(database_url), "MACHINE_BROKER_URL": "redis://127.0.0.1:1/0"}
    with older_process(database_url) as older:
        for name in ("jobs", "worker"):
            error = project.json(name, code=2)["error"]
            assert f"process {older.pid} (python" in error
            assert "Stop these, and try again." in error
        assert revision(database_url) == "0009"
    until(lambda: not refusal(database_url))


def test_an_older_process_cannot_start_between_the_check_and_the_commit(database_url, monkeypatch):
    def start_an_older_one(config, target):
        if database_url.startswith("sqlite"):
            store = sqlite3.connect(database_url.removeprefix("sqlite:///"), timeout=0)
        else:
            store = psycopg.connect(database_url, options="-c lock_timeout=1")
        with closing(store), pytest.raises((sqlite3.OperationalError, psycopg.errors.LockNotAvailable), match="lock"):
            store.execute("SELECT version_num FROM alembic_version")
        upgrade(config, target)

    released(database_url)
    upgrade = command.upgrade
    monkeypatch.setattr(command, "upgrade", start_an_older_one)
    until(lambda: not refusal(database_url))


@pytest.mark.thorough
def test_new_processes_that_start_together_all_open_the_store(database_url):
    """Each keeps the store open, as a worker does."""
    program = (
        "import sys; from machine_workers.store.database.connection import Database\n"
        "print(flush=True); input(); kept = Database.open(sys.argv[1]); print('open', flush=True); sys.stdin.read()"
    )
    started = [sys.executable, "-c", program, released(database_url)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(started, **pipes)) for _ in range(8)]
        assert [process.stdout.readline() for process in processes] == [b"\n"] * 8
        for process in processes:
            process.stdin.write(b"\n")
        assert [process.stdout.readline() for process in processes] == [b"open\n"] * 8
    assert revision(database_url) == OUR_REVISION


def test_a_session_counts_by_the_schema_in_its_name_and_psql_and_readers_do_not(postgres, monkeypatch):
    monkeypatch.setattr(postgresql_users, "pids_by_address", dict)  # They all seem to be on other hosts.
    url = released(postgres.new_database())
    with closing(Database(url)) as waiting, waiting.read() as tx, ExitStack() as stack:
        reader = f"reader_{url.rpartition('/')[2]}"
        tx.run(text(f"CREATE ROLE {reader} LOGIN"))
        for how in ({"application_name": "psql"}, {"user": reader}):
            stack.enter_context(psycopg.connect(url, autocommit=True, **how)).execute("SELECT 1")
        with monkeypatch.context() as earlier:
            earlier.setattr(postgresql_users, "OUR_REVISION", "0009")
            older = Database(url)
        with closing(older), older.read():
            assert f"process {os.getpid()} on " in refusal(url)
        until(lambda: not refusal(url))


def test_an_older_process_gets_the_time_to_reconnect_to_a_postgresql_that_has_just_started(postgres, monkeypatch):
    url = released(postgres.new_database())
    with ExitStack() as stack:

        def reconnect(seconds):
            stack.enter_context(psycopg.connect(url, autocommit=True)).execute("SELECT 1")

        monkeypatch.setattr(postgresql_users, "_SECONDS_TO_SHOW_UP", 10**6)
        monkeypatch.setattr(postgresql_users, "time", SimpleNamespace(monotonic=time.monotonic, sleep=reconnect))
        assert f"process {os.getpid()} (" in refusal(url)


def test_a_worker_that_is_cut_off_counts_until_its_lease_ends(postgres):
    url = released(postgres.new_database())
    with closing(Database(url)) as database, database.read() as tx:
        columns = "id, name, host, pid, embedded, slots, draining, started_at, lease_until"
        row = f"'w', 'gpu', 'far/boot', 7, false, '{{}}', false, 0, {tx.now + 3600}"
        tx.run(text(f"INSERT INTO workers ({columns}) VALUES ({row})"))
        assert "process 7 on far (the worker gpu)" in refusal(url)
        tx.run(text("UPDATE workers SET lease_until = :now"), now=tx.now)
    until(lambda: not refusal(url))


@pytest.mark.thorough
def test_an_older_server_is_heard_behind_pgbouncer_whose_idle_sessions_do_not_count(postgres):
    with closing(PgBouncer(postgres)) as pooler:
        url = released(postgres.new_database().replace(str(postgres.port), str(pooler.port), 1))
        with older_process(url, is_polling=True):
            assert "a client of the connection pooler" in refusal(url)
        until(lambda: not refusal(url))


@pytest.mark.thorough
def test_a_session_of_a_host_that_has_died_counts_only_for_a_while(monkeypatch, tmp_path):
    with closing(OtherHost()) as other, closing(PostgreSQL(also_on=[other.our_address])) as postgres:
        url = released(postgres.new_database())
        with older_process(url.replace("127.0.0.1", other.our_address), prefix=other.prefix(tmp_path)):
            other.set_link("down")
            assert "a client from 10.213." in refusal(url)
            monkeypatch.setattr(postgresql_users, "_SECONDS_TO_PRESUME_DEAD", 1)
            until(lambda: not refusal(url))


def test_postgresql_is_asked_to_end_our_sessions_if_our_host_dies(postgres):
    with closing(Database(postgres.new_database())) as database, database.read() as tx:
        asked = [tx.run(text(f"SHOW {name}")).scalar() for name in ("tcp_keepalives_idle", "tcp_user_timeout")]
    assert asked == ["15", "30000"]


def test_a_process_that_a_migration_has_missed_stops_using_the_store(database_url, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_TO_TRUST_THE_SCHEMA", 0)
    with closing(Database.open(database_url)) as database:
        with database.write() as tx:
            tx.run(text("UPDATE alembic_version SET version_num = '9999'"))
        with pytest.raises(Unavailable, match="newer release"), database.write():
            pass


def test_a_process_is_named_without_the_password_in_its_command():
    started = ["sh", "-c", "echo; read line", "postgresql://me:secret@host"]
    with subprocess.Popen(started, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        assert name_process(shell.pid) == f"process {shell.pid} (sh -c echo; read line)"
