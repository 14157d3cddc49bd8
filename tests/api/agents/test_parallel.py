"""An agent that makes its calls side by side."""

import threading

import pytest

from tests.support.agents import bill, runs_of, with_agent
from tests.support.model_server import say
from tests.support.project import CALL_COST
from tests.support.waiting import until

GATHERS = """
from concurrent.futures import ThreadPoolExecutor

def answer(text):
    try:
        with ThreadPoolExecutor(16) as pool:
            return text if list(pool.map(ask, PARTS)) == PARTS else "Mixed up."
    except Exception:
        return "Sorry."

PARTS = [f"{part:02}" + " " * 40 for part in range(16)]
"""


@pytest.fixture(autouse=True)
def gathering(project):
    with_agent(project, GATHERS, "max_output_tokens=50", cases=1)


def test_sixteen_calls_are_in_flight_at_once_and_their_time_counts_once(project, model):
    together = threading.Barrier(16)
    model.script = lambda request: say(request.input) if together.wait(60) >= 0 else None
    report = project.json("suite", "m")
    assert (report["pass_rate"], project.json("jobs")[0]["spent"], bill(model)) == (1, *[16 * CALL_COST] * 2)
    requests = [one["request"] for one in runs_of(project)["c0"]["trajectory"] if one.get("request")]
    whole = max(one["ended"] for one in requests) - min(one["started"] for one in requests)
    assert report["model_seconds"] == pytest.approx(whole)


def test_the_cap_holds_and_ends_the_run_and_resuming_pays_only_for_the_rest(project, model):
    model.latency = 0.05
    project("suite", "m", "--budget", "0.002")
    (job,) = project.json("jobs")
    assert job["reason_code"] == "job_budget" and 8 * CALL_COST <= job["spent"] == bill(model) <= 10 * CALL_COST
    assert 1 < model.most_in_flight <= 9 and project.json("runs")[0]["status"] == "paused"

    report = project.json("resume", job["job"], "--budget", "1")
    assert (report["pass_rate"], report["symptoms"], len(model.requests)) == (1, {}, 16)
    assert report["agent_cost"] == project.json("jobs")[0]["spent"] == bill(model)


def test_a_kill_repeats_only_the_calls_in_flight(project, model):
    killed = threading.Event()
    model.script = lambda request: say(request.input) if int(request.input) >= 3 or killed.wait(60) else None
    suite = project.spawn("suite", "m")
    until(lambda: len(model.requests) == 16 and (runs := runs_of(project)) and len(runs["c0"]["trajectory"]) == 2 + 13)
    suite.kill()
    suite.wait()
    until(lambda: project.json("jobs")[0]["status"] == "paused")
    killed.set()

    assert project.json("resume", project.json("jobs")[0]["job"])["pass_rate"] == 1
    assert sorted(int(request.input) for request in model.requests[16:]) == [0, 1, 2]
