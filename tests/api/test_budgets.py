"""What a budget buys, and how it holds when a provider does not keep to the output cap."""

import threading

import pytest

from machine_api.operations.suite import RunSuite
from machine_workers.store.scheduling import progress
from tests.support.model_server import HANG_UP, say
from tests.support.waiting import until

THINK = '@tool\ndef think() -> str:\n    return "x" * 4000'


def priced(project, model, input, output):
    prices = f'[prices."m"]\ninput = {input}\noutput = {output}'
    project.write("machine.toml", f'[defaults]\nbase_url = "{model.url}"\ntrials = 1\n{prices}')


LOW_CAP = ", max_output_tokens=500"
STEPS = {"all": lambda case: 19, "most": lambda case: 19 * bool(case % 3), "some": lambda case: case * 7 % 20}


@pytest.mark.parametrize(
    ("settings", "long", "at_once"),
    [("", "all", 64), (LOW_CAP, "all", 64), ("", "most", 64), (LOW_CAP, "most", 256), (LOW_CAP, "some", 256)],
)
def test_a_budget_buys_finished_runs_and_says_early_that_it_will_not_do(project, model, settings, long, at_once):
    """Runs of 20 steps cost about $0.80. Some quick ones, which end first, must not make the rest look cheap."""

    def script(request):
        usage = {"prompt_tokens": int(request.headers["content-length"]) // 4, "completion_tokens": 500}
        is_done = len(request.tool_results) == STEPS[long](int(request.input.split()[1]))
        return say(request.input, calls=[] if is_done else [("think", {})], usage=usage)

    project.machine(code=THINK, settings=f"tools=[think]{settings}", cases=300)
    priced(project, model, input=3, output=15)
    model.script, model.latency = script, 0.01
    result = project("suite", "m", "--budget", 20, "--concurrency", at_once, "--json")

    report, runs = result.json, project.json("runs", "--limit", 300)
    assert (result.code, report["reason_code"]) == (3, "job_budget")
    assert 0.75e9 < max(run["cost"] for run in runs) < 0.85e9
    assert 0.8 * 20e9 <= sum(run["cost"] for run in runs if run["status"] == "graded") <= report["spent"] <= 20e9
    assert "so the job will pause before its end" in result.err


def test_the_default_budget_holds_back_a_cheap_job_only_until_its_first_reply(project, model, monkeypatch):
    def script(request):
        (go_on if request.tool_results or len(model.requests) > 7 else first_replies).wait(90)
        return say(request.input, calls=[] if len(request.tool_results) == 2 else [("think", {})])

    project.machine(code=THINK, settings="tools=[think]", cases=100)
    priced(project, model, input=0.25, output=2)
    model.script = script
    with project.client() as client:
        for has_stored_runs in (False, True):
            first_replies, go_on = threading.Event(), threading.Event()
            job = client.perform(RunSuite(name="m")).job
            if not has_stored_runs:
                until(lambda: model.in_flight == 7)
                assert "until openai:m has answered" in client.service.jobs.get(job).waiting
                with monkeypatch.context() as later:
                    later.setattr(progress, "_LONG_SILENCE", 0)
                    assert "the model has answered none" in client.service.jobs.get(job).waiting
                first_replies.set()
            until(lambda: model.in_flight >= 28)  # Their worst cases are half of the budget.
            waiting = until(lambda job=job: client.service.jobs.get(job).waiting)
            assert "Raise" not in waiting
            go_on.set()
            assert client.wait(job).finished == 100


def test_stored_runs_say_how_many_a_small_budget_can_finish(project, model):
    project.machine(code=THINK, settings="tools=[think], max_output_tokens=500", cases=40)
    priced(project, model, input=0, output=20)
    usage = {"prompt_tokens": 1, "completion_tokens": 500}
    model.script = lambda one: say(one.input, calls=[("think", {})] * (len(one.tool_results) < 9), usage=usage)
    project.json("suite", "m", "--limit", 2)
    assert project.json("suite", "m", code=3)["graded"] == 10  # Each costs $0.10, so nothing is wasted.


def test_one_member_s_hanging_first_call_stops_nobody_else(project, model, start_team):
    team, answer = start_team(), threading.Event()
    team.start_workers(1, "--processes", 1)
    project.json("budget", "set", 17)
    project.machine("long", code=THINK, settings="tools=[think], max_steps=5000", cases=2)
    project.machine("small", cases=20)
    model.script = lambda request: (request.input.startswith("small") or answer.wait(90)) and request.input
    project.json("suite", "long", "--budget", "none", "--detach", **team.member("ada"))
    until(lambda: model.in_flight)
    assert project.json("suite", "small", "--budget", 0.1, **team.member("ben"))["passed"] == 20
    assert model.in_flight == 2
    answer.set()


def test_the_cap_holds_when_a_provider_bills_past_the_output_cap(project, model, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine(cases=64, settings="max_output_tokens=256")
    priced(project, model, input=0, output=54)
    model.script = lambda request: say(request.input, usage={"prompt_tokens": 5, "completion_tokens": 8000})
    model.latency = 0.05
    job = project.json("suite", "m", "--budget", 2, code=3)
    assert 1 < job["spent_usd"] <= 2
    assert "bills past the output cap" in job["reason"]
    assert project.json("suite", "m", "--budget", 2, code=3)["spent_usd"] <= 2  # It now has stored runs to go by.


def test_a_provider_known_to_do_so_reserves_an_allowance_from_the_start(project, model):
    project.machine(cases=1, settings="max_output_tokens=256")
    priced(project, model, input=0, output=100)
    job = project.json("suite", "m", "--model", "x-ai/grok-4", "--price-as", "m", code=3)
    assert (job["reason_code"], model.requests) == ("job_budget", [])
    assert "up to $1.63" in job["reason"]


def test_a_job_s_estimates_are_corrected_at_once(project, model):
    project.machine(cases=3)
    seen = set()
    model.script = lambda request: request.input if request.input in seen else seen.add(request.input) or HANG_UP
    job = project.json("suite", "m")["job"]
    assert project.json("budget", "correct", "--job", job[:6], "0.001")["entries"] == 3
    assert project.json("status", job)["spent"] == 3 * 200_000 + 1_000_000
    assert project.json("ledger", "--estimates") == []
    assert "no estimate to correct" in project("budget", "correct", "--job", job, 0).err
    assert "Give either" in project("budget", "correct", "0.5").err
