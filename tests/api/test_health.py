"""/healthz answers 200 only while the server can serve, and else says why."""

import signal
import threading
from contextlib import ExitStack, closing, contextmanager

import httpx
import psycopg
import pytest
import uvicorn
from sqlalchemy import text

from machine_api.client import open_backend
from machine_api.http import health
from machine_api.http.app import create_app
from machine_api.up.server import bind
from machine_core.definition.workspace import Workspace
from machine_workers.settings import Settings
from machine_workers.store.database.schema import OUR_REVISION
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    monkeypatch.setattr(health, "_SECONDS_TO_ANSWER", 20)


@contextmanager
def serving(project, **settings):
    """Give the server's store, and a function that asks for its health."""
    with ExitStack() as stack:
        backend = open_backend(Workspace(project.root), Settings(**settings), embedded=False)
        stack.enter_context(closing(backend))
        listener = stack.enter_context(bind("127.0.0.1", 0))
        listener.listen()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/healthz"
        server = uvicorn.Server(uvicorn.Config(create_app(backend), log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        stack.callback(thread.join, 30)
        stack.callback(setattr, server, "should_exit", True)
        client = stack.enter_context(httpx.Client(trust_env=False, timeout=30))

        def ask():
            answer = client.get(url)
            return answer.status_code, answer.json().get("detail")

        until(lambda: ask() == (200, None))
        yield backend.database, ask


@pytest.mark.parametrize(("found", "remedy"), [("9999", "Upgrade this server."), ("0009", "Restart this server")])
def test_another_schema_is_named(project, database_url, found, remedy):
    with serving(project, database_url=database_url) as (database, ask):
        with database.write() as tx:
            tx.run(text("UPDATE alembic_version SET version_num = :found"), found=found)
        cause = f"The store has schema {found}, and this server was written for schema {OUR_REVISION}. {remedy}"
        for _ in ("on a connection that was open", "on a new one"):
            status, detail = ask()
            assert (status, detail[: len(cause)]) == (503, cause)
            database.close()


def test_a_store_and_a_redis_that_hang_or_are_gone_are_named_without_secrets(project, postgres, redis, monkeypatch):
    url = postgres.new_database().replace("machine@", "machine:secret@")
    with serving(project, database_url=url, broker_url=redis.url) as (_, ask):
        with monkeypatch.context() as patch, psycopg.connect(url) as holder:
            patch.setattr(health, "_SECONDS_TO_ANSWER", 0.1)
            holder.execute("LOCK TABLE alembic_version")
            redis.process.send_signal(signal.SIGSTOP)
            hung = (503, "The store did not answer within 0.1 s. Redis did not answer within 0.1 s.")
            assert [ask() for _ in range(3)] == [hung] * 3
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'alembic_version'::regclass"
            assert until(lambda: holder.execute(waiting).fetchone()[0]) == 1
            redis.process.send_signal(signal.SIGCONT)
        until(lambda: ask() == (200, None))

        redis.close()
        others, _, name = url.rpartition("/")
        with psycopg.connect(f"{others}/postgres", autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        gone = "cannot be used. The server's log says why."
        assert ask() == (503, f"The store {gone} Redis {gone}")
