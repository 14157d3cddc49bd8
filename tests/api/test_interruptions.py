"""An embedded suite that is killed, interrupted or cancelled."""

import json
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest

from tests.support.long_runs import outputs, stepping, write_machine
from tests.support.model_server import say
from tests.support.waiting import until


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


STEPS, RUNS = 12, 3


def held_at(step, model):
    """Every run's call at that step is kept in flight until the event is set."""
    go_on, script = threading.Event(), stepping(STEPS)
    model.script = lambda request: (len(request.tool_results) != step or go_on.wait(90)) and script(request)
    return go_on, lambda: sum(len(request.tool_results) == step for request in model.requests)


def assert_identical_to_an_unbroken_run(project, job):
    unbroken = project.json("suite", "m", "--limit", 1, "--budget", "none")["job"]
    (listing,) = outputs(project, unbroken)
    assert all(part in listing for part in ("./link l 777 deep/er", "./hard 2", "./pipe p", "./deep d 555", "  ./db"))
    assert outputs(project, job) == [listing] * RUNS


@pytest.mark.parametrize(("how", "repeats"), [(signal.SIGKILL, RUNS), (signal.SIGHUP, 0)])
def test_a_long_run_goes_on_from_its_last_step_in_the_same_sandbox(project, model, database_url, how, repeats):
    project.env["MACHINE_DATABASE_URL"] = database_url
    write_machine(project, RUNS, STEPS)
    go_on, held = held_at(9, model)
    suite = project.spawn("suite", "m", "--budget", "none")
    until(lambda: held() == RUNS)
    under_way = project.json("show", project.json("runs", "--status", "running")[0]["id"])
    assert len(under_way["run"]["trajectory"]) == 2 + 2 * 9

    children = psutil.Process(suite.pid).children(recursive=True)
    suite.send_signal(how)
    until(lambda: suite.poll() is not None or "Pausing" in suite.err.read_text())
    suite.send_signal(how)  # a closing terminal sends it twice
    if how == signal.SIGKILL:  # Its worker outlives it for a moment, in which it could still store the replies.
        assert psutil.wait_procs(children, timeout=60)[1] == []
    go_on.set()
    suite.wait(60)
    (job,) = project.json("jobs", "--status", "paused")
    assert [run["status"] for run in project.json("runs")] == ["paused"] * RUNS
    assert project.json("resume", job["job"])["passed"] == RUNS
    assert len(model.requests) == RUNS * (STEPS + 2) + repeats
    assert_identical_to_an_unbroken_run(project, job["job"])


@pytest.mark.thorough
def test_so_it_does_when_a_celery_worker_is_killed_or_its_terminal_closes(project, model, start_team):
    write_machine(project, RUNS, STEPS)
    team = start_team()
    job = project.json("suite", "m", "--budget", "none", "--detach")["job"]
    for step, how in ((4, signal.SIGKILL), (9, signal.SIGHUP)):
        go_on, held = held_at(step, model)
        (worker,) = team.start_workers(1)
        until(lambda held=held: held() == RUNS)
        worker.send_signal(how)
        until(lambda: all(one.draining for one in team.workers()))
        go_on.set()
        worker.wait(60)
    team.start_workers(1)
    assert project.json("watch", job)["passed"] == RUNS
    assert len(model.requests) == RUNS * (STEPS + 2) + RUNS
    assert_identical_to_an_unbroken_run(project, job)


def test_storing_a_run_s_steps_takes_room_in_proportion_to_the_run(project, model):
    project.machine(
        code='@tool\ndef read() -> str:\n    return "x" * 5000', settings="tools=[read], max_steps=99", cases=1
    )
    model.script = lambda request: (len(request.tool_results) == 59 and model.open.clear()) or say(calls=[("read", {})])
    project.spawn("suite", "m", "--budget", "none")
    until(lambda: len(model.requests) == 61)
    with closing(sqlite3.connect(project.root / ".machine/store.db")) as store:
        steps, size = store.execute("SELECT count(*), sum(length(body)) FROM steps").fetchone()
    assert (steps, size < 60 * 6500) == (119, True)


def test_whoever_waits_on_a_stopped_process_is_told_which(project):
    project.machine()
    project.json("jobs")
    holding = (
        "import os, signal; from machine_workers.store.database.connection import Database\n"
        "with Database('sqlite:///.machine/store.db').write(): os.kill(os.getpid(), signal.SIGSTOP)"
    )
    with subprocess.Popen([sys.executable, "-c", holding], cwd=project.root) as holder:
        try:
            until(lambda: psutil.Process(holder.pid).status() == psutil.STATUS_STOPPED)
            suite = project.spawn("suite", "m")
            until(lambda: f"kill -CONT {holder.pid}" in suite.err.read_text())
        finally:
            holder.send_signal(signal.SIGCONT)
    assert suite.wait(60) == 0
