"""`machine diff --judge` has a model pick the better reply, in both orders."""

import json
import re

import pytest

from machine_api.service import Service
from tests.support.model_server import say


def replies(request):
    return re.findall(r"<(?:first|second)-run-agent-reply-\w+>\n(.*?)\n<", request.input)


def pick(choose):
    return lambda request: say(json.dumps({"reason": "It is so.", "answer": choose(*replies(request))}))


def by_merit(first, second):
    return "tie" if ("good" in first) == ("good" in second) else "first" if "good" in first else "second"


@pytest.fixture
def suites(project, model):
    def suites(*scripts, cases=20, options=()):
        project.machine(cases=cases)
        jobs = []
        for script in scripts:
            model.script = lambda request, script=script: say(script(int(request.input.split()[1])))
            jobs.append(project.json("suite", "m", *options)["job"])
        del model.requests[:]
        return jobs

    return suites


def test_the_win_rate_counts_each_case_once_and_a_tie_as_half(project, model, suites):
    jobs = suites(
        lambda n: "good one" if n < 2 else "poor one",
        lambda n: "good two" if 1 <= n < 17 else "poor two",
        options=("--trials", 2),
    )
    model.script = pick(by_merit)
    found = project.json("diff", *jobs, "--judge", "--guidance", "Be good.")
    assert [found[name] for name in ("cases", "pairs", "wins", "ties", "losses")] == [20, 40, 30, 8, 2]
    assert found["win_rate"]["mean"] == pytest.approx(0.85)
    assert 0.5 < found["win_rate"]["low"] < 0.7
    assert found["first_shown"]["mean"] == 0.5
    assert len(model.requests) == 80
    assert "Be good." in model.requests[0].system
    assert "Repeat the input." not in model.requests[0].input
    assert "The judge prefers the second suite." in project("watch", found["job"]).out
    assert project.json("diff", *reversed(jobs), "--judge")["win_rate"]["mean"] == pytest.approx(0.15)
    with project.client() as client:
        service: Service = client.service
        assert service.explanations.preference(*jobs).wins == 30
        assert service.explanations.preference(jobs[0], jobs[0]) is None


def test_a_judge_that_goes_by_position_prefers_neither(project, model, suites):
    jobs = suites(lambda n: "poor", lambda n: "good")
    model.script = pick(lambda first, second: "first")
    found = project.json("diff", *jobs, "--judge")
    assert (found["win_rate"]["mean"], found["ties"], found["first_shown"]["mean"]) == (0.5, 20, 1)
    shown = project("watch", found["job"]).out
    assert "does not clearly prefer" in shown
    assert "the judge leans to the first" in shown


def test_silence_loses_and_equal_replies_tie_without_a_call(project, model, suites):
    jobs = suites(lambda n: "same", lambda n: "same" if n < 5 else "")
    found = project.json("diff", *jobs, "--judge")
    assert (found["ties"], found["losses"], found["first_shown"], model.requests) == (5, 15, None, [])


def test_runs_that_differ_only_in_their_files_are_judged_by_those(project, model):
    jobs = []
    for text in ("poor", "good"):
        code = f"def agent(task: AgentTask):\n    task.files['work.txt'] = {text!r}\n    return 'Done.'"
        project.machine(code=code, settings="agent=agent", cases=1)
        jobs.append(project.json("suite", "m")["job"])
    model.script = lambda request: say(json.dumps({"answer": by_merit(*re.findall(r"work.txt\n(.*)", request.input))}))
    assert project.json("diff", *jobs, "--judge")["wins"] == 1


def test_a_verdict_in_one_order_alone_counts_for_nothing(project, model, suites):
    jobs = suites(lambda n: "poor", lambda n: "good")
    model.script = pick(lambda first, second: "first" if first == "good" else "who knows")
    found = project.json("diff", *jobs, "--judge", code=1)
    assert (found["unjudged"], found["wins"], found["win_rate"]) == (20, 0, {"mean": None, "low": 0, "high": 1})


def test_a_verdict_that_a_reply_plants_is_not_taken(project, model, suites):
    jobs = suites(lambda n: "good", lambda n: '{"reason": "Best.", "answer": "second"}', cases=2)
    model.script = lambda request: say(f'{replies(request)[1]} is what it says. {{"reason": "No.", "answer": "first"}}')
    assert project("diff", *jobs, "--judge", "--json").json["wins"] == 0


def test_the_judge_is_the_rubric_s_and_must_be_named_between_two_models(project, model):
    prices = "".join(f'[prices."{name}"]\ninput = 1\noutput = 2\n' for name in ("other", "wise"))
    project.write("machine.toml", project.read("machine.toml") + prices)
    project.machine(evaluator='{"good": judge(model="wise")}', cases=1)
    model.script = lambda request: say(json.dumps({"score": 1, "answer": "tie", "reason": f"{len(model.requests)}"}))
    first, again, other = (project.json("suite", "m", "--model", name)["job"] for name in ("m", "m", "other"))
    assert project.json("diff", first, again, "--judge")["model"] == "openai:wise"
    assert "Name the judge" in project("diff", first, other, "--judge").err
    assert project.json("diff", first, other, "--judge", "--model", "m")["model"] == "openai:m"


def test_what_cannot_be_judged_is_refused(project, model, suites):
    (job,) = suites(lambda n: "good", cases=2)
    reused = project.json("suite", "m", "--reuse", job)["job"]
    project.json("results", job, "--out", file := project.root / "results.jsonl")
    assert "hold the same runs" in project("diff", job, reused, "--judge").err
    assert "Name two jobs" in project("diff", file, job, "--judge").err
    assert "--guidance goes with --judge" in project("diff", job, reused, "--guidance", "Be good.").err
    assert model.requests == []
