"""Grading again uses today's cases, and never pools the runs of different prompts."""

import pytest

from machine_api.sdk import connect
from machine_core.records.errors import NotFound
from tests.support.model_server import verdict

GRADERS = '{"exact": exact(), "judged": judge()}'
WRONG = "id,question,answer\nperu,Lima,Cusco\nkenya,Nairobi,Nairobi\n"
RIGHT = WRONG.replace("Cusco", "Lima")


@pytest.fixture
def miskeyed(project, model):
    """The model repeats the input, which is right. One case expects something else."""
    project.machine(evaluator=GRADERS)
    (project.root / "machines/m/cases.json").unlink()
    project.write("machines/m/cases.csv", WRONG)
    model.script = lambda request: verdict(int("Cusco" not in request.input)) if request.is_judge else request.input
    return project


@pytest.mark.parametrize(
    ("command", "graded", "judged"),
    [
        (["grade", "--job", "JOB", "--all"], 2, 2),
        (["grade", "--job", "JOB"], 2, 1),
        (["grade", "m"], 1, 1),
        (["resume", "JOB", "--regrade"], 2, 1),
    ],
)
def test_a_corrected_answer_is_used_and_said(miskeyed, model, command, graded, judged):
    first = miskeyed.json("suite", "m")
    miskeyed.write("machines/m/cases.csv", RIGHT)
    model.requests.clear()
    result = miskeyed(*(first["job"] if word == "JOB" else word for word in command), "--json")
    assert (first["mean"], result.json["mean"], result.json["graded"], len(model.requests)) == (0.5, 1, graded, judged)
    assert "1 run will be graded against today's corrected cases" in result.err

    (run,) = (one["id"] for one in miskeyed.json("runs") if one["case_id"] == "peru")
    assert "Lima\n(before a correction) Cusco" in miskeyed("show", run).out
    assert miskeyed.json("grade", "m")["planned"] == 0


def test_a_correction_can_be_taken_back(miskeyed):
    job = miskeyed.json("suite", "m")["job"]
    miskeyed.write("machines/m/cases.csv", RIGHT)
    assert miskeyed.json("grade", "--job", job)["mean"] == 1
    miskeyed.write("machines/m/cases.csv", WRONG)
    assert miskeyed.json("resume", job, "--regrade")["mean"] == miskeyed.json("grade", "--job", job)["mean"] == 0.5


def test_one_run_is_graded_against_todays_case_too(miskeyed):
    miskeyed.json("suite", "m", "--case", "peru")
    miskeyed.write("machines/m/cases.csv", RIGHT)
    assert miskeyed.json("eval", "m", miskeyed.json("runs")[0]["id"])["passed"]


def test_each_suite_is_graded_against_the_file_that_it_read_as_it_read_it(miskeyed):
    other = miskeyed.write("other.csv", "question,answer,gold\nLima,x,Cusco\nNairobi,x,Nairobi\n")
    job = miskeyed.json("suite", "m", "--cases", other, "--expected-field", "gold")["job"]
    miskeyed.write("machines/m/cases.csv", RIGHT)
    assert miskeyed.json("grade", "--job", job)["mean"] == 0.5
    miskeyed.edit("other.csv", "Cusco", "Lima")
    assert miskeyed.json("grade", "--job", job)["mean"] == 1

    moved = other.rename(miskeyed.root / "moved.csv")
    miskeyed.edit("moved.csv", "x,Nairobi", "x,Mombasa")
    assert "2 runs will be graded against the stored cases" in miskeyed("grade", "--job", job).err
    assert miskeyed.json("grade", "--job", job, "--cases", moved)["criteria"]["exact"] == 0.5


def test_cases_that_a_program_gave_are_not_replaced_by_the_machines_own(miskeyed):
    with connect(workspace=miskeyed.root) as connection:
        job = connection.load("m").suite([{"input": "Lima", "expected": "Lima"}])
        job.wait()
    miskeyed.json("run", "m", "Lima", "--expected", "Lima")
    assert miskeyed.json("grade", "m", "--all")["mean"] == 1


def test_a_case_whose_input_changed_is_another_case(miskeyed):
    job = miskeyed.json("suite", "m")["job"]
    miskeyed.write("machines/m/cases.csv", RIGHT.replace("peru,Lima", "peru,lima"))
    result = miskeyed("grade", "--job", job, "--json")
    assert result.json["mean"] == 0.5 and "1 run will be graded against the stored cases" in result.err


def test_runs_of_two_prompts_get_a_mean_each(project, model):
    project.machine()
    model.script = lambda request: request.input if "exactly" in request.system else "No."
    project.json("suite", "m")
    project.write("machines/m/instructions.md", "Repeat it exactly.")
    project.json("suite", "m", "--limit", 2)
    report = project.json("grade", "m", "--all")
    assert {(one["version"], one["cases"], one["mean"]) for one in report["groups"]} == {
        ("v1", 4, 0),
        ("v1+edits", 2, 1),
    }
    shown = project("watch", report["job"]).out
    assert "1.000" in shown and "0.000" in shown and f"{report['mean']:.3f}" not in shown


def test_the_cases_of_an_unknown_job_are_not_found(project):
    with project.client() as client, pytest.raises(NotFound):
        client.service.grading.case_sets("test", "m", "nowhere")


def test_a_grading_that_changes_no_score_leaves_a_suite_its_causes(miskeyed):
    job = miskeyed.json("suite", "m")["job"]
    miskeyed.write("machines/m/instructions.md", "This is another snapshot, with the same rubric.")
    miskeyed("eval", "m", miskeyed.json("runs")[0]["id"])
    later = miskeyed.json("watch", job)
    assert (later["mean"], later["failures"]["failed"], later["regraded"]["is_shown"]) == (0.5, 1, True)

    miskeyed.edit("machines/m/cases.csv", "Nairobi,Nairobi", "Nairobi,Mombasa")
    grading = miskeyed.json("grade", "m")["job"]
    later = miskeyed.json("watch", job)
    assert (later["mean"], later["regraded"]["first_mean"], len(later["cases"])) == (0.25, 0.5, 2)
    assert f"machine explain {grading}" in later["warnings"][0]
