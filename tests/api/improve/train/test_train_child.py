"""A model-written child can be trained, by the command and through the machinist."""

import json
from contextlib import closing

import pytest

from machine_api.options import JobOptions
from machine_api.sessions.session import Session
from machine_core.records.messages import AssistantMessage, ToolCall
from tests.support.author import adds_one, author, child_reply, three_sums

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def trains_through_the_machinist(project, name):
    project.ship("machinist")
    call = ToolCall(id="1", name="train", arguments=json.dumps({"name": name, "budget": 1, "samples": 0}))

    def agent(context):
        context.run.trajectory += [AssistantMessage(tool_calls=[call]), context.toolbox.call(call)]
        return "finished"

    answers = [True, False]
    with project.client() as client, closing(Session(client, "machinist", JobOptions())) as session:
        session.confirm = lambda question: answers.pop()
        refused, done = (session.say("Train it.", agent=agent).run.tool_results[0] for _ in range(2))
    assert refused.is_error and not done.is_error, done.text
    return json.loads(done.text)


def test_a_child_is_trained_once_it_is_approved(project, model, tinker):
    project.ship("wordmath")
    name, scripted = "wordmath/new", ("--harness", "openai", "--base-url", model.url)
    child = child_reply(
        name, grader='check("c", lambda run: bool(run.output))', model=f"model_from(__file__, {tinker.model!r})"
    )
    model.script = author([child] * 2, three_sums, adds_one)
    models = ("--model", tinker.model, "--author-model", tinker.model)
    project.json(
        "specialize", "wordmath", "--focus", "sums", *models, "--train-cases", 2, "--holdout-cases", 7, *scripted
    )
    assert "machine approve" in project("train", name).err

    project.json("approve", name, "--yes")
    assert project.json("suite", name, *scripted)["passed"] == 2
    report = project.json("train", name, "--samples", 0, code=1)
    assert (report["runs"], report["verdict"]) == (2, "inconclusive")

    told = trains_through_the_machinist(project, name)
    assert (told["status"], told["result"]["runs"]) == ("done", 2) and "cases" not in told["result"]["gate"]["live"]
