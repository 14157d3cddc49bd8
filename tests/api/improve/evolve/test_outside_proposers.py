import json
import os
import sys

import pytest

from machine_api.operations.evolve import _reported_cost
from tests.support.searches import agent, asking, searchable

STAND_IN = """\
#!{python} -S
import json, os, pathlib, sys, time
prompt = sys.stdin.read()
seen = dict(arguments=sys.argv[1:], prompt=prompt, variables=[*os.environ])
seen["files"] = {{str(path): path.read_text() for path in pathlib.Path().rglob("*") if path.is_file()}}
pathlib.Path({log!r}).write_text(json.dumps(seen))
def propose(**files):
    for name, text in files.items():
        pathlib.Path("candidate", name + ".py").write_text(text)
    pathlib.Path("proposal.json").write_text(json.dumps(dict(hypothesis="It helps.", predicted_gain=0.5)))
{body}
"""
ONE = ("evolve", "m", "--iterations", 1)


@pytest.fixture
def stand_in(project, model):
    def write(body):
        source = STAND_IN.format(python=sys.executable, log=str(project.root / "seen.json"), body=body)
        path = project.write("bin/claude", source)
        path.chmod(0o755)
        return path

    searchable(project, held_out=6)
    model.script = agent
    return write


def proposer_entries(project):
    entries = project.json("ledger", "--entries")
    return sorted((entry["kind"], entry["amount_usd"]) for entry in entries if entry["purpose"] == "proposer")


def test_claude_proposes_from_a_scratch_copy_and_is_settled_at_the_cost_it_reports(project, stand_in):
    program = stand_in(
        f"propose(loop={asking('all')!r}, **(dict(rubric='') if 'proposer 2' in prompt else {{}}))\n"
        "print(json.dumps([dict(type='system'), dict(type='result', total_cost_usd=0.03)]))"
    )
    path = f"{program.parent}{os.pathsep}{os.environ['PATH']}"

    found = project.json(*ONE, "--proposer", "claude", "--proposer-model", "big", "--proposer-turns", 7, PATH=path)

    assert found["verdict"] == "better" and found["revisions"][2]["problem"]["kind"] == "frozen"
    assert proposer_entries(project) == [("charge", 0.03)] * 2
    assert found["spent_usd"] > 0.06 and found["reserved"] == 0
    seen = json.loads(project.read("seen.json"))
    assert "--model big --max-turns 7 --max-budget-usd 0.5" in " ".join(seen["arguments"])
    assert {"candidate/loop.py", "archive/summary.md", "archive/r1/traces/failed/1-train-0.md"} <= set(seen["files"])
    assert "secret input" not in json.dumps(seen) and not any(name.startswith("MACHINE_") for name in seen["variables"])


def test_a_proposer_that_does_not_fit_the_budget_waits_and_one_that_hangs_is_charged_in_full(project, stand_in):
    command = (*ONE, "--candidates", 1, "--proposer-command", stand_in("time.sleep(600)"), "--proposer-seconds", 1)

    paused = project.json(*command, "--budget", "0.2", code=3)
    assert f"--resume {paused['job']}" in paused["reason"] and not (project.root / "seen.json").exists()

    found = project.json(*command, "--resume", paused["job"], "--budget", "1", code=1)
    assert found["setbacks"] == ["iteration 1 candidate 1: It was stopped after 1 s."]
    assert proposer_entries(project) == [("estimate", 0.5)]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--proposer-command", "no-such-agent"], "was not found"),
        (["--proposer-command", "'"], "quoted as in a shell"),
        (["--proposer-command", "sh", "--proposer", "claude"], "not both"),
        (["--cases", "{root}/machines/m/holdout.json"], "Every training case is a held-out case"),
        (["--harness", "pi", "--provider", "openai"], "would replace the loop"),
    ],
)
def test_a_search_that_cannot_work_is_refused_at_once(project, model, arguments, said):
    searchable(project)
    result = project(*ONE, *(argument.format(root=project.root) for argument in arguments))
    assert (result.code, model.requests) == (2, []) and said in result.err


def test_only_a_sound_amount_counts_as_a_reported_cost():
    assert _reported_cost('Working.\n{"total_cost_usd": 2}\n') == 2_000_000_000
    for said in ("", "[]", "3", *(f'{{"total_cost_usd": {cost}}}' for cost in ("-1", "NaN", "true", '"1"', "1e99"))):
        assert _reported_cost(said) is None
