"""What a worker needs to last for weeks, among the servers that a team really has."""

import gc
import sqlite3
import sys
import time
from contextlib import closing

import pytest
import trustme
from kombu import pools
from sqlalchemy import func, select

from machine_api.operations.suite import RunSuite
from machine_core.jobs.suite import SEED
from machine_core.records.errors import SNAPSHOT_PACKAGE, Unavailable
from machine_core.records.limits import MAX_REPLY_BYTES, MIB
from machine_core.stats.order import Order
from machine_workers.runtime.attempt import Attempt
from machine_workers.runtime.broker import Publisher
from machine_workers.store.database import tables
from machine_workers.store.scheduling.dispatch import Delivery
from tests.support.long_runs import stepping, write_machine
from tests.support.model_server import Reply
from tests.support.project import JUDGED
from tests.support.servers import PgBouncer, Redis
from tests.support.waiting import until


def test_each_job_gets_fresh_modules_and_old_ones_are_unloaded(project):
    def packages():
        gc.collect()
        return {name for name in sys.modules if name.startswith(SNAPSHOT_PACKAGE) and "." not in name}

    first_use = '{"first": check("first", lambda run: not (seen or seen.append(1)))}'
    project.machine(code="seen = []", evaluator=first_use, cases=1)
    before = packages()
    with project.client() as client:
        for number in range(12):
            project.write("machines/m/instructions.md", f"Version {number // 2}.")
            job = client.wait(client.perform(RunSuite(name="m")).job)
            assert client.service.jobs.result(job.job).parsed().mean == 1
        assert len(packages() - before) <= 5


def test_a_finished_trial_is_freed_without_a_collection(project):
    def attempts():
        return sum(type(one) is Attempt for one in gc.get_objects())

    project.machine(evaluator=JUDGED, cases=20)
    gc.disable()
    try:
        before = attempts()
        with project.client() as client:
            assert client.wait(client.perform(RunSuite(name="m")).job).finished == 20
        assert attempts() - before <= 1  # the report's, whose thread may not have returned yet
    finally:
        gc.enable()


def endless(chunk, pause):
    for _ in range(2 * MAX_REPLY_BYTES // MIB):
        time.sleep(pause)
        yield chunk


@pytest.mark.parametrize(
    ("chunk", "pause", "timeout", "cause"),
    [(b" " * MIB, 0, "60", "more than 32 MiB"), (b" ", 0.1, "0.4", "gave no reply|in time")],
    ids=["large", "slow"],
)
def test_a_reply_is_limited_in_size_and_in_time(project, model, chunk, pause, timeout, cause):
    project.machine(cases=1)
    model.script = lambda request: Reply(endless(chunk, pause))
    (said,) = project.json("suite", "m", code=3, MACHINE_CALL_TIMEOUT=timeout)["error_causes"]
    assert any(part in said for part in cause.split("|"))
    assert project.json("ledger", "--estimates")


def test_too_low_a_file_limit_is_refused_at_the_start(project, model, redis):
    project.machine(cases=100)
    limited = {"prefix": ["prlimit", "--nofile=128:128"], "MACHINE_BROKER_URL": redis.url}
    for process in (project.spawn("suite", "m", **limited), project.spawn("worker", **limited)):
        assert (process.wait(60), "ulimit -n" in process.err.read_text()) == (2, True)
    assert model.requests == []


def test_a_large_suite_s_tasks_are_listed_as_they_come_due(project, model, database):
    project.env["MACHINE_DATABASE_URL"] = database.url
    project.machine(cases=700)
    model.open.clear()
    with project.client() as client, database.read() as tx:
        client.perform(RunSuite(name="m", trials=1000))
        until(lambda: model.in_flight)
        listed = tx.all(select(*tables.tasks.c["position", "trial", "case_id"]).order_by(tables.tasks.c.position))
        case_at = Order(700, SEED).case_at
        assert [tuple(row) for row in listed] == [(n, n // 700 + 1, f"c{case_at(n % 700)}") for n in range(1000)]
        assert tx.run(select(func.max(tables.jobs.c.planned))).scalar() == 700_000


def test_prune_drops_finished_tasks_and_the_blobs_of_old_runs(project, model):
    def counts():
        with closing(sqlite3.connect(project.root / ".machine/store.db")) as store:
            return [
                store.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("tasks", "blobs", "steps")
            ]

    write_machine(project, cases=2, steps=11)
    model.script = stepping(11)
    done = project.json("suite", "m")
    assert counts() == [2, 4, 0]  # only the last of each file, and once for both runs
    project.json("suite", "m", "--budget", 0, code=3)
    assert project.json("prune", "--older-than", "0s")["tasks"] == 2
    assert counts() == [2, 0, 0]
    assert project.json("watch", done["job"])["mean"] == 1
    assert "has been pruned" in project("resume", done["job"], "--regrade").err


@pytest.mark.thorough
def test_celery_verifies_the_broker_s_certificate(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "redis.pem")

    def publish(url):
        pools.reset()  # which kombu shares among all connections to one address
        with closing(Publisher(url)) as publisher:
            publisher([Delivery(1, "trial", "model", "job", "m", None, 1)])

    with closing(Redis(certificate=tmp_path / "redis.pem")) as redis:
        publish(f"{redis.url}?ssl_ca_certs={trusted}")
        publish(f"{redis.url}?ssl_cert_reqs=none")
        for url in (redis.url, f"{redis.url.replace('127.0.0.1', 'localhost')}?ssl_ca_certs={trusted}"):
            with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                publish(url)


def test_it_works_behind_pgbouncer_in_transaction_mode(project, postgres):
    project.machine(evaluator=JUDGED, cases=150)
    with closing(PgBouncer(postgres)) as pooler:
        project.env["MACHINE_DATABASE_URL"] = postgres.new_database().replace(str(postgres.port), str(pooler.port), 1)
        report = project.json("suite", "m", "--concurrency", 8)
        assert (report["passed"], len(project.json("ledger", "--entries"))) == (150, 300)
