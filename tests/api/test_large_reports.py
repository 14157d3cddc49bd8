"""A report of more cases than one page holds."""

import random
import tracemalloc

import pytest

from machine_core.cases.reading import read_cases
from machine_core.cases.shelf import Shelf
from machine_workers.store.scheduling import reports

NOT_TIMES = ("mean", "stderr", "pass_rate", "pass_at_k", "criteria", "graded", "errors", "cases")
UNEVEN = """
    def grade(run):
        number = int(run.input.split()[1])
        return 1 / (number != 11) * ((number * run.trial) % 3) / 2
"""


def without_times(report):
    cases = [{name: value for name, value in case.items() if name != "seconds"} for case in report["cases"]]
    return {name: report[name] for name in NOT_TIMES} | {"cases": cases}


def test_every_reader_gets_the_same_report_from_pages_as_from_one(project, database_url, monkeypatch):
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine(code=UNEVEN, evaluator='{"thirds": check("thirds", grade)}', cases=45)
    whole = project.json("suite", "m", "--trials", 3, code=3)
    monkeypatch.setattr(reports, "CASES_ON_A_PAGE", 7)
    paged = project.json("suite", "m", "--trials", 3, code=3)
    assert (len(paged["cases"]), without_times(paged)) == (45, without_times(whole))

    shown = (project("watch", one["job"]).out.replace(one["job"], "JOB") for one in (whole, paged))
    whole_table, paged_table = (text.partition("latency")[0] for text in shown)
    assert ("lowest 10 of 44 cases" in paged_table, paged_table) == (True, whole_table)
    with project.client() as client:
        sizes = [len(client.service.jobs.result(paged["job"], paged=one).parsed().cases) for one in (True, False)]
        assert sizes == [7, 45]
        assert len(client.service.experiments.outcome(paged["job"]).cases) >= 44

    project.edit("machines/m/machine.py", "(number != 11)", "1")
    regraded = project.json("resume", paged["job"], "--regrade")
    assert [len(case["scores"]) for case in regraded["cases"]] == [3] * 45


def test_cases_that_have_been_read_wait_outside_the_memory(project):
    file = project.write("cases.json", [{"input": f"{number} " + "x" * 2000} for number in range(5000)])
    tracemalloc.start()
    try:
        cases = read_cases(file)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(cases), held < file.stat().st_size / 10) == (5000, True)


@pytest.mark.parametrize("seed", range(3))
def test_a_shelf_reads_as_its_list_does(seed):
    rng = random.Random(seed)
    items = [{"text": "é" * rng.choice([0, 10, 100_000])} for _ in range(rng.randint(1, 40))]
    shelf, ends = Shelf(items), [None, *range(-45, 45)]
    for _ in range(20):
        part, index = slice(rng.choice(ends), rng.choice(ends)), rng.randrange(-len(items), len(items))
        assert (list(shelf[part]), shelf[index]) == (items[part], items[index])
