import csv
import json
from collections import Counter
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


TWO_CRITERIA = '{"polite": contains("please"), "right": contains("42")}'


@pytest.mark.parametrize("suffix", [None, "csv", "jsonl", "parquet"])
def test_a_criterion_that_breaks_fails_the_build_though_no_case_ever_passed(project, model, suffix):
    project.machine(evaluator=TWO_CRITERIA, cases=3)
    model.script = lambda request: "41, please"
    baseline = project.json("suite", "m")["job"]
    if suffix:
        project.json("results", baseline, "--out", baseline := project.root / f"base.{suffix}")
    assert project.json("suite", "m", "--baseline", baseline)["shortfalls"] == []
    model.script = lambda request: "41"
    regressions = project.json("suite", "m", "--baseline", baseline, code=1)["diff"]["regressions"]
    assert [(one["id"], one["criterion"]) for one in regressions] == [(f"c{n}", "polite") for n in range(3)]


def failing_two_trials_in_three(usual, otherwise):
    asked = Counter()

    def script(request):
        asked[request.input] += 1
        return usual if asked[request.input] == 1 else otherwise

    return script


def test_a_drop_beyond_chance_fails_the_build_though_no_case_broke(project, model):
    project.machine(evaluator='{"right": contains("42")}', cases=6)
    model.script = lambda request: "42"
    baseline = project.json("suite", "m", "--trials", 3)["job"]
    model.script = failing_two_trials_in_three("42", "41")
    report = project.json("suite", "m", "--trials", 3, "--baseline", baseline, code=1)
    (shortfall,) = report["shortfalls"]
    assert report["diff"]["regressions"] == [] and shortfall.startswith("The score fell from 1.000 to 0.333")
    assert project("diff", baseline, report["job"], "--max-regressions", 9).code == 1
    assert project("diff", report["job"], baseline, "--max-regressions", 0).code == 0


def test_a_drop_in_one_criterion_is_not_hidden_by_a_gain_in_another(project, model):
    project.machine(evaluator=TWO_CRITERIA, cases=6)
    model.script = lambda request: "42"
    baseline = project.json("suite", "m", "--trials", 3)["job"]
    model.script = failing_two_trials_in_three("42, please", "41, please")
    report = project.json("suite", "m", "--trials", 3, "--baseline", baseline, code=1)
    (shortfall,) = report["shortfalls"]
    assert report["diff"]["score"]["difference"] > 0 and shortfall.startswith("The criterion right fell")
