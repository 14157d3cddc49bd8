"""What a budget buys, and how it holds when a provider does not keep to the output cap."""

import pytest

from tests.support.model_server import HANG_UP, say

THINK = '@tool\ndef think() -> str:\n    return "x" * 4000'


def priced(project, model, input, output):
    prices = f'[prices."m"]\ninput = {input}\noutput = {output}'
    project.write("machine.toml", f'[defaults]\nbase_url = "{model.url}"\ntrials = 1\n{prices}')


@pytest.mark.parametrize(("settings", "quick_every"), [("", 0), (", max_output_tokens=500", 0), ("", 3)])
def test_a_budget_buys_finished_runs_and_says_early_that_it_will_not_do(project, model, settings, quick_every):
    """Runs of 20 steps cost about $0.80. Some quick ones, which end first, must not make the rest look cheap."""

    def script(request):
        usage = {"prompt_tokens": int(request.headers["content-length"]) // 4, "completion_tokens": 500}
        is_quick = quick_every and int(request.input.split()[1]) % quick_every == 0
        is_done = is_quick or len(request.tool_results) == 19
        return say(request.input, calls=[] if is_done else [("think", {})], usage=usage)

    project.machine(code=THINK, settings=f"tools=[think]{settings}", cases=100)
    priced(project, model, input=3, output=15)
    model.script, model.latency = script, 0.01
    result = project("suite", "m", "--budget", 20, "--json")

    report, runs = result.json, project.json("runs", "--limit", 100)
    assert (result.code, report["reason_code"]) == (3, "job_budget")
    assert 0.75e9 < max(run["cost"] for run in runs) < 0.85e9
    assert 0.8 * 20e9 <= sum(run["cost"] for run in runs if run["status"] == "graded") <= report["spent"] <= 20e9
    assert "so the job will pause before its end" in result.err


def test_the_cap_holds_when_a_provider_bills_past_the_output_cap(project, model, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine(cases=64, settings="max_output_tokens=256")
    priced(project, model, input=0, output=54)
    model.script = lambda request: say(request.input, usage={"prompt_tokens": 5, "completion_tokens": 8000})
    model.latency = 0.05
    job = project.json("suite", "m", "--budget", 2, code=3)
    assert 1 < job["spent_usd"] <= 2
    assert "bills past the output cap" in job["reason"]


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
