"""People label a random sample of a suite's runs, and that corrects its grader's score."""

import json
from collections import Counter

import openpyxl
import pytest

from machine_api import connect, format_report
from machine_api.service.records import CriterionVerdict
from machine_api.workspace import label_sheets
from machine_core import MachineError
from machine_workers.store.runs.draws import _entries
from machine_workers.store.runs.labels import SampleKey
from tests.support import evouna
from tests.support.gated import by_model, gated
from tests.support.model_server import refuse, say
from tests.support.sheets import draw, hand_in, rows_of, save

# The grader passes every other case. People pass those too, and half of the rest.
STRICT = '{"even": check("even", lambda run: int(run.input.split()[1]) % 2 == 0)}'


def people(row):
    return int(row["case"][1:]) % 4 != 3


def suite(project, *options, cases=12, evaluator=STRICT, code=0):
    project.machine(evaluator=evaluator, cases=cases)
    return project.json("suite", "m", *options, code=code)["job"]


def corrected(project, job):
    return project.json("status", job)["corrected"].get("even")


def test_draws_extend_each_other_and_every_report_gives_the_peoples_score(project, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    job = suite(project, "--trials", 2)
    first, second = draw(project, job, 5), draw(project, job, 50, "--criterion", "even")
    assert sorted(row["case"] for row in first + second) == sorted(f"c{n}" for n in range(12))
    asked = f"m {first[0]['case'][1:]}"
    shown = {"row": "1", "input": asked, "reply": asked, "expected": "", "description": "It is even.", "label": ""}
    assert first[0] == shown | {"criterion": "even", "case": first[0]["case"], "run": first[0]["run"]}
    assert "Every case" in project("labels", "sample", job, "--out", project.root / "more.csv").err
    assert corrected(project, job) is None

    assert hand_in(project, first + second, people)["added"] == 12
    score = corrected(project, job)
    assert (score["mean"], score["labels"], score["labels_to_halve"]) == (0.75, 12, None)
    report = project.json("watch", job)
    assert (report["mean"], report["corrected"]) == (0.5, {"even": score})
    for command in (["watch", job], ["status", job], ["agree", "even", "--with", "feedback", "--job", job]):
        assert "even: people would give 0.750 (95% interval" in project(*command).out
    agreed = project.json("agree", "m", "even", "--with", "feedback", "--job", job[:6])
    assert (agreed["corrected"], agreed["runs"], agreed["differing"]) == (score, 12, 3)

    run = first[0]["run"].removeprefix("run-")
    before = project.json("show", run)["reviews"]
    again = hand_in(project, first + second, people)
    assert (again["added"], again["changed"], again["unchanged"]) == (0, 0, 12)
    assert project.json("show", run)["reviews"] == before
    assert hand_in(project, first[:1], lambda row: not people(row))["changed"] == 1
    project.json("mark", run, "clear")
    assert (corrected(project, job)["labels"], corrected(project, job)["skipped"]) == (11, 1)


def test_each_case_is_as_likely_to_be_drawn_first_and_so_is_each_of_its_trials():
    trials = {"a": {"a1": 0}, "b": {"b1": 1}, "c": {"c1": 0, "c2": 1}}
    draws = (_entries(SampleKey([f"{job:016x}"], "even"), trials) for job in range(6000))
    firsts = Counter(max(cases, key=lambda case: case["lot"])["run"] for cases in draws)
    assert firsts == pytest.approx({"a1": 2000, "b1": 2000, "c1": 1000, "c2": 1000}, rel=0.08)


def test_runs_that_someone_picked_never_count(project):
    job = suite(project)
    runs = [run["id"] for run in project.json("runs")]
    with project.client() as client:
        for run in runs:
            client.service.runs.review(run, CriterionVerdict(criterion="even", passed=True))
    rows = draw(project, job, 4)
    project.json("mark", rows[0]["run"].removeprefix("run-"), "good")
    agreed = project("agree", "--with", "feedback", "--job", job)
    assert "12 runs" in agreed.out and "None of these runs was labelled as part of a random sample" in agreed.out

    picked = rows[0] | {"run": next(run for run in runs if run not in str(rows))}
    sheet = save(project.root / "more.csv", [row | {"label": "yes"} for row in [*rows, picked]])
    assert "Line 6" in project.json("labels", "import", sheet, code=2)["error"]
    assert corrected(project, job) is None
    assert hand_in(project, rows, lambda row: True)["added"] == corrected(project, job)["labels"] == 4


def test_stopping_early_costs_nothing_but_sorting_and_skipping_widen_the_interval(project):
    job = suite(project, cases=24)
    first, second, _lost = draw(project, job, 10), draw(project, job, 8), draw(project, job, 3)
    hand_in(project, first[:4] + second[:3], people)
    assert (corrected(project, job)["labels"], corrected(project, job)["skipped"]) == (7, 0)

    hand_in(project, [first[-1], second[-1]], people)
    gappy = corrected(project, job)
    assert (gappy["labels"], gappy["skipped"]) == (9, 9)
    assert gappy["high"] - gappy["low"] > 0.45
    assert "any label for 9 skipped runs" in project("status", job).out
    hand_in(project, draw(project, job, 50, "--unlabelled"), people)
    assert (corrected(project, job)["labels"], corrected(project, job)["skipped"]) == (21, 0)


def test_a_grader_that_is_mended_to_fit_the_labels_does_not_sway_the_correction(project):
    job = suite(project, cases=16)
    rows = draw(project, job, 10)
    hand_in(project, rows, people)
    score, passed = corrected(project, job), [row["input"] for row in rows if people(row)]
    fitted = f'{{"even": check("even", lambda run: run.input in {passed}), "new": check("new", lambda run: True)}}'
    project.machine(evaluator=fitted, cases=16)
    project.json("grade", "m")
    assert corrected(project, job) == score
    assert draw(project, job, 1, "--criterion", "new")[0]["description"] == "It is new."
    project.json("resume", job, "--regrade")
    assert corrected(project, job) == score


def test_an_unfinished_suite_is_refused_and_cases_that_are_graded_late_join_the_sample(project, model, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    job = suite(project, "--budget", 0, cases=16, code=3)
    assert f"machine resume {job}" in project("labels", "sample", job, "--out", project.root / "a.csv").err

    model.script = lambda request: refuse(400) if int(request.input.split()[1]) % 4 == 3 else request.input
    project.json("resume", job, "--budget", 1, code=3)
    hand_in(project, draw(project, job, 12), people)
    model.script = lambda request: request.input
    project.json("resume", job)
    early = corrected(project, job)
    assert (early["mean"], early["late_cases"]) == (1, 4) and early["low"] < 0.75
    hand_in(project, draw(project, job, 4), people)
    whole = corrected(project, job)
    assert (whole["mean"], whole["labels"], whole["late_cases"], whole["skipped"]) == (0.75, 16, 0, 0)


def test_a_criterion_with_partial_scores_that_applies_to_some_cases(project):
    scores = '{"even": check("even", lambda run: 0.9 - int(run.input[2:]) % 2 / 5), "all": check("all", lambda _: 1)}'
    project.machine(evaluator=scores, cases=12)
    project.edit(
        "machines/m/machine.py", '{name}.")', '{name}.", applies=lambda c, n=name: n == "all" or c.id[1:] in "4567")'
    )
    job = project.json("suite", "m")["job"]
    assert "even, all" in project("labels", "sample", job, "--out", project.root / "a.csv").err
    assert "only: even, all" in project("agree", "odd", "--with", "feedback", "--job", job).err
    rows = draw(project, job, 9, "--criterion", "even")
    assert sorted(row["case"] for row in rows) == ["c4", "c5", "c6", "c7"]
    hand_in(project, rows, people)
    assert project.json("status", job)["corrected"].keys() == {"even"}
    assert (corrected(project, job)["mean"], corrected(project, job)["cases"]) == (0.75, 4)


def test_an_agent_that_says_nothing_is_labelled_too_and_a_pruned_suite_cannot_be(project, model):
    model.script = lambda request: say("")
    job = suite(project, cases=6)
    sheet = draw(project, job, 3)
    assert project.json("prune", "--older-than", "0s")["trajectories"] == 3  # Those that await a label stay.
    hand_in(project, sheet, lambda row: bool(row["reply"]))
    assert corrected(project, job)["mean"] == 0
    assert "pruned" in project("labels", "sample", job, "--out", project.root / "a.csv").err
    assert corrected(project, job)["labels"] == 3


def test_diff_corrects_the_difference_but_not_of_runs_that_both_suites_hold(project):
    before, after = suite(project), suite(project)
    hand_in(project, draw(project, before, 12), people)
    assert project.json("diff", before, after)["corrected"] == {}
    hand_in(project, draw(project, after, 12), lambda row: False)
    change = project.json("diff", before, after)["corrected"]["even"]
    assert (change["difference"], change["labels"]) == (-0.75, [12, 12]) and change["high"] < 0
    assert "people would give 0.750 → 0.000, -0.750" in project("diff", before, after).out

    copy = suite(project, "--reuse", before, cases=14)
    hand_in(project, draw(project, copy, 14), people)
    assert (
        corrected(project, copy)["labels"] == project.json("agree", "--with", "feedback", "--job", copy)["runs"] == 14
    )
    assert corrected(project, before)["mean"] == 0.75
    with project.client() as client:
        assert client.service.experiments.diff(before, copy).corrected == {}


def test_the_waves_of_a_gates_side_share_one_sample(project, model):
    gated(project, model, held_out=40)
    model.script = lambda request: by_model(request) if int(request.input.split()[-1]) < 9 else "No."
    gate = project.json("propose", "m", "--model", "strong", "--early-stop")["job"]
    assert "Name a suite" in project("labels", "sample", gate, "--out", project.root / "a.csv").err
    with project.client() as client:
        first, second = client.service.experiments.sides(gate)[1].waves
    rows = draw(project, second, 20) + draw(project, first, 20)
    assert len({row["case"] for row in rows}) == len(rows) == 40
    hand_in(project, rows, lambda row: True)
    scores = [project.json("status", wave)["corrected"]["same"] for wave in (first, second)]
    assert [(score["labels"], score["cases"]) for score in scores] == [(40, 40)] * 2


def test_the_sdk_on_a_suite_with_no_machine_keeps_a_sheets_cells_text(project, model):
    cases = [
        {"id": "007", "input": '=1+1; "é"\nnext', "expected": "é"},
        {"id": "1e5", "input": "long", "expected": "y"},
    ]
    model.script = lambda request: "x" * 40_000 if request.input == "long" else request.input
    sheet = project.root / "sheet.csv"
    with connect(workspace=project.root) as team:
        job = team.suite(cases=project.write("cases.json", cases), grader="contains", model="m")
        assert job.wait().corrected == {}
        assert team.sample_labels(job.id, out=sheet).runs == 2
        with pytest.raises(MachineError, match="may hold someone's labels"):
            team.sample_labels(job.id, out=sheet)
        rows = {row["case"]: row for row in rows_of(sheet)}
        assert rows["007"]["reply"] == "'" + cases[0]["input"] and len(rows["1e5"]["reply"]) < 32_767
        team.import_labels(save(sheet, [row | {"case": "7", "label": "yes"} for row in rows.values()]))
        assert (job.wait().mean, job.wait().corrected["correct"].mean) == (0.5, 1)
        assert "people would give 1.000" in format_report(job.wait())
        assert team.agree(job=job.id, reference="feedback").wait().corrected.mean == 1


def test_a_sheet_shows_what_the_tools_did(project, model):
    project.machine(code='@tool\ndef look() -> str:\n    return "seen"', settings="tools=[look]", cases=1)
    model.script = lambda request: "Done." if request.tool_results else say(calls=[("look", {})])
    (row,) = draw(project, project.json("suite", "m")["job"], 1)
    assert row["steps"] == "[user] m 0\n[tool-call] look {}\n[tool-result] seen\n[agent-reply] Done."


ROWS = [
    {"case": "a", "reply": 'é, "b";\nc', "criterion": "good", "label": "Yes ", "run": "run-12e4567890123456"},
    {"case": "b", "reply": "", "criterion": "good", "label": "", "run": "run-1"},
    {"case": "c", "reply": "d", "criterion": "good", "label": "FALSE", "run": "run-0012"},
]


def as_workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append([*rows[0]])
    for row, label in zip(rows, (1, None, False), strict=True):
        book.active.append([*(row | {"label": label}).values()])
    book.save(path)
    return path


@pytest.mark.parametrize(
    "saved",
    [
        lambda to: save(to / "a.csv", ROWS, "utf-8-sig", delimiter=";"),
        lambda to: save(to / "a.csv", ROWS, "cp1252"),
        lambda to: save(to / "a.txt", ROWS, "utf-16", delimiter="\t"),
        lambda to: save(
            to / "a.tsv", [{k.title(): row[k] for k in [*row][::-1]} for row in ROWS[::-1]], delimiter="\t"
        ),
        lambda to: save(to / "a.csv", [row | {"answer": "mine", "files": "{"} for row in ROWS + ROWS[:1]]),
        lambda to: as_workbook(to / "a.xlsx", ROWS),
    ],
)
def test_a_sheet_is_read_as_people_save_it(tmp_path, saved):
    labels, blank = label_sheets.read(saved(tmp_path))
    assert ({label.run: label.passed for label in labels}, blank) == ({"12e4567890123456": True, "0012": False}, 1)


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ([*ROWS, ROWS[1] | {"label": "0.5"}], 'line 6: the label "0.5" of case "b" is unclear'),
        ([*ROWS, ROWS[2] | {"label": "good"}], "line 6: line 5 gives this run the opposite label"),
        ([ROWS[2] | {"run": ""}], "line 2: this label has lost its run"),
        ([{"case": "a", "label": "yes"}], 'line 1: one column must be named "run"'),
    ],
)
def test_an_unclear_sheet_is_refused_at_its_line(tmp_path, rows, problem):
    with pytest.raises(MachineError, match=problem):
        label_sheets.read(save(tmp_path / "a.csv", rows))


