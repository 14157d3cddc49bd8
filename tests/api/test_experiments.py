import csv
import json

import pandas
import pytest

from machine_api.sdk import connect
from machine_core.jobs.slices import Slices
from tests.support.model_server import refuse, verdict
from tests.support.project import CALL_COST, JUDGED

CASES = [{"id": f"-{n}", "input": f"q{n}", "odd": n % 2} for n in range(12)]


def test_a_benchmark_needs_no_machine(project, model):
    rows = [{"question": "Sky?", "choices": ["red", "blue"], "answer": answer} for answer in (2, 3)]
    command = ["suite", "--cases", project.write("a.json", rows), "--grader", "choice", "--model", "x", "--model", "m"]
    refused = project(*command)
    assert (refused.code, model.requests) == (2, [])
    for said in ("only the last --model", 'will not see "choices"', "cannot read that of 1 case"):
        assert said in refused.err
    model.script = lambda request: "Answer: B"
    result = project(
        *command, "--limit", 1, "--input-template", r"{{question}}\n{{choices}}", "--label", "try", "--json"
    )
    assert (result.json["mean"], model.requests[0].input) == (1, "Sky?\nA) red\nB) blue")
    assert "  B) blue" in result.err
    assert [(job["label"], job["model"], job["score"]) for job in project.json("jobs")] == [("try", "openai:m", 1)]


def test_a_matrix(project, model):
    project.machine(evaluator=JUDGED, cases=CASES)
    project.write("machine.toml", project.read("machine.toml") + '[prices."big"]\ninput = 10\noutput = 20\n')
    files = [part for name in "xy" for part in ("--instructions", project.write(f"{name}.md", name))]

    def script(request):
        right = {"big x": 12, "big y": 0, "m x": 11, "m y": 6}.get(f"{request.body['model']} {request.system}")
        return verdict(1) if request.is_judge else request.input if int(request.input[1:]) < right else "no"

    model.script = script
    done = project.json("matrix", "m", "--model", "m", "--model", "big", *files)
    cells = done["cells"]
    assert [cell["key"] for cell in cells] == ["big · x.md", "m · x.md", "m · y.md", "big · y.md"]
    assert [cell["cost_per_run"] / CALL_COST for cell in cells] == [10, 1, 1, 10]
    assert [cell["on_frontier"] for cell in cells] == [True, True, False, False]
    assert [cell["from_best"]["is_significant"] for cell in cells[1:]] == [False, False, True]
    assert cells[3]["from_best"]["p_value"] >= 6 * 2 * 2**-12 - 1e-9
    assert {request.body["model"] for request in model.requests if request.is_judge} == {"m"}
    assert "-0.042 ± 0.042" in project("watch", done["job"]).out
    changes = project.json("diff", cells[0]["job"], cells[1]["job"])
    assert ([case["id"] for case in changes["regressions"]], changes["setup"]) == (
        ["-11"],
        {"model": ["openai:big", "openai:m"]},
    )
    assert project.json("results", done["job"], "--out", project.root / "all.csv")["runs"] == 48
    assert "several suites" in project("diff", project.root / "all.csv", cells[0]["job"]).err


def test_a_baseline_that_a_spreadsheet_saved_with_semicolons_reads_the_same(project):
    project.machine(cases=CASES)
    job = project.json("suite", "m", "--out", file := project.root / "base.csv")["job"]
    as_written, rows = project.json("diff", file, job), list(csv.reader(file.read_text().splitlines(keepends=True)))
    with file.open("w", encoding="utf-8-sig", newline="") as saved:
        csv.writer(saved, delimiter=";").writerows([["Last night's results"], *rows])
    assert project.json("diff", file, job) == as_written


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_baseline_fails_the_build_when_cases_break(project, model, suffix):
    project.machine(cases=CASES)
    first = project.json("suite", "m")["job"]
    project.json("results", first, "--out", file := project.root / f"base.{suffix}")
    model.script = lambda request: "no" if request.input in ("q1", "q3") else request.input
    project.edit("machines/m/machine.py", "from machine_core", "import yaml\nfrom machine_core")
    failed = project.json("suite", "m", "--baseline", file, "--max-regressions", 1, "--by", "odd", code=1)
    assert [case["id"] for case in failed["diff"]["regressions"]] == ["-1", "-3"]
    assert {name.lower() for name in failed["diff"]["setup"]} == {"snapshot", "package pyyaml"}
    assert [one["mean"] for one in failed["slices"][failed["job"]][0]["slices"]] == [1, pytest.approx(4 / 6)]
    again = project("suite", "m", "--failed-in", failed["job"], "--baseline", first, "--max-regressions", 2)
    assert again.code == 0
    assert "2 of 2 graded" in again.out


def test_an_unchanged_judge_is_not_paid_again(project, model):
    project.machine(evaluator=JUDGED, cases=2)
    job, _ = (project.json("suite", "m")["job"] for _ in range(2))

    def regrade(*options):
        before = len(model.requests)
        report = project.json("grade", "--job", job, *options)
        return report["graded"], report["mean"], len(model.requests) - before

    project.edit("machines/m/machine.py", "==", "!=")
    assert regrade() == (2, 0.5, 0)
    assert regrade("--all") == (2, 0.5, 2)
    project.edit("machines/m/machine.py", "judge()", 'judge(guidance="Be kind.")')
    assert regrade() == (2, 0.5, 2)
    assert regrade("--judge-effort", "low") == (2, 0.5, 2)


def test_data_frames_in_and_out_with_the_machines_own_template(project):
    project.machine(settings='input_template="{{a}} + {{b}}"')
    with connect(workspace=project.root) as connection:
        frame = pandas.DataFrame({"a": [1, 2, 3], "b": [4, 5, 5]})
        job = connection.load("m").suite(frame, where={"b": 5}, label="sums")
        table = job.to_pandas()
        assert [run.run.output for run in job.runs()] == list(table["output"]) == ["2 + 5", "3 + 5"]
    assert (list(table["metadata.a"]), set(table["label"])) == ([2, 3], {"sums"})
    assert json.loads(table["setup"][0])["model"] == "openai:m"


def test_an_unfinished_suite_is_sliced_as_far_as_it_has_come(project, model):
    project.machine(cases=[{"input": f"q{n}", "odd": n % 2} for n in range(5)])
    replies = iter([None, "no", None, None, "no", None, None, refuse(402)])
    model.script = lambda request: next(replies) or request.input
    job = project.json("suite", "m", "--trials", 2, "--concurrency", 1, code=3)["job"]
    with project.client() as client:
        slices = client.service.experiments.slices(job, "odd").slices
        report = client.service.jobs.result(job).parsed()
    odd = {case.id: str(int(case.input[1]) % 2) for case in report.cases}
    assert slices == Slices.of("odd", odd, report.case_figures()).slices
    assert (report.graded, report.passed, len(slices)) == (7, 5, 2)
