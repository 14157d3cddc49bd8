"""Real Redis and PostgreSQL servers, on free loopback ports."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.waiting import accepts, free_port, until

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def program(name):
    versioned = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = str(versioned[-1]) if versioned else shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    assert found, f"{name} is not installed; `make setup` installs it, or says how to"
    return found


def _roomy_memory():
    """Making and dropping a database for each test is many times faster there."""
    return "/dev/shm" if Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 2**32 else None


class Redis:
    def __init__(self, also_on=(), certificate=None):
        self.port = free_port()
        self.url = f"{'rediss' if certificate else 'redis'}://127.0.0.1:{self.port}/0"
        tls = ["--tls-cert-file", certificate, "--tls-key-file", certificate, "--tls-auth-clients", "no"]
        self._listening = (
            ["--port", "0", "--tls-port", str(self.port), *tls] if certificate else ["--port", str(self.port)]
        )
        self._addresses = ["127.0.0.1", *also_on]
        self.start()

    def start(self):
        options = [*self._listening, "--save", "", "--protected-mode", "no", "--bind", *self._addresses]
        self.process = subprocess.Popen([program("redis-server"), *options], **QUIET)
        until(lambda: accepts(self.port))

    def close(self):
        self.process.kill()
        self.process.wait()


class PostgreSQL:
    def __init__(self, also_on=(), on_disk=False):
        self.port = free_port()
        self._addresses = ",".join(["127.0.0.1", *also_on])
        self._folder = Path(tempfile.mkdtemp(prefix="machine-postgres-", dir=None if on_disk else _roomy_memory()))
        self._how = {"cwd": "/", **QUIET}
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            shutil.chown(self._folder, "nobody")
            self._how["user"] = "nobody"
        options = ["--auth=trust", "--username=machine", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([program("initdb"), *options, self._folder], check=True, **self._how)
        with (self._folder / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")
        self.start()

    def start(self):
        options = ["-D", self._folder, "-k", self._folder, "-h", self._addresses, "-p", str(self.port)]
        self.process = subprocess.Popen([program("postgres"), *options], **self._how)
        until(lambda: self._run("SELECT 1"))

    def _run(self, statement):
        with suppress(psycopg.OperationalError), psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            return connection.execute(statement)

    def _url(self, name):
        return f"postgresql://machine@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        assert self._run(f"CREATE DATABASE {name}")
        return self._url(name)

    def crash(self):
        self.process.send_signal(signal.SIGQUIT)  # no checkpoint: it must recover from its log
        self.process.wait()

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)


class PgBouncer:
    """In transaction mode, with so few connections that every client meets them all."""

    def __init__(self, postgres):
        self.port = free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="machine-pgbouncer-"))
        self._folder.chmod(0o755)
        settings = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": "", "auth_type": "any"}
        settings |= {"pool_mode": "transaction", "default_pool_size": 3, "server_round_robin": 1}
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port} user=machine", "[pgbouncer]"]
        (ini := self._folder / "pgbouncer.ini").write_text(
            "\n".join(lines + [f"{k} = {v}" for k, v in settings.items()])
        )
        self.process = subprocess.Popen(
            [program("pgbouncer"), ini], user="nobody" if os.geteuid() == 0 else None, **QUIET
        )
        until(lambda: accepts(self.port))

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self._folder)
