"""Where v1 comes from, what is checked before the gate is paid for, and on which model a version goes live."""

import pytest

from tests.support.gated import by_model, gated
from tests.support.model_server import refuse, say

INSTRUCTIONS = "machines/m/instructions.md"
REWRITE = "<instructions>Repeat it exactly.</instructions>"


def optimizable(project, model, agent=by_model):
    gated(project, model)
    model.script = lambda request: REWRITE if request.system.startswith("You improve") else agent(request)


def live_of(project):
    return project.json("versions", "m")["live"]


def test_a_scaffold_that_never_ran_is_no_version_and_blocks_nothing(project, model):
    project.json("new", "m")
    project.json("run", "m", "Hello.", "--harness", "echo")
    assert project.json("suite", "m", "--harness", "echo")["version"] == ""
    assert live_of(project) is None
    optimizable(project, model)
    assert project.json("optimize", "m")["verdict"] == "better"
    assert project.json("commit", "m")["number"] == 2
    assert list(project.json("versions", "m")["versions"][-1]["manifest"]["criteria"]) == ["same"]


@pytest.mark.parametrize(("reply", "code"), [(refuse(400), 3), (say(""), 0)])
def test_a_suite_without_a_real_answer_makes_no_version(project, model, reply, code):
    project.machine(cases=2)
    model.script = lambda request: reply
    assert project.json("suite", "m", code=code)["version"] == ""
    assert (live_of(project), {run["version"] for run in project.json("runs")}) == (None, {""})

    project.write(INSTRUCTIONS, "Mended.")
    model.script = lambda request: "Wrong, but an answer."
    assert project.json("suite", "m")["version"] == "v1"
    assert [run["version"] for run in project.json("runs")] == ["v1", "v1", "", ""]


def test_a_paused_first_suite_is_relabelled_if_another_made_v1(project, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine()
    paused = project.json("suite", "m", "--budget", 0, code=3)["job"]
    project.write(INSTRUCTIONS, "Other.")
    project.json("suite", "m")
    assert project.json("resume", paused, "--budget", 1)["version"] == "v1+edits"
    assert {run["version"] for run in project.json("runs", "--job", paused)} == {"v1+edits"}


def test_only_what_someone_committed_is_guarded(project, model):
    optimizable(project, model)
    project.json("suite", "m")
    project.edit("machines/m/machine.py", '{"same":', '{"alike":')
    project.json("optimize", "m")
    project.json("commit", "m")
    project.edit("machines/m/machine.py", '{"alike":', '{"equal":')
    assert "drops the criterion 'alike'" in project.json("optimize", "m", code=2)["error"]


@pytest.mark.parametrize("command", [["propose", "--model", "strong"], ["optimize"], ["evolve"]])
def test_a_gate_that_nothing_could_pass_is_refused_before_spending(project, model, command):
    gated(project, model, held_out=5)
    refusal = project.json(command[0], "m", *command[1:], code=2)["error"]
    assert "With 5 cases × 1 trial, no result at all can pass" in refusal and "at least 6" in refusal
    assert not model.requests


@pytest.mark.parametrize("command", ["propose", "optimize", "evolve"])
@pytest.mark.parametrize("status", [400, 404])
def test_a_live_model_that_is_gone_stops_the_job_before_it_spends(project, model, command, status):
    optimizable(project, model)
    project.json("suite", "m")
    project.write("machines/m/model.json", {"model": "weak"})
    model.script = lambda request: refuse(status) if request.body["model"] == "m" else by_model(request)
    model.requests.clear()
    assert project.json(command, "m", code=3)["spent"] == 0
    assert {request.body["model"] for request in model.requests} == {"m"}
    assert project.json("versions", "m")["candidates"] == []


def test_a_live_agent_that_cannot_start_is_refused_before_spending(project, model):
    gated(project, model, settings='agent="app:answer"')
    project.write("machines/m/app.py", "import a_package_that_is_gone")
    project.json("commit", "m", "--edits", "--force")
    project.write("machines/m/app.py", "from machine_core import AgentTask\ndef answer(task: AgentTask): return 'Hi.'")
    refusal = project.json("optimize", "m", code=2)["error"]
    assert "cannot run v1" in refusal and "a_package_that_is_gone" in refusal and not model.requests


def test_a_rewrite_measured_on_another_model_does_not_go_live_on_the_machines_own(project, model):
    def suits_only_other(request):
        return request.input if ("exactly" in request.system) == (request.body["model"] == "other") else "No."

    optimizable(project, model, suits_only_other)
    assert project.json("suite", "m")["mean"] == 1
    result = project("optimize", "m", "--model", "other")
    said = "measured on openai:other, but would go live on openai:m"
    assert said in result.err and said in result.out and "To make it live: machine commit" not in result.out
    assert said in project.json("commit", "m", code=1)["error"]
    assert project.json("suite", "m", "--version", "live")["mean"] == 1


@pytest.mark.parametrize("option", [("--effort", "high"), ("--temperature", "0")])
def test_nor_does_one_measured_with_other_settings(project, model, option):
    gated(project, model)
    assert project.json("propose", "m", "--model", "strong", *option, code=1)["verdict"] == "better"
    assert f"without {option[0]}" in project.json("commit", "m", code=1)["error"]


def test_the_workspaces_default_model_is_what_a_live_version_runs_on(project, model):
    optimizable(project, model)
    config = project.read("machine.toml")
    project.write("machine.toml", with_default := config.replace("[defaults]", '[defaults]\nmodel = "weak"'))
    project.json("optimize", "m")
    project.write("machine.toml", config)
    assert "would go live on openai:m" in project.json("commit", "m", code=1)["error"]
    project.write("machine.toml", with_default)
    assert project.json("commit", "m")["forced"] is None
