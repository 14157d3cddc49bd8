"""Agents that write and run code, on sandbox workers. `make prove-coding` runs these at full size."""

import time
from contextlib import suppress

import psutil
import pytest

from tests.support.humaneval import humaneval_cases
from tests.support.model_server import say

FULL = [pytest.mark.slow, pytest.mark.timeout(3600)]


def coder(cases, files_to_write):
    """A script that writes some files with `dev`'s real tools, runs the tests, and reports."""
    by_input = {case["input"].strip(): case for case in cases}

    def script(request):
        if request.tool_results:
            return "Done, and the tests pass."
        case = by_input[request.input.strip()]
        writes = [("write_file", {"path": path, "content": text}) for path, text in files_to_write(case).items()]
        test = " ".join([case["test"]["command"], *case["test"]["args"]])
        return say(calls=[*writes, ("run_command", {"command": test})])

    return script


def gutted_tests(case):
    passing = "import unittest\nclass Test(unittest.TestCase):\n    def test(self):\n        pass\n"
    return dict.fromkeys({*case["files"], *case["hidden"]} - {*case["solution"]}, passing)


@pytest.mark.parametrize("size", [2, pytest.param(164, marks=FULL)])
@pytest.mark.thorough
def test_humaneval_across_two_sandbox_workers(project, model, start_team, data, size):
    cases = humaneval_cases(data)[:size]
    file = project.write("humaneval.json", cases)
    project.ship("dev")
    team = start_team(MACHINE_COMMAND_SLOTS="1")
    team.start_workers(2, "--queues", "sandbox,control", "--slots", 1 if size == 2 else 8)

    checked = project.json("check-cases", "--cases", file)
    assert (checked["checked"], checked["kept"], checked["discarded"]) == (size, size, [])
    assert team.scalar("SELECT count(DISTINCT worker) FROM tasks WHERE name = 'case_check'") == 2

    suite = ["suite", "dev", "--cases", file, "--model", "m", "--budget", 10]
    model.script = coder(cases, lambda case: case["solution"])
    solved = project.json(*suite)
    assert solved["passed"] == size
    model.script = coder(cases, gutted_tests)
    cheated = project.json(*suite)
    assert (cheated["graded"], cheated["passed"], cheated["criteria"]["works"]) == (size, 0, 0)

    shown = "".join(str(request.body) for request in model.requests[-2 * size :])
    assert "def check(candidate)" not in shown
    for job, works in ((solved["job"], 1), (cheated["job"], 0)):  # graded again, from what the run left
        run = project.json("runs", "--job", job)[0]["id"]
        assert project.json("eval", "dev", run)["scores"]["works"]["value"] == works


@pytest.mark.parametrize(
    "size", [{"cases": 6, "slots": ["--slots", 6]}, pytest.param({"cases": 64, "slots": []}, marks=FULL)]
)
@pytest.mark.thorough
def test_trials_wait_for_the_model_together_and_for_the_cores_in_turn(project, model, start_team, size):
    project.ship("dev")
    file = project.write("many.json", [{"input": f"Wait {n}.", "files": {"a.txt": ""}} for n in range(size["cases"])])
    (worker,) = start_team(MACHINE_COMMAND_SLOTS="2").start_workers(1, "--queues", "sandbox,control", *size["slots"])
    model.latency = 2
    model.script = lambda r: "Done." if r.tool_results else say(calls=[("run_command", {"command": "sleep 0.4"})])

    job = project.json("suite", "dev", "--cases", file, "--model", "m", "--budget", "none", "--detach")["job"]
    most_commands = 0
    while len(model.requests) < 2 * size["cases"]:
        most_commands = max(most_commands, sleeping_under(worker))
    assert project.json("watch", job)["graded"] == size["cases"]
    print(f"{model.most_in_flight} trials in flight, and {most_commands} commands at once.")
    assert most_commands == 2
    assert model.most_in_flight >= min(32, size["cases"])


def sleeping_under(worker):
    """Found in one pass, then confirmed to be alive at the same moment."""
    time.sleep(0.03)
    found = []
    for child in psutil.Process(worker.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (child.name() == "sleep")
    return sum(child.is_running() for child in found)
