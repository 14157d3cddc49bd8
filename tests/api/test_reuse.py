"""What --reuse takes and charges, and that nothing counts a reused run twice."""

import json
from contextlib import closing

import pytest

from machine_api.options import JobOptions
from machine_api.sdk import connect
from machine_core.improve.gate.compare import CompareSpec
from machine_core.jobs.suite import SuiteSpec
from machine_core.records.errors import MachineError
from machine_workers.store.database.connection import Database
from machine_workers.store.improve.good_runs import GoodRunFilter, count_good_runs
from machine_workers.store.runs import scores
from machine_workers.store.scheduling import jobs
from tests.support.model_server import ModelServer, refuse, say, verdict
from tests.support.project import CALL_COST, JUDGED

NEW_CASE, NO_RUN = "the case is new, or has been edited", "that job has no run of the trial"
TAKES_NOTES = """
    @tool
    def look(sandbox: Sandbox) -> str:
        sandbox.write("notes", "x" + (sandbox.read("notes") if sandbox.list() else ""))
        return "x"
"""


@pytest.fixture(autouse=True)
def more_models(project):
    prices = "".join(f'[prices."{name}"]\ninput = 1\noutput = 2\n' for name in ("b", "c"))
    project.write("machine.toml", project.read("machine.toml") + prices)


@pytest.fixture
def store(project, tmp_path):
    project.env["MACHINE_DATABASE_URL"] = url = f"sqlite:///{tmp_path}/store.db"
    with closing(Database.open(url)) as database:
        yield database


def runs_of(project, job):
    return project.json("runs", "--job", job, "--limit", 1000)


def test_more_trials_pay_only_for_the_rest(project, model):
    project.machine(evaluator=JUDGED, cases=2)
    first = project.json("suite", "m", "--trials", 3)["job"]
    command = ["suite", "m", "--trials", 10]
    assert f"6 of these runs are in job {first} already" in project(*command, "--dry-run").err
    forecast = project.json(*command, "--reuse", first[:8], "--dry-run")
    assert (forecast["reused"], forecast["cost"], len(model.requests)) == (6, 28 * CALL_COST, 12)

    result = project(*command, "--reuse", first, "--json")
    done = result.json
    assert f"Not reusing 14: {NO_RUN}" in result.err
    assert (done["graded"], done["reused"], done["not_reused"]) == (20, 6, {NO_RUN: 14})
    assert (done["spent"], done["saved"], len(model.requests)) == (28 * CALL_COST, {"reuse": 12 * CALL_COST}, 40)
    assert done["agent_cost"] == done["judge_cost"] == 20 * CALL_COST
    originals = {run["id"]: run for run in runs_of(project, first)}
    for copy in (run for run in runs_of(project, done["job"]) if "reused_from" in run):
        original = originals.pop(copy["reused_from"])
        kept = ("case_id", "trial", "cost", "judge_cost", "model_seconds", "judge_seconds", "score")
        assert [copy[name] for name in kept] == [original[name] for name in kept]
        assert f"from run {original['id']} of job {first}" in project("show", copy["id"]).out
    assert not originals
    assert project("runs", "--job", done["job"]).out.count(f"reused from job {first[:8]}") == 6

    # A job that reused can be reused, and with nothing left to pay for, it needs no budget.
    again = project.json(*command, "--reuse", done["job"], "--budget", 0)
    assert (again["reused"], again["spent"], len(model.requests)) == (20, 0, 40)
    assert sum(run["reused_from_job"] == first for run in runs_of(project, again["job"])) == 6


def test_it_is_off_unless_asked_for_and_free_runs_get_no_hint(project, model):
    project.machine()
    first = project.json("suite", "m")["job"]
    plain = project("suite", "m", "--json")
    assert (plain.json["reused"], len(model.requests)) == (0, 8)
    assert f"--reuse {first} would save about $0.0008" in plain.err
    for other in (["--harness", "echo"], ["--harness", "echo"], ["--model", "b"]):
        assert "--reuse" not in project("suite", "m", *other).err


