"""A team's deployment: PostgreSQL, Redis, `machine serve` and `machine worker`, each a real process."""

from contextlib import closing, suppress

import httpx
from sqlalchemy import text

from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling import workers
from tests.support.project import Project, worker_pids
from tests.support.waiting import free_port, until

# For a server on which every route is tried: some would otherwise fetch a model or a price list.
OFFLINE = {"HF_HUB_OFFLINE": "1", "TINKER_PRICES_URL": "http://127.0.0.1:1/"}


def is_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", trust_env=False).status_code == 200


class Team:
    """`project` is an admin's laptop. The server and the workers have a folder of their own, with no machines in it."""

    def __init__(self, project, database_url, redis, **settings):
        self.project = project
        self.host = Project(project.root.parent / "host")
        self.host.write("machine.toml", project.read("machine.toml"))
        self.host.env |= {"MACHINE_DATABASE_URL": database_url, "MACHINE_BROKER_URL": redis.url, **settings}
        self.database = Database.open(database_url)
        self.url = f"http://127.0.0.1:{free_port()}"
        project.env |= {"MACHINE_URL": self.url, **self.member("admin", "admin")}
        self.start_api()

    def start_api(self):
        self.api = self.host.spawn("serve", "--port", self.url.rpartition(":")[2])
        until(lambda: is_healthy(self.url))

    def member(self, name, role="member"):
        """The environment in which `project` acts as this new member."""
        return {"MACHINE_TOKEN": self.host.json("members", "add", name, "--role", role)["token"]}

    def start_workers(self, count, *arguments, **how):
        started = [self.host.spawn("worker", *arguments, **how) for _ in range(count)]
        for process in started:
            until(lambda one=process: (pids := worker_pids(one)) and pids <= {worker.pid for worker in self.workers()})
        return started

    def workers(self):
        with self.database.read() as tx:
            return workers.alive(tx)

    def sql(self, query, **parameters):
        with self.database.read() as tx:
            return tx.all(text(query), **parameters)

    def scalar(self, query, **parameters):
        return self.sql(query, **parameters)[0][0]

    def close(self):
        with closing(self.database):
            self.host.close()


class Up:
    def __init__(self, project, *arguments, **env):
        port, flower_port = free_port(), free_port()
        self.url, self.flower_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{flower_port}"
        self.process = project.spawn("up", "--port", port, "--flower-port", flower_port, *arguments, **env)
        until(lambda: self.process.poll() is not None or is_healthy(self.url))
        assert self.process.poll() is None, self.process.err.read_text()
