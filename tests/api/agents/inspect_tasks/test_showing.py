"""An Inspect task's results are shown everywhere, and no mean is taken over the runs that happen to be in range."""

import csv
import json
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from machine_api import formats
from machine_api.sdk import format_report
from machine_api.up import upkeep
from machine_core.jobs.report import Report, RunSummary
from machine_core.jobs.tally import joined, with_runs
from machine_core.records.inspect_sample import TaskScore
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Database
from machine_workers.store.runs.scores import _without_cases
from machine_workers.store.scheduling import reports
from tests.api.dashboard.conftest import serve  # noqa: F401
from tests.support.inspect_tasks import PYTHON, write_tasks
from tests.support.pages import crawl, text_of

# Only the model "weak" leaves the range, on its last case.
TASK = """
@metric
def many():
    def figures(scores: list[SampleScore]):
        return {"tiny": 0.0000123, **{f"of the long topic number {n}": 0.5 for n in range(300)}}
    return figures

@scorer(metrics=[accuracy(), many()])
def bonus():
    async def score(state, target):
        await get_model(role="grader").generate("1 + 1")
        value = 7 if state.output.completion == "7" else int(state.output.completion == target.text)
        return Score(value=value, explanation="It is <i>so</i> [bold]so.")
    return score

@solver
def helped():
    async def solve(state, generate):
        await get_model(role="helper").generate("Warm up with 8 + 8.")
        return await generate(state)
    return solve

@task
def partly():
    return Task(dataset=sums(6), solver=helped(), scorer=bonus())
"""
WORDS = "The scorer gave 7. It is <i>so</i> [bold]so."
REMEDY = "--range bonus="


@pytest.mark.thorough
def test_a_score_that_leaves_its_range_in_one_run_of_a_matrix(sums, serve, monkeypatch):  # noqa: F811
    monkeypatch.setattr(reports, "CASES_ON_A_PAGE", 2)
    sums.json("new", "partly", "--inspect", f"{write_tasks(sums, TASK)}@partly", "--python", PYTHON)
    table = sums("matrix", "partly", "--model", "m", "--model", "weak", "--map", "grader=j", "--map", "helper=j").out
    assert "bonus: accuracy 1.000, tiny 1.23e-05" in table and "bonus: accuracy 1.667" in table
    assert "from best" not in table and "$?" not in table and table.count(REMEDY) == 1
    (matrix,) = (job["job"] for job in sums.json("jobs"))
    cells = sums.json("watch", matrix)["cells"]
    assert not any(cell["is_best"] or cell["from_best"] or cell["on_frontier"] for cell in cells)
    whole, weak = (cell["job"] for cell in cells)
    (run,) = (one["id"] for one in sums.json("runs", "--job", weak) if one.get("unscaled"))

    _check_the_terminal(sums, weak, run)
    _check_files_and_comparisons(sums, whole, weak)
    with sums.client() as client:
        service = client.service
        assert "1.23e-05" in format_report(service.jobs.result(weak).parsed())
        assert WORDS in format_report(service.runs.get(run).scorecards[0])
        news = upkeep._compared(service, SimpleNamespace(baseline=whole), service.jobs.get(weak))
        assert "accuracy 1.667" in news["news"] and REMEDY in news["news"] and "baseline" not in news
    _check_the_dashboard(web := serve(), matrix, weak, run)

    with closing(Database.open(f"sqlite:///{sums.root}/.machine/store.db")) as database, database.write() as tx:
        tx.run(update(tables.jobs).where(tables.jobs.c.id.in_([whole, weak])).values(status="paused", result=None))
    assert ["Score so far" in text_of(web.get(f"/jobs/{job}")) for job in (whole, weak)] == [True, False]
    assert REMEDY in sums.json("results", weak, "--by", "odd", code=2)["error"]


@pytest.mark.thorough
def test_a_task_stops_at_a_precision_or_as_soon_as_it_has_no_mean(sums):
    task = f"{write_tasks(sums, TASK.replace('sums(6)', 'sums(40)'))}@partly"
    command = ["suite", "--inspect", task, "--python", PYTHON, "--precision", 0.2, "--map=grader=j", "--map=helper=j"]
    done = sums.json(*command, "--trials", 2)
    assert (done["graded"], done["sample"]["precision_reached"], bool(done["metrics"])) == (17, True, True)
    unscaled = sums.json(*command, "--limit", 6, "--trials", 10, "--model", "weak", code=1)
    assert (unscaled["graded"], unscaled["sample"]["interval"]) == (17, None)


