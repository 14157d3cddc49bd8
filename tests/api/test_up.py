"""The main job on real input: embedded, and under `machine up` with Redis, PostgreSQL, two workers and Flower."""

import json
import signal
import stat

import httpx
import psutil
import pytest

from tests.support import gsm8k
from tests.support.team import Up
from tests.support.waiting import free_port, until

RECORDED = {"6b_finetuning": (286, 0.21683, 0.01135), "6b_verification": (515, 0.39045, 0.01344)}


def assert_recorded_figures(project, data, name):
    report = project.json("suite", "wordmath", "--cases", data / "gsm8k-test.jsonl", "--model", name, "--price-as", "m")
    assert (report["status"], report["graded"], report["errors"]) == ("done", 1319, 0)
    assert (report["passed"], round(report["mean"], 5), round(report["stderr"], 5)) == RECORDED[name]


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_gsm8k_embedded(project, model, data, name):
    project.ship("wordmath")
    model.script = gsm8k.replay(data)
    assert_recorded_figures(project, data, name)


def test_recorded_gsm8k_under_machine_up(project, model, data, postgres):
    project.ship("wordmath")
    model.script = gsm8k.replay(data)
    Up(project, MACHINE_DATABASE_URL=postgres.new_database())
    for name in RECORDED:
        assert_recorded_figures(project, data, name)
    assert len(model.requests) == 2 * 1319
    assert len(project.json("workers")["workers"]) == 2
    assert not (project.root / ".machine/store.db").exists()


def test_machine_up_shows_trials_in_flower_restarts_a_worker_and_stops_whole(project, model):
    project.machine()
    up = Up(project, "--workers", 1)
    assert stat.S_IMODE((project.root / ".machine/up.json").stat().st_mode) == 0o600
    assert "already running" in project("up", "--port", free_port()).err

    model.open.clear()
    job = project.json("suite", "m", "--detach")["job"]
    password = (project.root / ".machine/flower-password").read_text()
    assert f"{up.flower_url} (user machine, password {password})" in up.process.out.read_text()
    with httpx.Client(base_url=up.flower_url, auth=("machine", password), trust_env=False) as flower:

        def started():
            tasks = flower.get("/api/tasks", params={"state": "STARTED"}).json().values()
            return len(tasks) == 4 and {(task["name"], task["args"]) for task in tasks}

        assert until(started) == {("machine.trial", f"machine=m case=c{n} trial=1 job={job}") for n in range(4)}
        assert flower.get("/api/tasks", auth=None).status_code == 401
        assert flower.post("/api/task/revoke/any").status_code == 403

    (worker,) = project.json("workers")["workers"]
    psutil.Process(worker["pid"]).kill()
    model.open.set()
    assert project.json("watch", job)["passed"] == 4

    children = psutil.Process(up.process.pid).children()
    up.process.send_signal(signal.SIGINT)
    assert up.process.wait(60) == 0
    assert not any(child.is_running() for child in children)
    assert project.json("status", job)["status"] == "done"  # embedded again, on the same store


def test_after_kill_9_resume_finishes_the_suite_and_repeats_no_finished_trial(project, model):
    project.machine(cases=60)
    answered = []

    def answer_twenty(request):
        answered.append(request.input)
        if len(answered) == 20:
            model.open.clear()
        return request.input

    model.script = answer_twenty
    suite = project.spawn("suite", "m", "--concurrency", 4)
    until(lambda: not model.open.is_set() and len(model.requests) - len(answered) == 4)
    finished, in_flight = set(answered), {request.input for request in model.requests} - set(answered)
    suite.kill()
    suite.wait()
    model.script = lambda request: request.input
    model.open.set()

    (job,) = project.json("jobs")
    assert (job["status"], job["finished"], job["reserved"]) == ("paused", len(finished), 0)
    before = len(model.requests)
    assert project.json("resume", job["job"])["passed"] == 60
    again = [request.input for request in model.requests[before:]]
    assert len(again) == 60 - len(finished)
    assert not finished & set(again)
    assert len(project.json("ledger", "--estimates")) == len(in_flight) == 4


def test_ctrl_c_keeps_the_replies_in_flight_and_says_how_to_go_on(project, model):
    project.machine(cases=10)
    model.open.clear()
    suite = project.spawn("suite", "m", "--concurrency", 3, "--json")
    until(lambda: model.in_flight == 3)
    suite.send_signal(signal.SIGINT)
    until(lambda: "Ctrl-C again" in suite.err.read_text())
    model.open.set()

    assert suite.wait(60) == 3
    report = json.loads(suite.out.read_text())
    assert (report["status"], report["graded"]) == ("paused", 3)
    assert f"machine resume {report['job']}" in suite.err.read_text()
    assert project.json("resume", report["job"])["graded"] == len(model.requests) == 10


def test_an_embedded_suite_can_be_cancelled_from_another_terminal_and_takes_only_its_own_job(project, model):
    project.machine(cases=10)
    project.machine("other")
    model.open.clear()
    suite = project.spawn("suite", "m", "--concurrency", 2)
    until(lambda: model.in_flight == 2)
    job = project.json("jobs")[0]["job"]
    assert project.json("suite", "other", "--harness", "echo")["graded"] == 4
    assert project.json("cancel", job)["status"] == "cancelled"
    model.open.set()
    assert suite.wait(60) == 3
    assert len(model.requests) == 2
