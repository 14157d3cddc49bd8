"""An embedded job's worker processes: how many there are, what ends one, and that none is left behind."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest

from machine_workers.runtime.pool import usable_cores
from tests.support.project import CALL_COST, worker_pids
from tests.support.waiting import until

NOTES_ITS_PROCESS = """
    import os

    log = open("pids", "a")

    def grade(run):
        log.write(f"{os.getpid()}\\n")
        return True
"""
MISBEHAVES = """
    import os, re, time
    from pathlib import Path

    def grade(run):
        Path(f"{run.input} began").touch()
        if run.input == "backtracks":
            re.match("(a+)+b", "a" * 99)
        if run.input == "sleeps":
            time.sleep(3600)
        if run.input == "crashes":
            os._exit(7)
        if run.input == "is slow at first" and not Path("was slow").exists():
            Path("was slow").touch()
            time.sleep(3600)
        return True
"""
CHECKED = '{"ok": check("ok", grade)}'


def ended(process, code=0):
    assert process.wait(120) == code
    return json.loads(process.out.read_text())


def are_gone(processes):
    return not psutil.wait_procs(processes, 0)[1] or all(
        one.status() == "zombie" for one in processes if one.is_running()
    )


@pytest.mark.parametrize(
    ("cases", "options", "processes"), [(8, [], 1), (8, ["--processes", 3], 3), (256, [], min(usable_cores(), 4))]
)
def test_a_job_s_size_or_its_option_decides_how_many_share_its_trials(project, model, cases, options, processes):
    """The check's file is never closed, so this also shows that a worker ends as a program does."""
    project.machine(code=NOTES_ITS_PROCESS, evaluator=CHECKED, cases=cases)
    model.open.clear()
    suite = project.spawn("suite", "m", "--budget", "none", "--json", *options)
    until(lambda: model.in_flight == min(cases, 64))
    workers, tree = worker_pids(suite), psutil.Process(suite.pid).children(recursive=True)
    model.open.set()
    assert ended(suite)["passed"] == len(model.requests) == cases
    graded_by = Counter(map(int, project.read("pids").split()))
    assert (set(graded_by), len(workers), graded_by.total()) == (workers, processes, cases)
    assert not any(one.is_running() for one in tree)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("backtracks", "ok: The grader ran for more than 1.5 s."),
        ("sleeps", "ok: The grader ran for more than 1.5 s."),
        ("crashes", "the grader of ok crashed its worker, and then a process of its own (exit code 7)"),
    ],
)
def test_a_grader_that_never_returns_leaves_only_its_own_run_ungraded(project, model, case, cause, monkeypatch):
    monkeypatch.chdir(project.root)  # The grader leaves files where it runs.
    project.machine(code=MISBEHAVES, evaluator='{"ok": check("ok", grade), "good": judge()}', cases=[case, "a", "b"])
    report = ended(project.spawn("suite", "m", "--json", "--concurrency", 1, MACHINE_GRADER_TIMEOUT="1.5"), code=3)
    assert (report["status"], report["passed"], report["errors"], report["mean"]) == ("done", 2, 1, 1)
    assert cause in next(iter(report["error_causes"]))
    assert [request.input for request in model.agent_requests].count(case) == 1

    calls = len(model.requests)
    project.edit("machines/m/machine.py", f'"{case}"', '"nothing"')
    assert project.json("resume", report["job"], "--regrade")["passed"] == 3
    assert len(model.requests) == calls


def test_a_grader_that_was_only_slow_beside_others_gives_its_score(project, model):
    project.machine(
        code=MISBEHAVES, evaluator='{"ok": check("ok", grade), "good": judge()}', cases=["is slow at first"]
    )
    report = ended(project.spawn("suite", "m", "--json", MACHINE_GRADER_TIMEOUT="1.5"))
    assert (report["passed"], report["spent"]) == (1, 2 * CALL_COST)


def test_a_killed_worker_is_replaced_and_the_job_goes_on(project, model):
    project.machine(cases=12)
    model.open.clear()
    suite = project.spawn("suite", "m", "--processes", 2, "--concurrency", 4, "--json")
    until(lambda: model.in_flight == 4)
    os.kill(worker_pids(suite).pop(), signal.SIGKILL)
    until(lambda: len(model.requests) == 6)
    model.open.set()
    assert ended(suite)["passed"] == 12
    assert len(project.json("ledger", "--estimates")) == 2


def test_a_command_ends_although_its_worker_outlived_the_supervisor_by_a_moment(project):
    project.machine(code=MISBEHAVES, evaluator=CHECKED, cases=["backtracks"])
    no_signal = "import ctypes\nctypes.CDLL.prctl = lambda *arguments: None"  # The kernel will not end the worker.
    suite = project.spawn("suite", "m", PYTHONPATH=str(project.write("site/sitecustomize.py", no_signal).parent))
    until((project.root / "backtracks began").exists)
    (supervisor,) = psutil.Process(suite.pid).children()
    (worker,) = supervisor.children()
    try:
        supervisor.kill()
        until(lambda: project.json("jobs")[0]["status"] == "paused")
    finally:
        worker.kill()
    assert suite.wait(30) == 3


@pytest.mark.parametrize("victim", ["the command", "its supervisor", "Ctrl-C twice"])
def test_no_process_is_left_behind_not_even_one_that_a_check_has_seized(project, victim):
    project.machine(code=MISBEHAVES, evaluator=CHECKED, cases=["backtracks"])
    suite = project.spawn("suite", "m", "--processes", 2)
    until((project.root / "backtracks began").exists)
    command = psutil.Process(suite.pid)
    tree = command.children(recursive=True)
    assert len(tree) == 3
    if victim == "Ctrl-C twice":
        command.send_signal(signal.SIGINT)
        until(lambda: "Ctrl-C again" in suite.err.read_text())
        command.send_signal(signal.SIGINT)
    else:
        (command if victim == "the command" else command.children()[0]).kill()
    assert suite.wait(60) == (-signal.SIGKILL if victim == "the command" else 3)
    until(lambda: are_gone(tree), seconds=10)
    assert [job["status"] for job in project.json("jobs")] == ["paused"]
    assert "Traceback" not in suite.err.read_text()


def test_a_program_s_jobs_see_its_path_and_its_variables_as_they_are_at_each_job(project):
    project.write("library/own_helper.py", "import os\ndef wanted(): return os.environ['WANTED'] == 'yes'")
    project.machine(code="import own_helper", evaluator='{"ok": check("ok", lambda run: own_helper.wanted())}')
    program = """
        import os, sys
        from machine_api import load
        sys.path.append("library")
        for os.environ["WANTED"] in ("no", "yes"):
            print(load("m").suite().wait().mean)
    """
    command = [sys.executable, project.write("program.py", program)]
    variables = os.environ | {"MACHINE_PROCESSES": ""}
    ran = subprocess.run(command, cwd=project.root, env=variables, capture_output=True, text=True, check=False)
    assert (ran.stdout.split(), ran.stderr) == (["0.0", "1.0"], "")


def test_a_command_that_follows_a_team_s_job_keeps_no_other_process(project, start_team):
    start_team()
    project.machine()
    process = project.spawn("suite", "m")
    until(lambda: "no worker serves" in process.err.read_text())
    assert psutil.Process(process.pid).children() == []