@pytest.mark.parametrize("file", ["machines/m/cases.json", "machines/m/more.json"])
def test_new_cases_are_all_that_is_paid_for_though_the_rows_move(project, model, file):
    project.machine()
    rows = [{"input": f"q{n}"} for n in (0, 1, 2, 3, 4, 5, 6, 6)]
    first = project.json("suite", "m", "--cases", project.write(file, rows))["job"]
    rows = [*({"input": f"q{n}"} for n in (7, 8, 9, 10, 6)), *reversed(rows)]
    with connect(workspace=project.root) as connection:
        job = connection.load("m").suite(cases=project.write(file, rows), reuse=first).wait()
    assert sorted(request.input for request in model.requests[8:]) == ["q10", "q6", "q7", "q8", "q9"]
    assert (job.reused, job.not_reused, job.mean) == (8, {NEW_CASE: 5}, 1)
    made = runs_of(project, project.json("jobs")[0]["job"])
    assert len({run.get("reused_from", run["id"]) for run in made}) == len({run["case_id"] for run in made}) == 13


def test_a_file_of_cases_counts_as_code_if_the_machine_could_read_it(project):
    project.machine(code="from pathlib import Path\nDATA = [*Path(__file__).parent.glob('*.json')]")
    first = project.json("suite", "m", "--cases", project.write("machines/m/more.json", [{"input": "a"}]))["job"]
    edited = project.write("machines/m/more.json", [{"input": "a"}, {"input": "b"}])
    done = project.json("suite", "m", "--cases", edited, "--reuse", first)
    assert done["not_reused"] == {"the file m/more.json differs": 2}


def test_matrices_and_suites_reuse_each_other(project, model):
    rows = [{"input": text, "expected": text} for text in "xy"]
    common = ["--cases", project.write("rows.json", rows), "--grader", "exact"]
    alone = project.json("suite", *common, "--model", "b")["job"]
    two = project.json("matrix", *common, "--model", "m", "--model", "b", "--reuse", alone)
    command = ["matrix", *common, "--model", "c", "--model", "m", "--model", "b", "--reuse", two["job"]]
    assert project.json(*command, "--dry-run")["cost"] == 2 * CALL_COST
    three = project.json(*command)
    assert (two["reused"], three["reused"], three["spent"]) == (2, 4, 2 * CALL_COST)
    cells = {cell["key"]: cell for cell in three["cells"]}
    assert cells["c"]["report"]["not_reused"] == {"the model differs": 2}
    assert {cell["cost_per_run"] for cell in cells.values()} == {CALL_COST}
    for source, reused in ((three["job"], 2), (cells["c"]["job"], 2), (cells["b"]["job"], 0)):
        assert project.json("suite", *common, "--model", "c", "--reuse", source)["reused"] == reused
    assert [request.body["model"] for request in model.requests] == [*"bbmmcccc"]


def test_two_equal_cells_do_not_share_runs(project):
    project.machine(cases=1)
    files = [part for name in "xy" for part in ("--instructions", project.write(f"{name}.md", "Repeat the input."))]
    done = project.json("matrix", "m", *files, "--reuse", project.json("suite", "m")["job"])
    assert (done["reused"], done["spent"]) == (1, CALL_COST)


def test_a_family_pays_for_the_member_that_changed(project, model):
    project.machine(cases=2)
    source = "from machine_core import *\nfrom ..machine import machine as parent\n"
    project.write("machines/m/kid/machine.py", f"{source}machine = define_child(parent, name='m/kid', intent='Old.')")
    project.write("machines/m/kid/cases.json", [{"input": "kid"}])
    first = project.json("suite", "m", "--tree")["job"]
    assert project.json("suite", "m/kid", "--reuse", first)["reused"] == 1
    project.edit("machines/m/kid/machine.py", "Old.", "New.")
    assert project.json("suite", "m", "--tree", "--reuse", first)["reused"] == 2
    assert [request.input for request in model.requests[3:]] == ["kid"]


def test_another_judge_gives_its_own_verdicts(project, model):
    project.machine(evaluator=JUDGED, cases=2)
    model.script = lambda request: verdict(int(request.body["model"] == "m")) if request.is_judge else request.input
    first = project.json("suite", "m")["job"]
    command = ["suite", "m", "--reuse", first, "--judge-model", "b"]
    assert project.json(*command, "--dry-run")["cost"] == 2 * CALL_COST
    done = project.json(*command)
    assert (done["reused"], done["criteria"], done["judges"]) == (2, {"same": 1, "good": 0}, ["openai:b"])
    assert (done["spent"], done["judge_cost"], done["saved"]) == (2 * CALL_COST,) * 2 + ({"reuse": 2 * CALL_COST},)
    changes = project.json("diff", first, done["job"])
    assert (changes["compares_graders"], changes["score"]["difference"]) == (True, -0.5)


