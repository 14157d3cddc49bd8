"""An Inspect task runs on a team's workers, which have none of its files."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from tests.support.inspect_tasks import PYTHON, solver_and_judge, write_tasks
from tests.support.project import CALL_COST, worker_pids
from tests.support.waiting import until

pytestmark = pytest.mark.thorough

SAMPLES, CALLS = 24, 3
TASK = f"""
import asyncio, os, pathlib

@solver
def waits(folder):
    async def solve(state, generate):
        pathlib.Path(folder, f"{{state.sample_id}} {{os.getpid()}} {{os.getppid()}}").touch()
        while not pathlib.Path(folder, "over").exists():
            await asyncio.sleep(0.05)
        return state
    return solve

@task
def added(folder):
    return Task(sums({SAMPLES}), solver=[use_tools(add()), generate(), waits(folder)], scorer=model_graded_qa())
"""


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_it_goes_on_through_a_spent_budget_and_a_killed_worker_and_the_ledger_is_the_bill(project, model, start_team):
    """The worker is killed between calls, while its samples wait. So no call's cost has to be estimated."""
    hold = project.root.parent / "hold"
    hold.mkdir()
    file = write_tasks(project, TASK)
    model.script = solver_and_judge
    project.write("machine.toml", project.read("machine.toml") + '[prices."weak"]\ninput = 1\noutput = 2\n')
    project.json("new", "added", "--inspect", file, "-T", f"folder={hold}", "--python", PYTHON)
    project.edit("machines/added/machine.py", "    name=", "    max_output_tokens=50,\n    name=")
    team = start_team(MACHINE_LEASE_SECONDS="3")
    victim, _ = team.start_workers(2, "--slots", 4, "--processes", 1)

    (hold / "over").touch()
    paused = project.json("suite", "added", "--model", "weak", "--map", "grader=m", "--budget", 0.004, code=3)
    assert project.json("jobs")[0]["reason_code"] == "job_budget" and 0 < paused["graded"] < 8

    for mark in hold.iterdir():
        mark.unlink()
    job = project.json("resume", paused["job"], "--budget", 1, "--detach")["job"]
    until(lambda: len(list(hold.iterdir())) == 8)
    (worker,) = worker_pids(victim)
    its_own = {int(one.name.split()[1]) for one in hold.iterdir() if one.name.endswith(f" {worker}")}
    until(lambda: team.scalar("select count(*) from reservations") == 0)
    for process in (victim.pid, worker):
        os.kill(process, signal.SIGKILL)
    until(lambda: not any(map(is_alive, its_own)))
    (hold / "over").touch()
    until(lambda: project.json("jobs")[0]["status"] == "done")
    report = project.json("watch", job)

    assert (report["graded"], report["metrics"]["model_graded_qa/accuracy"], len(its_own)) == (SAMPLES, 0.5, 1)
    assert len(model.billed) == SAMPLES * CALLS
    assert project.json("jobs")[0]["spent"] == len(model.billed) * CALL_COST
    assert team.scalar("select sum(amount) from ledger") == len(model.billed) * CALL_COST
