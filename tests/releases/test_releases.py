"""What a release stored opens whole in this one, and its paused jobs finish."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from machine_workers.store.database.connection import Database
from machine_workers.store.database.migrate import migrate
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import results
from tests.api.improve import test_gepa
from tests.api.improve.train.test_rl import learns_at
from tests.releases.record import script, tables_in
from tests.releases.record_paused import TINKER_MODEL, measuring, optimizing, searching, use_tinker


def as_typed(table, row):
    """SQLite keeps a boolean as a number, and JSON keeps bytes as hex."""
    readers = {bool: bool, bytes: bytes.fromhex}
    return {
        name: read(value) if value is not None and (read := readers.get(table.c[name].type.python_type)) else value
        for name, value in row.items()
    }


def restore(url, kept):
    with closing(Database(url)) as database:
        migrate(database, kept["revision"])
        with database.write() as tx:
            for name, table in tables_in(tx).items():
                if rows := [as_typed(table, row) for row in kept["rows"][name]]:
                    tx.connection.execute(table.insert(), rows)
                serial = table.autoincrement_column
                if url.startswith("postgresql") and serial is not None:
                    sequence = f"pg_get_serial_sequence('{name}', '{serial.name}')"
                    tx.connection.exec_driver_sql(f"SELECT setval({sequence}, max({serial.name})) FROM {name}")


def as_much_of(now, then):
    """Without the fields that later releases added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_much_of(now[key], then[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(as_much_of, now, then))
    return now


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.json")), ids=lambda file: file.stem)
def kept(request):
    return json.loads(request.param.read_text())


def test_a_release_s_store_opens_whole_and_its_paused_job_goes_on(kept, database_url, project, model):
    restore(database_url, kept)
    project.env["MACHINE_DATABASE_URL"] = database_url
    for asked in kept["answers"]:
        answer = json.loads(json.dumps(asked["answer"]).replace('"openai/', '"openai:'))  # as the ledger now shows it
        assert as_much_of(project.json(*asked["command"]), answer) == answer

    with closing(Database(database_url)) as database, database.read() as tx:
        for job in kept["rows"]["jobs"]:  # A replay needs each child's result, and its spec if the digest has moved.
            spec, stored = results.job_info(tx, job["id"]).spec.model_dump(mode="json"), json.loads(job["spec"])
            assert as_much_of(spec, stored) == as_much_of(stored, spec)
            assert (results.stored_result(tx, job["id"]) is None) == (job["result"] is None)
        assert all(runs.detail(tx, run["id"]).run for run in kept["rows"]["runs"])
    for suite in (job["id"] for job in kept["rows"]["jobs"] if job["kind"] == "suite" and job["result"]):
        runs_of_it, explained = project.json("runs", "--job", suite), project.json("explain", suite)
        assert explained["graded"] == sum(run["status"] == "graded" for run in runs_of_it)
        assert project("results", suite, "--out", project.root / "report.html").code == 0

    assert {run["case_id"] for run in project.json("runs", "--search", "a NOTE first")} == {"c0"}

    model.script = script
    (paused,) = project.json("jobs", "--status", "paused")
    report = project.json("resume", paused["job"], "--budget", 1, "--base-url", model.url)
    assert (report["passed"], report["version"]) == (2, "v2")
    project.json("checkout", "m")
    assert project.read("machines/m/instructions.md") == "Repeat the input exactly."


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_tinkers_prices_as_a_release_read_them_are_kept(release, database_url, project):
    kept = json.loads(Path(__file__).with_name(f"{release}.json").read_text())
    listed = [{"model": name, "price": '{"input":"1","output":"2","train":"3"}', "read_at": 1e9} for name in "ab"]
    restore(database_url, kept | {"rows": kept["rows"] | {"tinker_prices": listed}})
    rows = {row["model"]: row for row in project.json("prices", MACHINE_DATABASE_URL=database_url)}
    assert [(rows[name]["train"], rows[name]["source"][:24]) for name in "ab"] == [(3, "Tinker's list, read 2001")] * 2


def test_the_machinist_of_0_1_0_is_told_how_to_get_the_new_one(project):
    project.write("machines/machinist/machine.py", "from machine_api.approving import Review")
    assert "move its folder away, and run `machine init`" in project.json("run", "machinist", "Hi", code=2)["error"]


def paused_jobs(*kinds):
    files = sorted(file for kind in kinds for file in Path(__file__).parent.glob(f"*/paused-{kind}.json"))
    named = [pytest.param(file, file.stem.partition("-")[2], id=f"{file.parent.name}-{file.stem}") for file in files]
    return pytest.mark.parametrize(("file", "kind"), named)


def restore_paused(file, database_url, project):
    kept = json.loads(file.read_text())
    restore(database_url, kept)
    project.env["MACHINE_DATABASE_URL"] = database_url
    for path, text in kept["files"].items():
        project.write(path, text)
    return kept["job"]


def assert_ends_with_a_winner(project, job):
    assert project.json("status", job)["status"] == "done"
    project.json("commit", "m")


@paused_jobs("optimize", "gepa", "evolve")
def test_a_release_s_paused_search_finishes(file, kind, database_url, project, model):
    job = restore_paused(file, database_url, project)
    model.script = {"optimize": optimizing, "gepa": test_gepa.script, "evolve": searching}[kind]
    project.json("resume", job, "--base-url", model.url)
    assert_ends_with_a_winner(project, job)


@paused_jobs("race", "precision", "question")
def test_a_release_s_paused_measurement_finishes(file, kind, database_url, project, model):
    job = restore_paused(file, database_url, project)
    model.script = measuring
    done = project.json("resume", job, "--base-url", model.url)
    if kind == "race":
        assert {cell["key"]: bool(cell["dropped_after"]) for cell in done["cells"]} == {"strong": False, "m": True}
    elif kind == "precision":
        assert (done["mean"], done["sample"]["precision_reached"]) == (0, True) and 10 < done["graded"] < 80
    else:
        assert (done["yes"], done["runs"], len(model.requests)) == (4, 4, 2)


@paused_jobs("train", "rl")
def test_a_release_s_paused_training_finishes(file, kind, database_url, project, tmp_path, monkeypatch):
    from tests.support.tinker_server import TinkerServer

    monkeypatch.chdir(tmp_path)
    job = restore_paused(file, database_url, project)
    with TinkerServer(TINKER_MODEL) as tinker:
        use_tinker(project, tinker)
        if kind == "rl":
            tinker.script, tinker.weights = learns_at(2), json.loads(project.read("machines/_service/weights.json"))
        project.json("resume", job)
    assert_ends_with_a_winner(project, job)
