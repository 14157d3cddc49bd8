"""--tier flex pays what each reply says, and the provider's queue is never held against an agent."""

import csv
import json
import time
from contextlib import closing

import pytest

import machine_api
from machine_core.agents.registry import AGENTS
from tests.support import inspect_tasks
from tests.support.agents import with_agent
from tests.support.all_formats import KEY, PRICES, bill, speaking
from tests.support.model_server import Reply, error, refuse
from tests.support.project import CALL_COST, JUDGED
from tests.support.services import point_at

NO_ROOM = error(429, "Try again later.", type="resource_unavailable", code="rate_limit_exceeded")
HALF = CALL_COST // 2
IMPATIENT = {f"MACHINE_{name}_TIMEOUT": "0.5" for name in ("CALL", "RUN", "TASK")}
GIVES_UP = """
def answer(text):
    import socket
    socket.setdefaulttimeout(0.5)
    return ask(text, service_tier="auto")
"""


def repeat(asked):
    said = asked.items[-1]["content"]
    return json.dumps({"reason": "So.", "score": 1}) if "You grade one run" in asked.text else said


def at_flex(answer):
    return lambda asked: (asked.tier and answer(asked)) or repeat(asked)


def slowly(asked):
    time.sleep(1.5)


def tiers(model):
    return [request.body.get("service_tier") for request in model.requests]


@pytest.fixture(autouse=True)
def service(project, model):
    project.env |= {"OPENAI_API_KEY": KEY}
    speaking(model, repeat)


@pytest.fixture(params=["chat", "responses"])
def either_format(request, project, model, monkeypatch):
    if request.param == "responses":
        point_at(model, monkeypatch)
        project.write("machine.toml", f'project = "test"\n[defaults]\nharness = "openai"\ntrials = 1\n{PRICES}')


def test_the_agent_and_its_judge_pay_half_and_have_no_latency(project, model, either_format, tmp_path):
    project.machine(evaluator=JUDGED, cases=2)
    report = project.json("suite", "m", "--tier", "flex", "--out", tmp_path / "r.csv", "--junit", tmp_path / "r.xml")
    assert (report["pass_rate"], report["agent_cost"], report["judge_cost"]) == (1, 2 * HALF, 2 * HALF)
    assert report["saved"] == {"flex": 4 * HALF} and project.json("jobs")[0]["spent"] == bill(model)["m"] == 4 * HALF
    assert (report["latency_median"], report["model_seconds"], report["untimed"]) == (None, 0, 2)
    assert {row["seconds"] for row in csv.DictReader((tmp_path / "r.csv").read_text().splitlines())} == {""}
    assert "time=" not in (tmp_path / "r.xml").read_text()
    assert project.json("suite", "m", "--dry-run")["seconds"] is None


def test_a_call_that_is_served_at_the_default_tier_pays_in_full(project, model):
    speaking(model, at_flex(lambda asked: asked.body.update(service_tier="default")))
    project.machine(cases=1)
    report = project.json("suite", "m", "--tier", "flex")
    assert (report["agent_cost"], report["saved"], report["untimed"]) == (CALL_COST, {}, 1)


@pytest.mark.parametrize("refusal", [NO_ROOM, refuse(408)])
def test_calls_that_are_turned_away_fall_back_and_start_no_outage(project, model, refusal):
    speaking(model, at_flex(lambda asked: refusal))
    project.machine(cases=8)
    report = project.json("suite", "m", "--tier", "flex", MACHINE_FIRST_BACKOFF="1000")
    assert (report["pass_rate"], report["agent_cost"], bill(model)["m"]) == (1, 8 * CALL_COST, 8 * CALL_COST)
    assert sorted(tiers(model)) == ["default"] * 8 + ["flex"] * 8


def test_a_true_rate_limit_is_waited_out_at_the_cheaper_tier(project, model):
    limits = iter([error(429, "Rate limit reached for m.", code="rate_limit_exceeded")])
    speaking(model, at_flex(lambda asked: next(limits, None)))
    project.machine(cases=1)
    assert project.json("suite", "m", "--tier", "flex")["agent_cost"] == HALF and tiers(model) == ["flex"] * 2


def test_a_model_that_refuses_the_tier_pauses_the_job_unpaid(project, model):
    speaking(model, at_flex(lambda asked: refuse(400, "Invalid service_tier argument")))
    project.machine(cases=1)
    assert "has no flex tier" in project("suite", "m", "--tier", "flex").out and not model.billed


