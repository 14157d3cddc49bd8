"""Whatever carries a job's batches is killed at each stage. Every trial has one result, and the ledger is the bill."""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.batch_jobs import PROVIDERS, assert_books_balance, doubler, use_batches
from tests.support.batch_services import BatchServer
from tests.support.model_server import HANG_UP
from tests.support.waiting import until

LEASE = {"MACHINE_LEASE_SECONDS": "2"}
SUITE = ("suite", "m", "--tier", "batch", "--budget", 100)

# The request at which the process dies, and whether the provider carries it out all the same.
STAGES = [
    ("upload", False),
    ("before_create", False),
    ("before_create", True),
    ("list", False),
    ("poll", False),
    ("results", False),
    ("after_create", True),
]


@pytest.fixture
def server():
    with BatchServer() as server:
        endings = iter([{"expired": 3, "failed": 1}, {"cancelled": 2}, {"expired": 1}])
        server.ending = lambda batch: next(endings, {})
        yield server


def kill(command):
    for process in [psutil.Process(command.pid), *psutil.Process(command.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    command.wait()


def kill_at_each_stage(server, provider, start):
    for stage, is_carried_out in STAGES[provider == "anthropic" :]:  # Anthropic takes no upload.
        hold = server.hold(stage, None if is_carried_out else HANG_UP)
        command = start()
        assert hold.reached.wait(60), stage
        kill(command)
        hold.released.set()


def assert_each_call_was_made_once(project, server, report, trials):
    assert (report["status"], report["graded"], report["errors"], report["mean"]) == ("done", trials, 0, 1)
    assert len(server.billed) == 3 * trials
    assert set(Counter(call for batch in server.batches for call in batch.requests).values()) == {1}
    assert_books_balance(project, server, report["job"])


def embedded_starts(project):
    def start():
        jobs = project.json("jobs", **LEASE)
        return project.spawn(*(("resume", jobs[0]["job"]) if jobs else SUITE), **LEASE)

    return start


@pytest.mark.parametrize(
    ("provider", "cases"),
    [
        pytest.param("openai", 12, marks=pytest.mark.thorough),
        # Half of so many replies is more than one transaction settles.
        *(pytest.param(provider, 1200, marks=pytest.mark.slow) for provider in PROVIDERS),
    ],
)
def test_an_embedded_job_is_killed_at_each_stage(project, server, provider, cases):
    use_batches(project, server, provider)
    doubler(project, cases)

    kill_at_each_stage(server, provider, embedded_starts(project))

    report = project.json("resume", project.json("jobs")[0]["job"], **LEASE)
    assert_each_call_was_made_once(project, server, report, cases)


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_teams_worker_is_killed_at_each_stage(project, start_team, server, provider):
    use_batches(project, server, provider)
    doubler(project, 12)
    team = start_team(**server.env, **LEASE)
    job = project.json(*SUITE, "--detach")["job"]

    kill_at_each_stage(server, provider, lambda: team.host.spawn("worker", "--processes", 1))

    team.start_workers(2, "--processes", 1)
    assert_each_call_was_made_once(project, server, project.json("watch", job), 12)
    assert team.scalar("SELECT count(*) FROM batch_calls") == team.scalar("SELECT sum(batched) FROM jobs") == 0


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("provider", PROVIDERS)
def test_one_of_two_workers_is_killed_again_and_again_at_random(project, start_team, server, provider):
    use_batches(project, server, provider)
    doubler(project, 600)
    team, rng, kills = start_team(**server.env, **LEASE), random.Random(provider), 0
    workers = team.start_workers(2, "--processes", 1)
    job = project.json(*SUITE, "--budget", 2, "--detach")["job"]

    while project.json("status", job)["status"] == "running" and kills < 25:
        time.sleep(rng.uniform(0, 1.5))
        kill(workers.pop(rng.randrange(2)))
        workers += team.start_workers(1, "--processes", 1)
        kills += 1

    until(lambda: project.json("status", job)["status"] != "running")
    # Kills come so fast that some trials may be held by six dying workers in one step.
    causes = project("watch", job, "--json").json["error_causes"]
    assert all(cause.startswith("Quarantined") for cause in causes)
    if causes:
        project.json("resume", job)
    print(f"\n{provider}: {kills} kills, {sum(causes.values())} quarantined, {len(server.billed)} calls")
    assert kills >= 5
    assert_each_call_was_made_once(project, server, project.json("watch", job), 600)
