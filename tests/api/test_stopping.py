import csv
import time
from collections import Counter

import pytest

from machine_api.sdk import connect, format_report
from machine_core.jobs.suite import SEED
from machine_core.stats.order import Order
from machine_workers.store.scheduling import reports
from tests.support.model_server import refuse
from tests.support.project import CALL_COST
from tests.support.waiting import until

# Each model fails the cases whose numbers end in these digits.
SKILLS = {"m": "9", "twin": "9", "fair": "59", "poor": "123456789"}
RACE = ("matrix", "m", "--race")


def number(request):
    return int(request.input.split()[1])


def skilled(request):
    return "no" if request.input[-1] in SKILLS[request.body["model"]] else request.input


def models(*names):
    return [f"--model={name}" for name in names]


@pytest.fixture
def field(project, model):
    project.machine(cases=300)
    prices = "".join(f'[prices."{name}"]\ninput = 1\noutput = 2\n' for name in SKILLS if name != "m")
    project.write("machine.toml", project.read("machine.toml") + prices)
    model.script = skilled
    return project


def standings(done):
    return [(cell["key"], cell["dropped_after"], cell["report"]["graded"]) for cell in done["cells"]]


def test_a_paused_suite_has_a_fair_sample_of_a_sorted_file(project, model, monkeypatch):
    monkeypatch.setattr(reports, "CASES_ON_A_PAGE", 30)
    project.machine(cases=80)
    model.script = lambda request: request.input if number(request) < 40 else "no"
    paused = project.json("suite", "m", "--budget", 0.024, "--concurrency", 1, "--trials", 2, code=3)
    asked, (low, high) = [*map(number, model.requests)], paused["sample"]["interval"]
    assert asked == [Order(80, SEED).case_at(place) for place in range(len(asked))]
    assert 20 < len(asked) < 70
    assert 0.2 < low < 0.5 < high < 0.8
    assert f"from {len(asked)} of 80 cases in random order" in project("watch", paused["job"]).out
    done = project.json("resume", paused["job"], "--budget", 1)
    assert [(case["id"], case["scores"]) for case in done["cases"]] == [(f"c{n}", [n < 40] * 2) for n in range(80)]
    assert "sample" not in done


def test_a_suite_stops_at_its_precision_and_is_whole(field, model):
    out, junit = field.root / "runs.csv", field.root / "junit.xml"
    done = field.json("suite", "m", "--precision", 0.1, "--trials", 3, "--out", out, "--junit", junit)
    sample, runs = done["sample"], len(model.requests)
    assert 36 < runs == done["graded"] == done["graded_cases"] < 120
    assert (sample["precision_reached"], sample["all_runs"]) == (True, 900)
    assert sample["interval"] == pytest.approx(done["pass_rate_interval"], abs=1e-6)
    assert done["mean"] - 0.1 <= sample["interval"][0] < 0.9 < sample["interval"][1]
    assert done["saved"] == {"precision": (900 - runs) * CALL_COST}
    listed = [int(row["case"][1:]) for row in csv.DictReader(out.read_text().splitlines())]
    assert listed == sorted(map(number, model.requests))
    assert 'errors="0"' in junit.read_text()
    assert field.json("resume", done["job"])["graded"] == len(model.requests) == runs


def test_a_threshold_must_be_cleared_by_the_whole_interval(field):
    doubtful = field("suite", "m", "--precision", 0.2, "--min-mean", 0.75)
    assert (doubtful.code, "on a sample, but its interval" in doubtful.out) == (1, True)
    assert field("suite", "m", "--precision", 0.2, "--min-mean", 0.5).code == 0
    assert field("suite", "m", "--precision", 0.2, "--min-mean", 0.5, "--model", "poor").code == 1


def test_too_few_cases_are_named_before_and_after(project, model):
    project.machine(cases=4)
    short = project("suite", "m", "--precision", 0.25, "--trials", 5)
    assert (short.code, len(model.requests)) == (0, 20)
    assert "cannot be reached with 4 cases" in short.err
    assert "the cases and trials ran out" in short.out
    assert "--tree" in project("suite", "m", "--precision", 0.25, "--tree").err
    assert "can drop no cell" in project(*RACE, *models("m", "n"), "--dry-run", "--budget", "none").err


def test_errors_neither_narrow_the_interval_nor_survive_a_resume(field, model):
    model.script = lambda request: request.input if number(request) % 10 < 8 else refuse(400, f"No {request.input}.")
    broken = field.json("suite", "m", "--precision", 0.15, code=3)
    assert (broken["mean"], broken["sample"]["precision_reached"]) == (1, False)
    assert broken["sample"]["interval"][0] < 0.8
    model.script = lambda request: request.input if number(request) % 10 < 8 else "no"
    mended = field.json("resume", broken["job"])
    assert (mended["graded"], mended["sample"]["precision_reached"]) == (broken["planned"], True)