def test_a_judge_of_the_same_name_at_another_address_is_another_judge(project, model):
    project.machine(evaluator=JUDGED, cases=1)
    project.write("machine.toml", f'{project.read("machine.toml")}[providers.far]\nbase_url="{model.url}"\n')
    first = project.json("suite", "m", "--judge-model", "far:b")["job"]
    with ModelServer() as other:
        other.script = lambda request: verdict(0)
        project.edit("machine.toml", f'base_url="{model.url}"', f'base_url="{other.url}"')
        done = project.json("suite", "m", "--judge-model", "far:b", "--reuse", first)
    assert (done["reused"], done["criteria"]["good"]) == (1, 0)


def test_failed_silent_and_ungraded_runs_are_reused_like_the_rest(project, model):
    project.machine(evaluator=JUDGED)
    answers = {"m 0": "m 0", "m 1": "wrong", "m 2": "", "m 3": "baffling"}

    def script(request):
        if not request.is_judge:
            return answers[request.input]
        return refuse(400) if "baffling" in request.input else verdict(1)

    model.script = script
    first = project.json("suite", "m", code=3)
    model.script = lambda request: verdict(0) if request.is_judge else request.input
    done = project.json("suite", "m", "--reuse", first["job"])
    assert (first["graded"], done["graded"], done["reused"], done["spent"]) == (3, 4, 4, CALL_COST)
    assert [case["scores"] for case in done["cases"]] == [[1], [0.5], [0], [0]]

    for scored, source in ((first["job"], done["job"]), (done["job"], done["job"])):
        again = project.json("suite", "m", "--failed-in", scored, "--reuse", source)
        assert (again["reused"], again["criteria"]["same"]) == (0, 1)


def test_a_paused_job_s_unfinished_runs_go_on_and_get_no_second_chance(project, model):
    project.machine(code=TAKES_NOTES, settings="tools=[look]", cases=2)

    def script(request):
        is_lost = request.input != model.requests[0].input and len(request.tool_results) < 80
        return say("lost", calls=[("look", {})]) if is_lost else request.input

    model.script = script
    paused = project.json("suite", "m", "--concurrency", 1, "--budget", 0.018, code=3)
    calls = len(model.requests)
    assert (paused["status"], paused["graded"]) == ("paused", 1)
    assert calls > 2
    result = project("suite", "m", "--reuse", paused["job"], "--json")
    assert "1 of them had not ended" in result.err
    assert (result.json["reused"], result.json["stop_reasons"]) == (2, {"finished": 1, "step_limit": 1})
    assert (len(model.requests), result.json["saved"]) == (21, {"reuse": calls * CALL_COST})
    assert result.json["spent"] == (21 - calls) * CALL_COST
    (lost,) = (run["id"] for run in runs_of(project, result.json["job"]) if run["stop_reason"] == "step_limit")
    run = project.json("show", lost)["run"]
    assert run["file_changes"]["notes"] == "".join(step["text"] for step in run["trajectory"] if step["role"] == "tool")


def test_corrected_cases_are_reused_once_their_runs_are_regraded(project, model):
    project.machine(evaluator='{"right": exact()}', cases=[{"input": "a", "expected": "typo"}])
    first = project.json("suite", "m", "--trials", 2)["job"]
    project.edit("machines/m/cases.json", "typo", "a")
    assert project.json("suite", "m", "--reuse", first, "--dry-run")["reused"] == 0
    project.json("grade", "m", "--job", first)
    done = project.json("suite", "m", "--trials", 2, "--reuse", first)
    assert (done["reused"], done["mean"], len(model.requests)) == (2, 1, 2)


def test_held_out_runs_stay_held_out(project, store):
    project.machine()
    project.write("machines/m/holdout.json", project.read("machines/m/cases.json"))
    held_out = project.json("suite", "m", "--holdout")["job"]
    assert project.json("suite", "m", "--holdout", "--reuse", held_out)["reused"] == 4
    with store.read() as tx:
        assert count_good_runs(tx, GoodRunFilter("test", "m")) == 0
    assert project.json("suite", "m", "--reuse", held_out)["reused"] == 0


