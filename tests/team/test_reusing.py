"""--reuse over HTTP, with PostgreSQL and real workers."""

import signal

import pytest

from tests.support.project import CALL_COST, JUDGED


@pytest.mark.thorough
def test_a_member_reuses_another_s_runs_unless_the_workers_have_changed(project, model, start_team):
    team = start_team()
    workers = team.start_workers(2, "--slots", 4)
    project.machine(evaluator=JUDGED, cases=8)
    first = project.json("suite", "m", "--trials", 3, **team.member("ada"))["job"]
    project.machine(evaluator=JUDGED, cases=13)
    assert f"24 of these runs are in job {first}" in project("suite", "m", "--trials", 4, "--dry-run").err
    done = project.json("suite", "m", "--trials", 4, "--reuse", first, **team.member("ben"))
    assert (done["graded"], done["reused"], done["spent"]) == (52, 24, 56 * CALL_COST)
    assert team.scalar("SELECT sum(spent) FROM tasks") == len(model.billed) * CALL_COST == 104 * CALL_COST
    assert project.json("grade", "m", "--all")["planned"] == 52

    for worker in workers:
        worker.send_signal(signal.SIGTERM)
        worker.wait(60)
    waiting = project.json("suite", "m", "--reuse", done["job"], "--detach")["job"]
    assert "is still running" in project("suite", "m", "--reuse", waiting).err
    team.start_workers(1, MACHINE_RUN_TIMEOUT="60")
    changed = project.json("watch", waiting)
    assert (changed["graded"], changed["reused"], changed["not_reused"]) == (13, 0, {"MACHINE_RUN_TIMEOUT differs": 13})