def _check_the_terminal(project, job, run):
    report = project.json("watch", job)
    assert (report["graded"], report["mean"], [case["scores"] for case in report["cases"]]) == (6, None, [[]] * 6)
    short, long = project("watch", job).out, project("watch", job, "-v").out
    assert "1.23e-05" in short and "298 more metrics" in short and "0/0" not in short and "criterion" not in short
    assert "topic number 299" in long and WORDS in long
    shown = project("show", run).out
    assert WORDS in shown and "openai:j" in shown and "scorers made 1 call" in shown and "not passed" not in shown
    assert "unscaled" in project("runs", "--job", job, "--imperfect").out
    assert "partly runs under inspect_ai" in project("doctor").out


def _check_files_and_comparisons(project, whole, weak):
    table, lines = project.root / "weak.csv", project.root / "weak.jsonl"
    for file in (table, lines):
        assert "a mean of the scores would leave it out" in project("results", weak, "--out", file).err
    assert [row["unscaled.bonus"] for row in csv.DictReader(table.read_text().splitlines())] == [""] * 5 + ["7"]
    last = json.loads(lines.read_text().splitlines()[-1])
    assert (last["score"], last["unscaled"], last["reasons"]) == (None, {"bonus": 7}, {"bonus": WORDS})
    for side in (weak, table, lines):
        assert REMEDY in project.json("diff", side, whole, code=2)["error"]
    sampling = "labels", "sample", weak, "--criterion", "bonus", "--out", project.root / "labels.csv"
    assert REMEDY in project.json("explain", weak, code=2)["error"]
    assert REMEDY in project.json(*sampling, code=2)["error"]
    assert REMEDY in project.json("results", weak, "--by", "odd", code=2)["error"]


def _check_the_dashboard(web, matrix, job, run):
    pages = {link: text_of(page) for link, page in crawl(web, f"/jobs/{job}", f"/runs/{run}", "/review").items()}
    assert "1.23e-05" in (page := pages[f"/jobs/{job}"]) and REMEDY in page and "topic number 299" not in page
    assert "topic number 299" in pages[f"/jobs/{job}?all_metrics=1"]
    assert WORDS in (page := pages[f"/runs/{run}"]) and "Judged by openai:j" in page and "did not pass" not in page
    assert "Warm up with 8 + 8. Reply, on openai:j" in page
    page = text_of(web.get(f"/compare/matrix/{matrix}"))
    assert "bonus: accuracy 1.667" in page and "From the best" not in page and page.count(REMEDY) == 1
    assert "its scorers are the criteria" in text_of(web.get("/machines/partly"))


def test_a_side_has_no_mean_if_any_of_its_waves_is_unscaled():
    def wave(case, **graded):
        return with_runs(Report(machine="m", trials=1, planned=1), [[RunSummary(id=case, status="graded", **graded)]])

    side = joined([wave("a", score=1, passed=True, scores={"bonus": 1}), wave("b", unscaled=["bonus"])])
    assert (side.graded, side.mean, side.pass_rate, side.criteria, side.case_figures()) == (2, None, None, {}, [])


def test_a_metric_keeps_its_size_and_says_how_many_cases_it_is_over():
    metrics = {"none": None, "zero": 0, "small": -0.0004, "usual": 0.5, "large": 12345.6}
    score = TaskScore(name="s", scorer="s", reducer="max", scored_samples=2, metrics=metrics)
    rows = formats.metric_rows(Report(machine="m", trials=2, planned=6, task_scores=[score]))
    assert [value for _, _, value in rows] == ["–", "0.000", "-0.0004", "0.500", "12,345.600"]
    assert rows[0][0] == "s (max of trials, on 2 of 3 cases)"


def test_a_list_of_jobs_reads_a_report_that_is_cut_anywhere_in_its_metrics():
    score = TaskScore(name="s", scorer="s", metrics={"mean": 5.5})
    report = Report(machine="m", trials=1, planned=1, unscaled=["s"], latency_p95=2)
    stored = report.model_copy(update={"metrics": score.by_name, "task_scores": [score]}).model_dump_json()
    assert all(_without_cases(stored[:end]) == report for end in range(stored.index('"metrics"'), len(stored)))


def test_the_doctor_finds_an_interpreter_that_lacks_inspect(project):
    source = "from machine_core import *\nmachine = from_inspect('evals/task', name={!r}, python={!r})"
    project.write("machines/ours/machine.py", source.format("ours", None))
    project.write("machines/gone/machine.py", source.format("gone", "no/python"))
    said = project("doctor")
    assert "this Python lacks inspect-ai" in said.out and "no interpreter no/python" in said.out and said.code == 1
