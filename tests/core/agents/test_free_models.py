"""The real pi calling a scripted OpenRouter."""

import json

import pytest

from tests.support.model_server import refuse
from tests.support.project import JUDGED
from tests.support.streams import ending, piece, streamed, words
from tests.support.waiting import free_port

pytestmark = pytest.mark.slow

FREE = ["--harness", "pi", "--provider", "openrouter", "--model", "thinkingmachines/inkling:free", "--budget", "0"]
KEY = "sk-or-only-for-pi"


@pytest.fixture
def project(project, model):
    project.env |= {"OPENROUTER_API_KEY": KEY, "OPENROUTER_BASE_URL": model.url}
    return project


def test_pi_calls_a_free_model_as_agent_and_as_judge_for_nothing(project, model):
    tool = '@tool\ndef look() -> str:\n    "Look."\n    return "/seen"'
    project.machine(evaluator=JUDGED, code=tool, settings="tools=[look]", cases=["/seen"])

    def script(request):
        if len(model.requests) == 1:
            return refuse(429, retry_after=0)
        if request.is_judge:
            return words(json.dumps({"reason": "Fine.", "score": 1}))
        if request.tool_results:
            return words(*request.tool_results)
        call = {"index": 0, "id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        return streamed(piece(reasoning="Hm.") + piece(tool_calls=[call]) + ending("tool_calls"))

    model.script = script
    report = project.json("suite", "m", *FREE)
    assert (report["passed"], report["spent_usd"], len(model.requests)) == (1, 0, 4)
    for request in model.requests:
        assert request.headers["x-openrouter-title"].lower() == "pi"
        assert (request.headers["authorization"], request.body["model"]) == (f"Bearer {KEY}", FREE[5])
    assert (model.requests[0].system, model.requests[0].input) == ("Repeat the input.", "/seen")

    run = project.newest_run()["run"]
    reply = run["trajectory"][2]
    assert (reply["reasoning"], reply["request"]["usage"]["input"], len(run["failed_requests"])) == ("Hm.", 100, 1)


def test_a_refused_key_pauses_the_job_and_is_not_repeated(project, model):
    project.machine(cases=1)
    model.script = lambda request: refuse(401, f"{KEY} is unknown")
    paused = project("suite", "m", *FREE)
    said = paused.out + paused.err
    assert paused.code == 3 and "The key was refused" in said and KEY not in said


def test_an_unreachable_provider_pauses_the_job(project):
    project.machine(cases=1)
    paused = project("suite", "m", *FREE, OPENROUTER_BASE_URL=f"http://127.0.0.1:{free_port()}/v1")
    assert paused.code == 3 and "pi cannot reach" in paused.out + paused.err
