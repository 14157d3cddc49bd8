"""Many people on one deployment: turns, rate limits, draining, and tasks that misbehave."""

import signal

import pytest

from tests.support.model_server import refuse, say
from tests.support.project import worker_pids
from tests.support.waiting import until

MISBEHAVES = """
    import os, time

    def grade(run):
        if run.input == "kills":
            os.kill(os.getpid(), 9)
        return True

    @tool
    def hang() -> str:
        time.sleep(3600)
"""


def test_a_small_job_gets_the_next_slots_behind_another_member_s_100_000_trials(project, model, start_team):
    team = start_team()
    project.machine("big", cases=1000)
    project.machine("small", cases=10)
    big = project.json("suite", "big", "--trials", 100, "--budget", 100, "--detach", **team.member("ada"))["job"]
    assert "no worker serves the model queue" in project.json("status", big)["waiting"]
    model.open.clear()
    team.start_workers(1, "--slots", 4)
    until(lambda: model.in_flight == 4)

    small = project.json("suite", "small", "--detach", **team.member("ben"))["job"]
    queue = project.json("workers")["queues"][0]
    assert (queue["slots"], queue["in_flight"], queue["backlog"]) == (4, 4, 100_006)
    model.open.set()
    assert project.json("watch", small)["passed"] == 10
    assert "small" in " ".join(request.input for request in model.requests[4:8])

    model.open.clear()
    until(lambda: model.in_flight == 4)
    assert project.json("cancel", big)["status"] == "cancelled"
    calls = len(model.requests)
    model.open.set()
    assert project.json("watch", big, code=3)["graded"] == calls - 10
    assert len(model.requests) == calls


@pytest.mark.thorough
def test_limits_and_429s_hold_across_workers_and_sigterm_drains_one(project, model, start_team):
    team = start_team()
    first, _ = team.start_workers(2, "--slots", 6)
    project.machine(cases=40, settings="max_output_tokens=100")

    project.json("rate-limit", "set", "openai/m", "--in-flight", 3)
    model.latency = 0.05
    assert project.json("suite", "m")["passed"] == 40
    assert model.most_in_flight <= 3
    assert team.scalar("SELECT count(DISTINCT worker) FROM tasks WHERE name = 'trial'") == 2

    # With one call at a time, whichever worker makes the next has only the store to learn of the 429 from.
    project.json("rate-limit", "set", "openai/m")
    project.json("rate-limit", "set", "openai", "--in-flight", 1)
    model.requests.clear()
    model.script = lambda request: refuse(429, Retry_After=2) if request is model.requests[0] else request.input
    assert project.json("suite", "m", "--limit", 12)["passed"] == 12
    assert model.requests[1].at - model.requests[0].at >= 2

    project.json("rate-limit", "set", "openai")
    model.requests.clear()
    model.script = lambda request: request.input
    model.open.clear()
    job = project.json("suite", "m", "--budget", "none", "--detach")["job"]
    until(lambda: model.in_flight == 12)
    first.send_signal(signal.SIGTERM)
    until(lambda: any(worker.draining for worker in team.workers()))
    model.open.set()
    assert first.wait(60) == 0
    assert project.json("watch", job)["passed"] == len(model.requests) == 40
    assert project.json("ledger", "--estimates") == []


@pytest.mark.thorough
def test_a_task_that_hangs_or_keeps_killing_its_worker_is_quarantined(project, model, start_team):
    team = start_team(MACHINE_TASK_TIMEOUT="5")
    project.machine(
        code=MISBEHAVES,
        evaluator='{"ok": check("ok", grade)}',
        settings="tools=[hang]",
        cases=["kills", *map(str, range(12))],
    )
    project.write("hanging.json", ["hangs", "a", "b"])
    (worker,) = team.start_workers(1, "--slots", 8)
    job = project.json("suite", "m", "--detach")["job"]

    report = project.json("watch", job, code=3)
    assert (report["passed"], report["errors"], worker.poll()) == (12, 1, None)
    assert "Quarantined: the grader of ok crashed its worker" in next(iter(report["error_causes"]))
    assert [request.input for request in model.requests].count("kills") == 1

    (before,) = team.workers()
    model.script = lambda request: say(calls=[("hang", {})]) if request.input == "hangs" else request.input
    report = project.json("suite", "m", "--cases", project.root / "hanging.json", code=3)
    assert (report["passed"], report["errors"]) == (2, 1)
    assert "hung for 5 s" in next(iter(report["error_causes"]))
    until(lambda: [now for now in team.workers() if now.id != before.id] and before.pid not in worker_pids(worker))