@pytest.mark.thorough
def test_two_members_label_one_run_on_a_teams_server(project, start_team):
    team = start_team()
    team.start_workers(1)
    ann, bob, viewer = team.member("ann"), team.member("bob"), team.member("eve", "viewer")
    job = suite(project, cases=4)
    rows = draw(project, job, 4, **ann)
    hand_in(project, rows, lambda row: True, **ann)
    hand_in(project, rows, people, **bob)
    score = project.json("watch", job, **viewer)["corrected"]["even"]
    assert (score["mean"], score["labels"], score["disputed"]) == (0.875, 4, 1)
    assert project.json("agree", "--with", "feedback", "--job", job)["corrected"] == score
    assert project.json("diff", job, job)["corrected"]["even"]["difference"] == 0
    assert project("labels", "import", project.root / "filled.csv", **viewer).code == 2


@pytest.mark.slow
def test_on_evouna_labels_put_chatgpt_above_fid_which_the_grader_reverses(project, model, data):
    rows, jobs = evouna.recorded(data), {}
    model.script = evouna.replay(rows)
    cases = project.write("nq.jsonl", "".join(json.dumps(case) + "\n" for case in evouna.cases(rows)))
    for system in ("fid", "chatgpt"):
        options = "--grader", "contains", "--model", system, "--price-as", "m"
        jobs[system] = job = project.json("suite", "--cases", cases, *options)["job"]
        accepted = {case: row["recorded"][system]["accepted"] for case, row in rows.items()}
        for count in (100, 2400):
            hand_in(project, draw(project, job, count), lambda row, accepted=accepted: accepted[row["case"]])
            score = project.json("agree", "--with", "feedback", "--job", job)["corrected"]
            print(f"\n{system}: {score}")
        assert score["low"] < sum(accepted.values()) / len(rows) < score["high"]
    print(project("diff", *jobs.values()).out[-700:])
    changes = project.json("diff", *jobs.values())
    assert changes["score"]["difference"] < 0 < changes["corrected"]["correct"]["low"]
