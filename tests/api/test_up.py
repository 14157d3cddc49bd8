"""`machine up`, with real Redis, workers and Flower."""

import signal
import stat

import httpx
import psutil
import pytest

from tests.support.team import Up
from tests.support.waiting import free_port, until


@pytest.mark.thorough
def test_machine_up_shows_trials_in_flower_restarts_a_worker_and_stops_whole(project, model):
    project.machine()
    up = Up(project, "--workers", 1, "--processes", 1)
    assert stat.S_IMODE((project.root / ".machine/up.json").stat().st_mode) == 0o600
    assert "already running" in project("up", "--port", free_port()).err

    model.open.clear()
    job = project.json("suite", "m", "--budget", 10, "--detach")["job"]
    password = project.read(".machine/flower-password")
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

    children = psutil.Process(up.process.pid).children(recursive=True)
    up.process.send_signal(signal.SIGINT)
    assert up.process.wait(60) == 0
    assert not any(child.is_running() and child.status() != "zombie" for child in children)
    assert project.json("status", job)["status"] == "done"  # embedded again, on the same store
