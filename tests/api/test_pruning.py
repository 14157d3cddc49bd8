"""What `machine prune` leaves, and what other commands make of it."""

import csv
import json
from contextlib import closing

import pytest
from sqlalchemy import select

from machine_api.sdk import connect
from machine_api.service.backend import Backend
from machine_api.service.browsing import browse
from machine_api.service.serving import LiveRequest
from machine_core.models.options import ModelOptions
from machine_core.records.errors import MachineError
from machine_workers.store.database import tables
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling import pruning
from tests.support.model_server import Reply, verdict

SECRET = "card 4111"


@pytest.fixture
def store(project, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    with closing(Database.open(database_url)) as database:
        yield database


def tables_that_hold(store, text):
    with store.read() as tx:
        contents = {name: list(map(tuple, tx.all(select(table)))) for name, table in tables.metadata.tables.items()}
    return {name for name, rows in contents.items() if text in repr(rows)}


def prune(project):
    return project.json("prune", "--older-than", "0s")


def serve(project, text, model=None, **more):
    with project.client() as client:
        options = client.model_options(ModelOptions(model=model))
        return client.service.serving.run(LiveRequest(project="test", machine="m", input=text, options=options, **more))


@pytest.mark.parametrize("why", ["errors", "budget"])
def test_regrading_a_pruned_suite_pays_for_no_run_again(project, model, why):
    project.machine(cases=6)
    model.script = lambda request: Reply({}, 400) if request.input == "m 5" else request.input
    job = project.json("suite", "m", "--concurrency", 1, *(["--budget", 0.017] * (why == "budget")), code=3)["job"]
    made = len(project.json("runs"))
    assert 0 < prune(project)["trajectories"] <= made
    paid, model.script = len(model.requests), lambda request: request.input
    assert "has been pruned" in project.json("resume", job, "--regrade", "--budget", 1, code=2)["error"]
    assert len(model.requests) == paid
    assert project.json("resume", job, "--budget", 1)["passed"] == len(project.json("runs")) == 6


def test_a_job_of_stages_that_may_go_on_keeps_its_runs(project, model):
    project.machine(cases=10)
    cells = [f"--instructions={project.write(name, name)}" for name in ("a.md", "b.md")]
    project.json("matrix", "m", *cells, "--concurrency", 1, "--budget", 0.018, code=3)
    assert project.json("runs")
    assert prune(project)["trajectories"] == 0


def test_results_say_which_runs_were_pruned_and_pass_off_no_cut_text(project):
    project.machine(cases=[{"id": "long", "input": "word " * 100}, {"id": "marked", "input": "Kept."}])
    job = project.json("suite", "m")["job"]
    project.json("mark", next(run["id"] for run in project.json("runs") if run["case_id"] == "marked"), "good")
    prune(project)
    out = project.root / "runs.csv"
    assert "1 run had been pruned" in project("results", job, "--out", out).err
    long, marked = csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines())
    assert (long["input"], long["output"], long["pruned"], long["input_start"][-1]) == ("", "", "True", "…")
    assert (marked["input"], marked["pruned"], long["score"]) == ("Kept.", "", marked["score"])
    project.json("results", job, "--out", lines := project.root / "runs.jsonl")
    assert json.loads(lines.read_text().splitlines()[0])["pruned"] is True
    assert project.json("diff", lines, job)["score"]["cases"] == 2


def test_a_request_that_has_ended_is_pruned_although_its_process_ended_before_the_report(project, model, store):
    project.machine()
    project.json("suite", "m")
    serve(project, SECRET)
    model.script = lambda request: Reply({}, 400)
    with pytest.raises(MachineError):
        serve(project, f"{SECRET} fails")
    with store.write() as tx:
        unreported = {"status": "paused", "reason_code": "process_ended", "paused_at": tx.now - 1, "ended_at": None}
        tx.run(tables.jobs.update().where(tables.jobs.c.kind == "run").values(unreported))
    prune(project)
    assert tables_that_hold(store, SECRET) == set()
    (answered,) = (job for job in project.json("jobs") if job["kind"] == "run" and job["finished"])
    assert project("resume", answered["job"]).code == 0


def test_no_table_keeps_the_text_of_a_pruned_request_or_exchange(project, model, store, monkeypatch):
    project.machine(evaluator='{"exceptions": judge()}')

    def script(request):
        if request.is_judge:
            return verdict(0, f"It says {SECRET}.") if SECRET in request.input else verdict(1)
        return Reply({"error": {"message": request.input}}, 400) if "fails" in request.input else request.input

    model.script = script
    suite = project.json("suite", "m")["job"]
    served = serve(project, SECRET, metadata={"note": SECRET}, files={"large": SECRET * 5000})
    for text, more in {"fails": {}, "is cancelled": {"budget": 0}, "gets no job": {"model": "unpriced"}}.items():
        with pytest.raises(MachineError):
            serve(project, f"{SECRET} {text}", **more)
    project.json("run", "m", f"{SECRET} typed", "--expected", SECRET)
    monkeypatch.setenv("MACHINE_DATABASE_URL", store.url)
    with connect(workspace=project.root) as connection:
        connection.load("m").run(f"{SECRET} from an application").wait()
    project.json("grade", "m", "--all")
    model.script = lambda request: verdict(1, SECRET if SECRET in request.input else "Fine.")
    assert SECRET in str(project.json("agree", "m", "exceptions", "--with", "judge")["differences"])
    assert {"cases", "runs", "scorecards", "jobs", "tasks", "blobs"} <= tables_that_hold(store, SECRET)
    scores = [run["score"] for run in project.json("runs")]

    prune(project)
    assert tables_that_hold(store, SECRET) == set()
    assert [run["score"] for run in project.json("runs")] == scores
    assert project.json("results", suite, "--by", "id")["slices"]
    assert "pruned" in project("show", served.run).out
    paid = len(model.requests)
    for job in project.json("jobs"):
        assert project("watch", job["job"]).code in (0, 3)
        if job["kind"] == "run":
            assert "pruned" in project.json("results", job["job"], "--by", "id", code=2)["error"]
            with project.client() as client, browse(client.service.runs.backend) as pages:
                assert pages.columns_of(job["job"]) == []
            resumed = project("resume", job["job"], "--budget", 1)
            assert resumed.code == 0 if job["finished"] else "has been pruned" in resumed.err
    assert len(model.requests) == paid


def test_a_request_with_feedback_or_a_newer_twin_keeps_its_case(project, store):
    project.machine()
    project.json("suite", "m")
    project.json("mark", serve(project, "Marked.").run, "good")
    serve(project, "Asked twice.")
    paused = project.json("run", "m", "Asked twice.", "--budget", 0, code=3)["job"]
    prune(project)
    assert "cases" in tables_that_hold(store, "Marked.")
    assert project.json("resume", paused, "--budget", 1)["output"] == "Asked twice."


def test_a_request_is_served_although_its_case_is_pruned_before_its_job_is_made(project, store, monkeypatch):
    project.machine()
    project.json("suite", "m")

    def prune_once(*given):
        monkeypatch.undo()
        pruning.prune(store, 0, dry_run=False)
        return runner(*given)

    runner = Backend.handing_over
    monkeypatch.setattr(Backend, "handing_over", prune_once)
    assert serve(project, "Just now.").output == "Just now."
