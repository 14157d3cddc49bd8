"""`machine optimize --strategy gepa`, through the real library."""

import json
import re
import threading
from collections import Counter

import pytest

from tests.support.waiting import until

GEPA = ["optimize", "m", "--strategy", "gepa", "--rollouts", 90]
TOPICS = ("ants", "bees", "cats")


def is_reflection(request):
    return request.system.startswith("You improve")


def script(request):
    """The agent knows the topics that its instructions name, and the reflecting model adds one that failed."""
    if not is_reflection(request):
        return request.input if request.input.split()[0] in request.system else "No."
    present = re.search(r"<present-instructions-\w+>\n(.*)\n", request.input)[1]
    missing = min(topic for topic in re.findall(r"\] (\w+) \d", request.input) if topic not in present)
    return f"<instructions>{present} Mind {missing}.</instructions>"


def write_animals(project):
    project.machine(cases=[*(f"{topic} {n}" for topic in TOPICS for n in range(3)), "ants 100 in secret"])
    project.write("machines/m/holdout.json", [f"{topic} {n} in secret" for topic in TOPICS for n in range(100, 105)])


@pytest.fixture
def animals(project, model):
    write_animals(project)
    model.script = script


def test_it_builds_on_its_candidates_and_the_winner_is_measured_afresh(project, model, animals):
    project.json("run", "m", "bees, please")
    project.json("mark", project.json("runs")[0]["id"], "correct", "Buzz, and so on.")
    report = project.json(*GEPA)

    assert (report["verdict"], report["kept"], report["training"]["difference"]) == ("better", True, 1)
    assert [(one["parent"], round(one["mean"] * 3)) for one in report["rounds"]] == [(0, 1), (1, 2), (2, 3)]
    assert all(topic in project.read("machines/m/instructions.md") for topic in TOPICS)
    reflections = [request.input for request in model.requests if is_reflection(request)]
    assert all("Check same gave 0" in one and "Buzz, and so on." in one for one in reflections)
    assert len(model.requests) == 1 + report["rollouts"] + len(reflections) + 2 * 9 + 2 * 15
    assert re.search(r"^\s*└ 1 .*\n\s*  └ 2 .*\n\s*    └ 3 ", project("watch", report["job"]).out, re.M)


def test_a_rewrite_that_pastes_a_case_is_never_run_and_the_rollouts_end_the_search(project, model, animals):
    project.machine(cases=[f"a question that is number {n}" for n in range(4)])

    def pasting(request):
        case = re.search(r"a question that is number \d", request.input)[0]
        return f"<instructions>Answer {case}.</instructions>" if is_reflection(request) else "No."

    model.script = pasting
    report = project.json("optimize", "m", "--strategy", "gepa", "--rollouts", 10, code=1)
    assert 10 <= report["rollouts"] < 10 + 3
    assert {"it quotes the case" in one["problem"] for one in report["rounds"]} == {True}
    assert {request.system for request in model.requests if not is_reflection(request)} == {"Repeat the input."}


@pytest.mark.thorough
def test_killed_midway_it_repeats_no_call_and_no_reflection_holds_held_out_text(project, model, animals):
    whole = project.json(*GEPA)
    calls = Counter(
        json.dumps([request.system, request.input]) for request in model.requests if not is_reflection(request)
    )
    reflections = len(model.requests) - calls.total()
    project.write("machines/m/instructions.md", "Repeat the input.")
    model.requests.clear()
    held, killed = threading.Event(), threading.Event()

    def hold(request):
        if request.system.count("Mind") == 2 and not held.is_set():
            held.set()
            killed.wait()
        return script(request)

    model.script = hold
    process = project.spawn(*GEPA, "--concurrency", 1)
    until(held.is_set)
    process.kill()
    process.wait()
    killed.set()
    unanswered = model.requests.pop()

    resumed = project.json("resume", project.json("jobs")[0]["job"])
    assert not is_reflection(unanswered)
    assert (resumed["rounds"], resumed["rollouts"]) == (whole["rounds"], whole["rollouts"])
    again = [json.dumps([request.system, request.input]) for request in model.requests if not is_reflection(request)]
    assert (Counter(again), len(model.requests) - len(again)) == (calls, reflections)
    assert not any("secret" in json.dumps(request.body) for request in model.requests if is_reflection(request))
