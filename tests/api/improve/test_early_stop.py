"""The gate in waves, and on a margin."""

import json
import subprocess
from collections import Counter

import pytest

from tests.support.gated import by_model, gated
from tests.support.model_server import refuse


def test_a_clear_win_stops_after_a_shuffled_wave_and_says_what_that_saved(project, model):
    gated(project, model, held_out=200)
    result = project("propose", "m", "--model", "strong", "--early-stop")
    assert (result.code, len(model.requests)) == (0, 50)
    said = " ".join(result.out.split())
    assert all(words in said for words in ("25 of 200 cases", "saved 88%", "runs high", "about $0.07"))
    assert max(int(request.input.split()[-1]) for request in model.requests) > 100
    assert all(run["held_out"] for run in project.json("runs", "--limit", 50))
    assert project.json("commit", "m")["forced"] is None


def test_the_workspace_s_default_can_be_overridden(project, model):
    gated(project, model, held_out=32)
    project.edit("machine.toml", "[defaults]", "[defaults]\nearly_stop = true")
    assert project.json("propose", "m", "--model", "strong")["skipped_cases"] == 7
    assert project.json("propose", "m", "--model", "strong", "--no-early-stop")["skipped_cases"] == 0


def test_a_wave_with_errors_is_resumed_and_the_waves_add_up(project, model):
    gated(project, model, held_out=40)

    def helps_a_few(request):
        return by_model(request) if int(request.input.split()[-1]) < 9 else "No."

    model.script = lambda request: refuse(400) if request is model.requests[0] else helps_a_few(request)
    first = project.json("propose", "m", "--model", "strong", "--early-stop", "--concurrency", 1, code=3)
    assert (first["errors"], first["planned"], first["skipped_cases"]) == (1, 50, 0)
    result = project.json("resume", first["job"])
    assert (result["verdict"], result["paired_cases"], len(model.requests)) == ("better", 40, 81)
    assert result["alpha"] == pytest.approx(0.95 * 0.025)
    candidate = result["candidate"]
    assert (candidate["graded"], candidate["passed"], candidate["agent_cost"]) == (40, 9, 40 * 200_000)
    assert (candidate["mean"], candidate["stop_reasons"]) == (9 / 40, {"finished": 40})


def test_the_waves_are_two_suites_to_results_diff_and_runs(project, model):
    gated(project, model, held_out=40)
    project.json("suite", "m")
    model.script = lambda request: by_model(request) if int(request.input.split()[-1]) < 9 else "No."
    project.write("machines/m/model.json", {"model": "strong"})  # The gate then begins with a trial of the live side.
    job = project.json("propose", "m", "--early-stop")["job"]
    assert project.json("results", job, "--out", project.root / "runs.jsonl")["runs"] == 80
    rows = list(map(json.loads, project.read("runs.jsonl").splitlines()))
    assert Counter(row["cell"] for row in rows) == {"live": 40, "candidate": 40}
    sides = {row["cell"]: row["job"] for row in rows}
    diff = project.json("diff", sides["live"], sides["candidate"])
    assert (diff["score"]["cases"], len(diff["fixes"]), "cases" in diff["setup"]) == (40, 9, False)
    assert [len(project.json("runs", "--job", one, "--limit", 100)) for one in (job, sides["live"])] == [80, 40]


def test_compare_stops_at_a_clear_loss(project, model):
    gated(project, model, cases=100)
    project.write("machines/m/instructions.md", "Repeat it exactly.")
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    project.write("machines/m/instructions.md", "Repeat it.")
    result = project.json("compare", "m", "--early-stop", code=1)
    assert (result["verdict"], result["paired_cases"]) == ("worse", 25)


def test_optimize_stops_early_at_its_gate(project, model):
    from tests.releases.record_paused import optimizing

    gated(project, model, held_out=100)
    model.script = optimizing
    result = project.json("optimize", "m", "--rounds", 1, "--early-stop")
    assert (result["verdict"], result["paired_cases"]) == ("better", 25)


def test_margins_add_up_until_the_next_better(project, model):
    gated(project, model, held_out=16)
    prices = {"half": 0.5, "tenth": 0.1}
    tables = "".join(f'[prices."{name}"]\ninput = {price}\noutput = {price}\n' for name, price in prices.items())
    project.write("machine.toml", project.read("machine.toml") + tables)
    model.script = lambda request: request.input if request.body["model"] == "strong" else "No."
    for name, margin in (("half", 0.25), ("tenth", 0.2)):
        assert project.json("propose", "m", "--model", name, "--margin", margin)["verdict"] == "no_worse"
        assert project.json("commit", "m")["forced"] is None
    assert "up to 0.45" in project("versions", "m").out
    project.json("revert", "m")
    assert project.json("versions", "m")["margin_given"] == 0.25
    assert project.json("propose", "m", "--model", "strong", "--margin", 0.25)["verdict"] == "better"
    project.json("commit", "m")
    assert project.json("versions", "m")["margin_given"] == 0