def test_no_time_limit_ends_a_wait(project, model):
    def look_first(asked):
        return "m 0" if asked.results else slowly(asked) or ("look", {})

    speaking(model, look_first)
    project.machine(code='@tool\ndef look() -> str:\n    "Look."\n    return ""', settings="tools=[look]", cases=1)
    report = project.json("suite", "m", "--tier", "flex", **IMPATIENT)
    assert (report["pass_rate"], report["stop_reasons"], report["agent_cost"]) == (1, {"finished": 1}, 2 * HALF)


def test_an_agent_whose_client_gives_up_on_the_wait_gets_its_reply_and_pays_once(project, model):
    speaking(model, at_flex(slowly))
    with_agent(project, GIVES_UP, cases=1)
    report = project.json("suite", "m", "--tier", "flex", MACHINE_CALL_TIMEOUT="0.5")
    assert (report["pass_rate"], report["agent_cost"], tiers(model)) == (1, HALF, ["flex"])


def test_a_stream_falls_back_even_once_it_has_begun(project, model, either_format, monkeypatch):
    events = [{"type": "response.created", "response": {}}, NO_ROOM.body]
    stream = Reply(
        "".join(f"data: {json.dumps(one)}\n\n" for one in events), 200, {"Content-Type": "text/event-stream"}
    )
    refusals = iter([stream])
    speaking(model, at_flex(lambda asked: next(refusals, None)))
    project.machine()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with machine_api.connect(workspace=project.root) as connection:
        runs = [connection.load("m").run("Hi.", tier="flex").wait() for _ in range(2)]
    assert [(run.output, run.cost) for run in runs] == [("Hi.", CALL_COST), ("Hi.", HALF)]
    assert all(request.body["stream"] for request in model.requests)


@pytest.mark.thorough
def test_an_inspect_task_pays_half(project, model):
    speaking(model, lambda asked: "1")
    task = "@task\ndef one():\n    return Task(sums(2), solver=generate(), scorer=match())"
    with closing(AGENTS["inspect"]):
        file = inspect_tasks.write_tasks(project, task)
        report = inspect_tasks.suite(project, file, "--model", "m", "--tier", "flex")
    assert (report["pass_rate"], report["agent_cost"], report["saved"]) == (0.5, 2 * HALF, {"flex": 2 * HALF})


def test_a_check_on_the_time_gives_no_score(project):
    project.machine(evaluator='{"quick": check("quick", lambda run: run.seconds < 60)}', cases=1)
    assert project("suite", "m", "--tier", "flex").code
    run = project.newest_run()["summary"]
    assert run["score"] is None and "reads the run's time" in run["error"]


def test_runs_that_were_not_made_are_valued_at_the_listed_price_even_after_reused_ones(project):
    project.machine(evaluator=JUDGED, cases=100)
    first = project.json("suite", "m", "--tier", "flex", "--precision", 0.2)
    again = project.json("suite", "m", "--precision", 0.2, "--reuse", first["job"])
    assert again["reused"] == first["graded"] < 100
    assert again["saved"]["precision"] == first["saved"]["precision"] == (100 - first["graded"]) * 2 * CALL_COST


def test_a_resumed_job_keeps_its_tier(project, model):
    project.machine(cases=2)
    project("suite", "m", "--tier", "flex", "--budget", "0.000001")
    assert project.json("resume", project.json("jobs")[0]["job"], "--budget", 1)["saved"] == {"flex": 2 * HALF}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("suite --model deepseek:m", "deepseek:m cannot be called with --tier flex: deepseek has no flex tier"),
        ("suite --judge-model anthropic:m", "The judge anthropic:m cannot be called with --tier flex"),
        ("suite --judge-model anthropic:m --dry-run", "use --tier batch, or choose another with --judge-model"),
        ("propose --model large --margin 0.02", "Leave out --tier or --margin"),
    ],
)
def test_what_has_no_such_tier_is_refused_before_spending(project, model, arguments, said):
    project.machine(evaluator=JUDGED)
    project.write("machines/m/holdout.json", [{"id": f"h{n}", "input": f"held {n}"} for n in range(30)])
    command, *options = arguments.split()
    result = project(command, "m", *options, "--tier", "flex")
    assert result.code and said in " ".join(result.err.split()) and not model.requests
