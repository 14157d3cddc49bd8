"""Faults that strike every call."""

import random
import threading
from contextlib import nullcontext

import pytest

from machine_api.operations.suite import RunSuite
from tests.support.model_server import HANG_UP, Reply, agreeable, error, refuse, say, verdict, within_window
from tests.support.project import CALL_COST, JUDGED
from tests.support.sandboxes import without_bubblewrap
from tests.support.waiting import until


@pytest.mark.parametrize("fault", [refuse(503), refuse(504), refuse(429), HANG_UP])
def test_an_outage_is_probed_with_one_call_shown_and_waited_out(project, model, fault):
    project.machine(cases=300)
    is_down = threading.Event()

    def script(request):
        if request.input == "m 100" and not went_down:
            went_down.append(is_down.set())
        return fault if is_down.is_set() else request.input

    went_down, model.script = [], script
    with project.client() as client:
        job = client.perform(RunSuite(name="m", budget="20", concurrency=32)).job
        until(lambda: "has been failing" in ((now := client.service.jobs.get(job)).waiting or "") and not now.in_flight)
        before, model.most_in_flight, model.latency = len(model.requests), 0, 0.05
        until(lambda: len(model.requests) >= before + 3)
        assert model.most_in_flight == 1
        is_down.clear()
        ended = client.wait(job)
    assert (ended.status, ended.finished, ended.errors) == ("done", 300, 0)
    assert ended.spent < 300 * CALL_COST + 80 * 17_000_000  # the calls in flight, and the probes


def test_an_outage_that_lasts_pauses_the_job(project, model):
    project.machine(evaluator=JUDGED, cases=20)
    model.script = lambda request: refuse(503, "Down.") if request.is_judge else request.input
    job = project.json("suite", "m", "--judge-model", "j", "--price-as", "m", code=3, MACHINE_OUTAGE_TIMEOUT="1")
    assert (job["reason_code"], job["errors"]) == ("outage", 0)
    assert all(part in job["reason"] for part in ("openai:j", "MACHINE_OUTAGE_TIMEOUT", "503: Down."))
    model.script = agreeable
    assert (project.json("resume", job["job"])["passed"], len(model.agent_requests)) == (20, 20)


def test_the_same_rejection_of_every_call_pauses_the_job(project, model):
    project.machine(cases=500)
    model.script = lambda request: refuse(400, f"Unsupported value: temperature (request {len(model.requests)})")
    job = project.json("suite", "m", "--concurrency", 8, code=3)
    assert (job["reason_code"], "temperature" in job["reason"], len(model.requests) < 30) == ("rejected", True, True)
    model.script = agreeable
    assert project.json("resume", job["job"])["passed"] == 500


@pytest.mark.usefixtures("in_file_order")
def test_bad_cases_neither_pause_a_job_by_failing_fast_nor_block_it_by_standing_in_a_row(project, model):
    project.machine(cases=30)
    bad = {f"m {number}" for number in range(8)}
    model.script = lambda request: refuse(400) if request.input in bad else threading.Event().wait(0.3) or request.input
    assert project.json("suite", "m", "--budget", "none", code=3)["graded"] == 22

    job = project.json("suite", "m", "--concurrency", 1, "--limit", 10, code=3)
    assert (job["reason_code"], project.json("resume", job["job"], code=3)["graded"]) == ("rejected", 2)


TOOLS = """
    import os

    @tool
    def note(text: str, sandbox: Sandbox) -> str:
        os.environ["NOTES_KEY"]
        return sandbox.exec("sh", ["-c", 'printf "$0" >> notes; cat notes', text]).stdout
"""
ABORTED = Reply({"choices": [{"message": {"content": None}, "finish_reason": "abort"}]})
PASSING = [
    *(refuse(status) for status in (408, 429, 500, 502, 503, 504)),
    *(HANG_UP, ABORTED, Reply("<html>"), Reply('{"choices": [{"mess'), Reply({"error": {"code": 502}})),
    Reply({"choices": [{"message": {"content": None}}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}),
    refuse(429, "You exceeded your current quota", Retry_After=0),
]
SETUP = [
    *(refuse(status) for status in (400, 401, 402, 404)),
    error(429, "No credit.", code="insufficient_quota"),
    refuse(400, "max_tokens is too large."),
]


@pytest.mark.parametrize("seed", range(4))
def test_no_mix_of_faults_lowers_the_score_of_a_model_that_is_always_right(project, model, seed):
    rng, spell = random.Random(seed), []

    def right(request):
        if request.is_judge:
            return verdict(1)
        done = request.tool_results
        return done[-1] if len(done) == 3 else say(calls=[("note", {"text": request.input[len(done)]})])

    def faulty(request):
        if not spell and rng.random() < 0.25:
            spell.extend([rng.choice(PASSING if rng.random() < 0.85 else SETUP)] * rng.choice([1, 1, 1, 2, 7]))
        try:
            return spell.pop()
        except IndexError:
            return right(request)

    project.machine(code=TOOLS, evaluator=JUDGED, settings="tools=[note]", cases=[f"{n:03}" for n in range(20)])
    model.script = within_window(4096, faulty)
    command, codes = ["suite", "m", "--budget", "none"], set()
    while True:
        env = {"NOTES_KEY": "set"} if "broken_tool" in codes else {}
        with without_bubblewrap() if "no_sandbox" not in codes or rng.random() < 0.2 else nullcontext():
            result = project(*command, "--concurrency", rng.choice([1, 4, 12]), "--json", **env)
        assert result.json["mean"] in (None, 1)
        if result.code == 0:
            break
        command, codes = ["resume", result.json["job"]], codes | {result.json["reason_code"]}
    assert (result.json["graded"], result.json["mean"]) == (20, 1)
    assert codes >= {"broken_tool", "no_sandbox"}
