import sqlite3
from contextlib import closing


def test_a_large_input_is_stored_once_for_all_its_trials_and_goes_with_the_last(project):
    text, files = 'A "long" \x01line.\n' * 5_000 + "needle", {f"{n}.txt": "x" * 500 for n in range(100)}
    project.machine(cases=[{"input": text, "files": files}])
    assert project.json("suite", "m", "--harness", "echo", "--trials", 5)["passed"] == 5
    run = project.newest_run()["run"]
    assert (run["input"], run["trajectory"][1]["text"], run["files"]) == (text, text, files)
    with project.client() as client:
        found = [client.service.runs.search(word).items for word in ("needle", "thread")]
    assert list(map(len, found)) == [5, 0]

    def stored(query):
        with closing(sqlite3.connect(next(project.root.rglob("store.db")))) as store:
            return store.execute(query).fetchone()[0]

    assert stored("select count(*) from blobs") == 2
    assert stored("select max(length(body)) from trajectories") < 3_000
    project.json("prune", "--older-than", "0s")
    assert stored("select count(*) from blobs") == 0