def test_a_regraded_suite_goes_on_until_it_is_precise_again(field):
    field.machine(cases=300, evaluator='{"same": check("same", lambda run: True)}')
    first = field.json("suite", "m", "--precision", 0.15, "--model", "fair")
    field.machine(cases=300)
    again = field.json("resume", first["job"], "--regrade")
    assert (first["graded"], again["sample"]["precision_reached"]) == (23, True)
    assert again["graded"] > 35


def test_a_race_ends_when_one_cell_is_left(field, model):
    done = field.json(*RACE, *models("poor", "fair", "m"))
    assert standings(done) == [("m", None, 100), ("fair", 100, 100), ("poor", 50, 50)]
    assert Counter(request.body["model"] for request in model.requests) == {"m": 100, "fair": 100, "poor": 50}
    assert [cell["report"]["saved"]["race"] / CALL_COST for cell in done["cells"]] == [200, 200, 250]
    assert done["cells"][2]["from_best"]["cases"] == 50
    shown = field("watch", done["job"]).out
    assert "poor: It was dropped after 50 runs" in shown
    assert "250 of 900" in shown
    assert field.json("results", done["job"], "--out", field.root / "all.csv")["runs"] == 250


def test_a_dropped_cell_is_ranked_by_the_cases_that_it_ran(field, model):
    """Its cases were easy, so its mean is above that of the cells which went on to hard ones."""
    field.machine(cases=120)
    easy = [Order(120, SEED).case_at(place) for place in range(50)]
    model.script = lambda r: r.input if number(r) in easy[10 * (r.body["model"] == "fair") :] else "no"
    best, _, dropped = field.json(*RACE, *models("fair", "m", "twin"))["cells"]
    assert (best["key"], best["is_best"], best["report"]["mean"]) == ("m", True, pytest.approx(50 / 120))
    assert (dropped["report"]["mean"], dropped["on_frontier"]) == (0.8, False)
    assert dropped["from_best"]["difference"] == pytest.approx(-0.2)
    assert dropped["from_best"]["p_value"] >= 2 * 3 * 3 * 2**-10 - 1e-9  # two sides, three pairs and three looks


def test_equal_cells_run_to_the_end_and_are_not_told_apart(field, monkeypatch):
    field.machine(cases=60)
    for name, value in field.env.items():
        monkeypatch.setenv(name, value)
    with connect(workspace=field.root) as team:
        table = team.load("m").matrix(model=["m", "twin", "poor"], race=True).wait()
    assert [(cell.key, cell.report.graded) for cell in table.cells] == [("m", 60), ("twin", 60), ("poor", 50)]
    assert "These could not be told apart: m, twin." in format_report(table)


def test_a_cell_is_not_dropped_for_its_errors(field, model):
    field.machine(cases=120)
    lost = {Order(120, SEED).case_at(place) for place in range(0, 120, 3)}

    def script(request):
        if request.body["model"] == "m" and number(request) in lost:
            return refuse(400, "No " + "x" * number(request))  # Alike, they would pause the job.
        return skilled(request)

    model.script = script
    broken = field.json(*RACE, *models("m", "twin", "poor"), code=3)
    assert {key: after for key, after, _ in standings(broken)} == {"m": None, "twin": None, "poor": 50}
    model.script = skilled
    assert standings(field.json("resume", broken["job"])) == [("m", None, 120), ("twin", None, 120), ("poor", 50, 50)]


def test_a_race_decides_the_same_through_pauses(field, model, database_url):
    field.env["MACHINE_DATABASE_URL"] = database_url
    job = field.json(*RACE, *models("poor", "fair", "m"), "--budget", 0.025, code=3)["job"]
    field.json("resume", job, "--budget", 0.045, code=3)
    done = field.json("resume", job, "--budget", 1)
    assert standings(done) == [("m", None, 100), ("fair", 100, 100), ("poor", 50, 50)]
    assert len(model.requests) == 250


def test_a_slow_cell_holds_the_round_and_a_kill_changes_nothing(field, model):
    is_held = True

    def script(request):
        while is_held and request.body["model"] == "m" and number(request) == Order(300, SEED).case_at(7):
            time.sleep(0.02)
        return skilled(request)

    model.script = script
    command = field.spawn(*RACE, *models("poor", "fair", "m"), MACHINE_LEASE_SECONDS="1")
    until(lambda: len(model.billed) >= 149)
    (job,) = until(lambda: [job for job in field.json("jobs") if job["finished"] == 149])
    assert (job["planned"], job["withheld"], len(model.requests)) == (150, 750, 150)
    command.kill()
    until(lambda: field.json("jobs")[0]["status"] == "paused")
    is_held = False
    assert standings(field.json("resume", job["job"])) == [("m", None, 100), ("fair", 100, 100), ("poor", 50, 50)]


@pytest.mark.thorough
def test_real_workers_decide_as_an_embedded_job_does(field, start_team):
    commands = [(*RACE, *models("poor", "fair", "m")), ("suite", "m", "--precision", 0.1)]
    race, suite = (field.json(*command) for command in commands)
    start_team().start_workers(2)
    assert standings(field.json(*commands[0])) == standings(race)
    assert field.json(*commands[1])["sample"] == suite["sample"]
