"""What a release stored opens whole in this one, and what it let programs name is still there."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from machine_workers.store.database.connection import Database
from machine_workers.store.database.migrate import migrate
from machine_workers.store.runs import runs
from machine_workers.store.scheduling import results
from tests.releases.record import script, tables_in
from tests.releases.surface import surface


def restore(url, kept):
    with closing(Database(url)) as database:
        migrate(database, kept["revision"])
        with database.write() as tx:
            for name, table in tables_in(tx).items():
                tx.insert(table, kept["rows"][name])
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


def test_no_name_of_a_release_has_gone(kept):
    assert sorted(set(kept["surface"]) - set(surface())) == []


def test_a_release_s_store_opens_whole_and_its_paused_job_goes_on(kept, database_url, project, model):
    restore(database_url, kept)
    project.env["MACHINE_DATABASE_URL"] = database_url
    for asked in kept["answers"]:
        assert as_much_of(project.json(*asked["command"]), asked["answer"]) == asked["answer"]

    with closing(Database(database_url)) as database, database.read() as tx:
        for job in kept["rows"]["jobs"]:  # a replay needs each child's result, and fails if its digest has moved
            assert results.job_info(tx, job["id"]).spec.digest == job["digest"]
            assert (results.stored_result(tx, job["id"]) is None) == (job["result"] is None)
        assert all(runs.detail(tx, run["id"]).run for run in kept["rows"]["runs"])

    model.script = script
    (paused,) = project.json("jobs", "--status", "paused")
    report = project.json("resume", paused["job"], "--budget", 1, "--base-url", model.url)
    assert (report["passed"], report["version"]) == (2, "v2")
    project.json("checkout", "m")
    assert project.read("machines/m/instructions.md") == "Repeat the input exactly."