def test_a_machine_s_runs_count_once(project, store):
    project.machine(evaluator=JUDGED)
    first = project.json("suite", "m")["job"]
    second = project.json("suite", "m", "--reuse", first)["job"]
    copy = runs_of(project, second)[0]
    project.json("mark", copy["id"], "bad")
    assert [len(project.json("show", run)["feedback"]) for run in (copy["id"], copy["reused_from"])] == [1, 1]
    with store.read() as tx:
        assert count_good_runs(tx, GoodRunFilter("test", "m")) == 3
        assert [suite.job for suite in scores.of_machine(tx, "test", "m")] == [first]
    assert project.json("suite", "m", "--dry-run")["based_on"] == 4
    assert project.json("agree", "m", "good", "--with", "judge")["runs"] == 4
    assert project.json("grade", "m", "--all")["planned"] == 4
    assert project.json("grade", "m", "--job", second)["planned"] == 4


def test_reused_trials_do_not_pace_the_budget(project, store):
    project.machine()
    done = project.json("suite", "m", "--trials", 2, "--reuse", project.json("suite", "m")["job"])
    with store.read() as tx:
        assert set(json.loads(jobs.get(tx, done["job"]).run_costs)) == {CALL_COST}


def test_a_diff_counts_a_shared_run_on_one_side(project, model):
    project.machine(cases=6)
    first = project.json("suite", "m", "--out", before := project.root / "before.csv")["job"]
    same = project.json("suite", "m", "--reuse", first, "--baseline", first)
    assert (same["diff"]["score"], same["diff"]["shared_runs"]) == (None, 6)
    assert "no case has another run to compare" in project("diff", first, same["job"]).err
    model.script = lambda request: "wrong"
    command = ["suite", "m", "--trials", 2, "--reuse", first, "--out", after := project.root / "after.csv"]
    more = project.json(*command, "--baseline", first, code=1)["job"]
    assert after.read_text().count(first) == 6
    for sides, difference in ((first, more), -1), ((more, first), 1), ((before, after), -1), ((same["job"], more), -1):
        changes = project.json("diff", *sides)
        assert (changes["score"]["difference"], changes["shared_runs"]) == (difference, 6)


@pytest.mark.thorough
def test_pruning_the_source_harms_no_job_that_reuses_it(project, model, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    large = [{"input": f"{n} " + "x" * 20_000} for n in range(2)]
    project.machine(cases=large)
    first = project.json("suite", "m")["job"]
    project.write("machines/m/cases.json", [{"input": f"new {n}"} for n in range(20)] + large)
    paused = project.json("suite", "m", "--reuse", first, "--budget", 0, code=3)["job"]
    with closing(Database.open(database_url)) as database, database.write() as tx:
        tx.connection.exec_driver_sql(f"UPDATE runs SET started_at = 1 WHERE job = '{first}'")
    assert project.json("prune", "--older-than", "1h")["trajectories"] == 0
    project.json("resume", paused, "--budget", 1)
    copies = [run["id"] for run in runs_of(project, paused) if "reused_from" in run]
    assert len(copies) == 2

    assert project.json("prune", "--older-than", "1h")["trajectories"] == 2
    assert {project.json("show", run)["run"]["input"] for run in copies} == {case["input"] for case in large}
    assert project.json("grade", "m", "--all")["planned"] == 22


def test_what_pruning_left_of_a_job_is_not_reused(project):
    project.machine()
    first = project.json("suite", "m")["job"]
    project.json("mark", runs_of(project, first)[0]["id"], "good")
    project.json("prune", "--older-than", "0s")
    assert project.json("suite", "m", "--reuse", first)["not_reused"] == {"that job has been pruned": 4}


def test_the_gate_neither_takes_runs_nor_gives_them(project, model):
    project.machine()
    first = project.json("suite", "m")["job"]
    with project.client() as client:
        machine, cases = client.upload(client.load("m")), client.upload_cases(client.workspace.cases("m"))
        compare = CompareSpec(current=machine, live=machine, candidate=machine, cases=cases, trials=1, early_stop=False)
        for spec in (compare, SuiteSpec(kind="run", machine=machine, cases=cases)):
            with pytest.raises(MachineError, match="Only a suite or a matrix can reuse"):
                client.send(client.request(spec, JobOptions()).model_copy(update={"reuse": first}))
        assert len(model.requests) == 4
        gate = client.wait(client.submit(compare, JobOptions()).job).job
        side = client.service.experiments.sides(gate)[0].waves[0]
    assert len(model.requests) == 12
    for job in (gate, side):
        assert "belongs to a compare" in project("suite", "m", "--reuse", job).err
    assert "There is no job" in project("suite", "m", "--reuse", "nothing").err
    assert len(model.requests) == 12
