import csv
import json
from xml.etree import ElementTree

import pytest

from tests.support.model_server import refuse

HOSTILE = '=1+1 <b>&"\x1b[2J\uffff'


@pytest.fixture
def three_of_four(project, model):
    project.machine()
    model.script = lambda request: HOSTILE if request.input == "m 1" else request.input


@pytest.mark.parametrize("option", ["--min-pass-rate", "--min-mean"])
def test_a_threshold_sets_the_exit_code(project, three_of_four, option):
    assert project("suite", "m", option, 0.75).code == 0
    below = project("suite", "m", option, 0.76)
    assert (below.code, "is 0.75, below 0.76" in below.out) == (1, True)


def test_every_machine_of_a_family_must_reach_the_threshold(project, three_of_four):
    project.machine("m/kid")
    result = project.json("suite", "m", "--tree", "--min-mean", 0.8, "--out", project.root / "runs.jsonl", code=1)
    assert result["shortfalls"] == ["The mean of m is 0.75, below 0.8."]
    rows = [json.loads(line) for line in project.read("runs.jsonl").splitlines()]
    assert [row["machine"] for row in rows] == ["m"] * 4 + ["m/kid"] * 4
    assert (rows[1]["output"], rows[1]["scores"], rows[1]["passed"]) == (HOSTILE, {"same": 0}, False)


def test_the_files_show_failures_and_errors_and_keep_text_as_text(project, model, three_of_four):
    script = model.script
    model.script = lambda request: refuse(400) if request.input == "m 2" else script(request)
    junit, table = project.root / "reports/junit.xml", project.root / "runs.csv"
    assert project("suite", "m", "--min-mean", 0.1, "--junit", junit, "--out", table).code == 3
    suite = ElementTree.parse(junit).find("testsuite")
    assert suite.attrib == {"name": "m", "tests": "4", "failures": "1", "errors": "1"}
    assert '<b>&"' in suite.find("testcase[@name='c1 trial 1']/failure").text
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["scores.same"] for row in rows] == ["1.0", "0.0", "", "1.0"]
    assert rows[1]["output"].startswith("'=1+1")

    assert project("suite", "m", "--budget", 0, "--junit", junit).code == 3
    assert ElementTree.parse(junit).getroot().get("errors") == "1"


@pytest.mark.parametrize(
    "arguments", [("--out", "runs.txt"), ("--junit", "."), ("--min-mean", 80), ("--min-mean", 0, "--dry-run")]
)
def test_wrong_options_are_refused_before_spending(project, model, three_of_four, arguments):
    assert (project("suite", "m", *arguments).code, model.requests) == (2, [])


def test_a_pruned_run_is_not_written_as_an_empty_prediction(project):
    project.machine()
    job = project.json("suite", "m")["job"]
    project.json("prune", "--older-than", "0s")
    assert "pruned" in project.json("results", job, "--out", project.root / "predictions.json", code=2)["error"]
    assert not (project.root / "predictions.json").exists()
    assert project.json("results", job, "--out", project.root / "runs.csv")["runs"] == 4
