"""What goes live is what was measured, and was better."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from machine_api.operations.gate import Propose
from machine_api.service.jobs import JobRequest
from machine_api.service.versions import Commit
from machine_core.records.errors import Conflict
from tests.support.gated import by_model, gated
from tests.support.gsm8k import replay
from tests.support.model_server import refuse
from tests.support.project import JUDGED, Project

MODEL_FILE, INSTRUCTIONS = "machines/m/model.json", "machines/m/instructions.md"


def propose(project, name, *more, code=0):
    return project.json("propose", "m", "--model", name, *more, code=code)


def test_a_better_model_is_committed_used_and_reverted(project, model):
    gated(project, model, evaluator=JUDGED)
    result = project("propose", "m", "--model", "strong", "--concurrency", 2)
    assert result.code == 0
    assert "12 cases × 1 trial" in result.err
    assert all(word in result.out for word in ("Better:", "+0.500 ± 0.000", "latency", "$0.0002", "machine commit m"))
    called = [request.body["model"] for request in model.agent_requests]
    assert sorted(called) == ["m"] * 12 + ["strong"] * 12
    assert set(called[:8]) == {"m", "strong"}, "the sides are interleaved"
    assert {request.body["model"] for request in model.requests if request.is_judge} == {"m"}
    assert not (project.root / MODEL_FILE).exists()
    assert "model strong" in project("versions", "m").out

    assert project.json("commit", "m")["forced"] is None
    assert json.loads(project.read(MODEL_FILE)) == {"model": "strong"}
    suite = project.json("suite", "m")
    assert (suite["version"], suite["model"], suite["mean"]) == ("v2", "openai:strong", 1)
    assert project("commit", "m").code == 1

    assert project.json("revert", "m")["number"] == 1
    assert not (project.root / MODEL_FILE).exists()
    assert project.json("suite", "m")["version"] == "v1"
    assert "none to go back to" in project("revert", "m").err


def test_force_overrides_the_gate_and_is_recorded(project, model):
    gated(project, model)
    assert propose(project, "weak", code=1)["verdict"] == "inconclusive"
    refusal = project("commit", "m")
    assert (refusal.code, "Inconclusive" in refusal.err) == (1, True)
    assert not (project.root / MODEL_FILE).exists()
    project.json("commit", "m", "--force")
    assert "v2: It was forced by owner. Inconclusive" in project("versions", "m").out


@pytest.mark.parametrize("path", [INSTRUCTIONS, MODEL_FILE, "machines/m/data.txt"])
def test_an_edit_since_the_measurement_stops_a_commit_and_survives_force(project, model, path):
    gated(project, model)
    propose(project, "strong")
    project.write(path, '"mine"')
    refusal = project("commit", "m")
    assert (refusal.code, path in refusal.err) == (1, True)
    assert project.json("commit", "m", "--force")["edits"] == [path.removeprefix("machines/")]
    assert project.read(path) == '"mine"'


def test_hand_edits_go_through_the_gate_or_are_forced(project, model):
    gated(project, model)
    assert "has no version" in project("propose", "m").err
    project.json("suite", "m")
    assert "nothing to propose" in project("propose", "m").err
    project.write(INSTRUCTIONS, "Repeat it exactly.")
    result = project("propose", "m")
    assert (result.code, f"differs from v1 in {INSTRUCTIONS}" in result.err) == (0, True)
    assert project.json("commit", "m")["manifest"]["instructions"] == "Repeat it exactly."

    project.write(INSTRUCTIONS, "Unmeasured.")
    assert project("revert", "m").code == project("checkout", "m").code == 2
    assert project("commit", "m", "--edits").code == 1
    assert project.json("commit", "m", "--edits", "--force")["forced"] == "It was never put through the gate."
    project.json("revert", "m")
    assert project.read(INSTRUCTIONS) == "Repeat it exactly."


@pytest.mark.parametrize("command", ["propose", "optimize"])
def test_edits_are_not_tested_on_the_cases_that_they_were_made_for(project, model, command):
    gated(project, model, cases=[{"input": "HELD  out 3"}, {"input": "Another."}, {"input": "A third."}])
    project.json("commit", "m", "--edits", "--force")
    project.write("machines/m/instructions.md", "Repeat it exactly.")
    refusal = project.json(command, "m", code=2)["error"]
    assert "1 of 12 held-out cases are training cases too" in refusal and refusal.endswith(": h3")
    assert not model.requests


def test_attempts_are_counted_over_overlapping_cases_and_start_again_with_a_version(project, model):
    gated(project, model)
    renamed = project.write("renamed.json", [{"id": "x", "input": "HELD  out 3"}, *"abcdefghi"])
    apart = project.write("apart.json", [{"id": "h0", "input": "m 0"}, *"jklmnop"])
    assert propose(project, "weak", code=1)["attempt"] == 1
    assert propose(project, "weak", "--budget", 0, code=3)["verdict"] is None
    propose(project, "weak", "--harness", "echo", code=1)
    assert propose(project, "weak", "--cases", renamed, code=1)["attempt"] == 3
    result = project("propose", "m", "--model", "weak", "--cases", apart, "--json")
    assert result.json["attempt"] == 1
    assert "Warning: with 8 cases × 1 trial, the gate is likely to miss" in result.err

    winner = propose(project, "strong")
    assert (winner["attempt"], winner["alpha"]) == (4, 0.05 / 20)
    rival = propose(project, "other")
    project.json("commit", "m", winner["candidate_id"][:8])
    assert "no longer live" in project("commit", "m", rival["candidate_id"]).err
    assert project.json("versions", "m")["candidates"] == []
    assert propose(project, "weak", code=1)["attempt"] == 1


def test_errored_trials_leave_a_candidate_undecided_until_it_is_resumed(project, model):
    gated(project, model)
    model.script = lambda request: refuse(400) if request.input == "held out 3" else by_model(request)
    first = propose(project, "strong", code=3)
    assert (first["verdict"], first["errors"]) == ("inconclusive", 2)
    assert "not fully measured" in project("commit", "m").err
    model.script = by_model
    resumed = project.json("resume", first["job"])
    assert (resumed["verdict"], resumed["attempt"], len(model.requests)) == ("better", 1, 26)
    project.json("commit", "m")


def test_nothing_passes_on_echo(project, model):
    gated(project, model, evaluator='{"polite": check("p", lambda run: "Please" in run.trajectory[0].text)}')
    project.json("commit", "m", "--edits", "--force")
    project.write(INSTRUCTIONS, "Please.")
    assert project.json("propose", "m", "--harness", "echo", code=1)["difference"] == 1
    assert "echo harness" in project("commit", "m").err


def test_a_model_that_would_not_be_the_one_called_is_refused_before_spending(project, model, monkeypatch):
    gated(project, model)
    config = project.read("machine.toml")
    project.write("machine.toml", config.replace("[defaults]", '[defaults]\nmodel = "weak"'))
    assert "both sides would run on weak" in project("propose", "m", "--model", "strong").err
    project.write("machine.toml", config)

    with project.client() as client:
        monkeypatch.setattr(client, "submit", lambda spec, options, models: (spec, models))
        spec, models = client.perform(Propose(name="m", harness="local", model="owner/name"))
    assert (spec.candidate.model, models.model) == ("local:owner/name", None)

    project.edit("machines/m/machine.py", 'model_from(__file__, "m")', '"m"')
    assert "does not read its model from model.json" in project("propose", "m", "--model", "strong").err
    assert not model.requests


def test_a_verdict_cannot_be_submitted():
    with pytest.raises(ValueError, match="its kind must be one of"):
        JobRequest(project="test", spec={"kind": "decide"})


def test_a_team_counts_attempts_and_commits_one_at_a_time(project, model, database_url):
    gated(project, model)
    project.env["MACHINE_DATABASE_URL"] = database_url
    with project.client() as client, ThreadPoolExecutor() as pool:
        ended = pool.map(lambda _: client.wait(client.perform(Propose(name="m", model="strong")).job), range(3))
        results = [client.service.jobs.result(job.job).parsed() for job in ended]
        assert sorted(result.decision.attempt for result in results) == [1, 2, 3]

        def wins(result):
            try:
                request = Commit(project="test", machine="m", live=1, source=result.candidate_id, force=True)
                return client.service.versions.commit(request).number == 2
            except Conflict:
                return False

        assert sum(pool.map(wins, results)) == 1


@pytest.mark.slow
def test_a_teammate_checks_out_what_another_committed_through_the_server(project, model, start_team, tmp_path):
    gated(project, model)
    start_team().start_workers(1)
    with closing(Project(tmp_path / "teammate")) as teammate:
        teammate.env = project.env
        shutil.copy(project.root / "machine.toml", teammate.root)
        project.json("suite", "m")
        assert teammate.json("checkout", "m")["written"] == ["m/instructions.md", "m/machine.py"]
        propose(project, "strong")
        project.json("commit", "m")
        teammate.write("machines/m/notes.txt", "Mine.")
        assert teammate.json("checkout", "m", "--force")["edits"] == ["m/notes.txt"]
        assert teammate.read(MODEL_FILE) == project.read(MODEL_FILE)
        project.json("revert", "m")
        assert teammate.json("checkout", "m")["written"] == ["m/model.json"]


def test_a_child_never_rewrites_its_parent(project, model):
    gated(project, model)
    project.json("new", "m/kid")
    project.json("commit", "m/kid", "--edits", "--force")
    propose(project, "strong")
    project.json("commit", "m")
    assert project.json("checkout", "m/kid", "--force")["edits"] == ["m/model.json"]
    assert (project.root / MODEL_FILE).exists()


@pytest.mark.slow
def test_recorded_gsm8k_solutions(project, model, data):
    gated(project, model)
    project.ship("wordmath", model="6b_finetuning")
    model.script = replay(data)
    held_out = ("--cases", data / "gsm8k-test.jsonl")

    def against_live(name, code):
        result = project.json("propose", "wordmath", "--model", name, *held_out, code=code)
        return result["verdict"], round(result["difference"], 5), round(result["stderr"], 5)

    assert against_live("6b_finetuning", code=1) == ("inconclusive", 0, 0)
    assert project("commit", "wordmath").code == 1
    early = project.json("propose", "wordmath", "--model", "6b_verification", *held_out, "--early-stop")
    assert (early["verdict"], early["paired_cases"] < 1319 / 4) == ("better", True)
    assert against_live("6b_verification", code=0) == ("better", 0.17362, 0.01351)
    assert project.json("commit", "wordmath")["number"] == 2
    assert against_live("6b_finetuning", code=1) == ("worse", -0.17362, 0.01351)
    assert project("commit", "wordmath").code == 1
