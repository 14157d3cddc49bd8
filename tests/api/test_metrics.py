"""Figures over a whole suite: those of `label()`, and a machine's own."""

import statistics

import pytest
from sklearn.metrics import confusion_matrix, f1_score

from machine_api.metric_formats import metric_tables
from machine_core.jobs.metrics import SuiteMetrics
from machine_core.jobs.report import Report
from tests.support.model_server import say

# Each text says what the model will reply. No reply gives "phishing".
ROWS = [
    *[("spam", "spam", "spam")] * 4,
    *[("not spam", "This is not spam.", "not spam")] * 3,
    ("spam", "Not spam", "not spam"),
    ("spam", "spam or not spam", ""),
    ("not spam", "I cannot tell.", ""),
    ("not spam", "SILENCE", ""),
    ("phishing", "spam", "spam"),
]
TRUE, SAID = [row[0] for row in ROWS], [row[2] for row in ROWS]
LABELS = ["not spam", "phishing", "spam"]
MACRO_F1 = f1_score(TRUE, SAID, labels=LABELS, average="macro", zero_division=0)
CASES = [{"input": f"{number}|{reply}", "expected": true} for number, (true, reply, _) in enumerate(ROWS)]
NUMBERS = [{"id": f"c{n}", "input": str(n * n), "expected": n} for n in range(12)]
ERROR = "def error(runs): return sum(abs(float(run.output) - run.expected) for run in runs) / len(runs)\n"


@pytest.fixture
def mail(project, model):
    model.script = lambda request: say(request.input.partition("|")[2].replace("SILENCE", ""))
    return project.write("mail.csv", "text,category\n" + "".join(f"{c['input']},{c['expected']}\n" for c in CASES))


def test_a_classification_set_runs_with_no_code(project, model, mail, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    report = project.json("suite", "--cases", mail, "--grader", "label", "--model", "m", "--trials", 2)
    assert model.requests[0].system.endswith("\n\nnot spam\nphishing\nspam")
    assert report["metrics"]["correct/macro_f1"] == pytest.approx(MACRO_F1)
    assert report["metrics"]["correct/micro_recall"] == pytest.approx(report["mean"])
    matrix = [[report["confusion"]["correct"][true].get(said, 0) for said in [*LABELS, ""]] for true in LABELS]
    assert matrix == (2 * confusion_matrix(TRUE, SAID, labels=[*LABELS, ""])[:3]).tolist()
    low, high = report["metric_intervals"]["correct/macro_f1"]
    assert low < MACRO_F1 < high
    shown = project("watch", report["job"]).out
    assert f"{MACRO_F1:.3f} ({low:.3f} to {high:.3f})" in shown
    assert "(no label)" in shown


def test_the_labels_are_the_whole_files_however_few_cases_run(project, model, mail):
    project.json("suite", "--cases", mail, "--grader", "label", "--model", "m", "--limit", 1)
    assert "phishing" in model.requests[0].system
    project.machine(evaluator='{"kind": label()}', cases=CASES)
    report = project.json("suite", "m", "--where", "expected=phishing")
    assert report["confusion"] == {"kind": {"phishing": {"spam": 1}}}
    assert project.json("grade", "m", "--all")["confusion"] == report["confusion"]


def test_runs_can_be_graded_by_label_afterwards_and_reused(project, model, mail):
    job = project.json("suite", "--cases", mail, "--grader", "exact", "--model", "m")["job"]
    graded = project.json("grade", "--job", job, "--grader", "label")
    assert graded["metrics"]["correct/macro_f1"] == pytest.approx(MACRO_F1)
    labelled = ("suite", "--cases", mail, "--grader", "label", "--model", "m")
    first = project.json(*labelled)
    again = project.json(*labelled, "--reuse", first["job"])
    assert (again["reused"], again["metric_intervals"]) == (len(ROWS), first["metric_intervals"])


def test_an_agent_that_crashes_misses_its_class(project):
    code = "def answer(text):\n    assert text != 'crash'\n    return text"
    cases = [{"input": text, "expected": "spam"} for text in ("spam", "crash")]
    project.machine(evaluator='{"kind": label("spam", "ham")}', code=code, settings="agent=answer", cases=cases)
    report = project("suite", "m", "--json").json
    assert (report["confusion"], report["metrics"]["kind/recall/spam"]) == ({"kind": {"spam": {"": 1, "spam": 1}}}, 0.5)
    assert not any("Inspect" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("expected", "words"), [("eggs", "none of spam, ham"), (None, "needs a label"), (["spam", "ham"], "needs a label")]
)
def test_a_case_without_one_of_the_labels_is_refused_before_spending(project, model, expected, words):
    project.machine(evaluator='{"kind": label(["spam", "ham"])}', cases=[{"input": "x", "expected": expected}])
    assert words in project("suite", "m").err
    assert not model.requests


def test_a_matrix_of_many_classes_is_folded_to_its_commonest_confusions():
    metrics = SuiteMetrics(with_intervals=False)
    pairs = [(f"c{n}", f"c{(n + 1) % 77}") for n in range(77)] + [("c5", "c9")] * 3 + [("c0", "c0")] * 9
    metrics.add_labels("kind", [[pair] for pair in pairs])
    report = metrics.put_in(Report(machine="m", trials=1, planned=len(pairs)))
    _, classes, confusions = metric_tables(report, folded=True)
    assert (len(classes.rows), confusions.rows[0]) == (10, ["c5", "c9", "3"])
    assert confusions.note == "And 68 more pairs, with 68 runs."
    assert [len(table.rows) for table in metric_tables(report)] == [3, 77, 78]


def test_a_machines_own_metric_has_an_interval_over_cases(project):
    code = ERROR + "def cases(runs): return len({run.case_id for run in runs})\n"
    code += "async def score(runs): return sum(run.scores['same'] for run in runs) / len(runs)"
    project.machine(code=code, settings='metrics={"error": error, "cases": cases, "score": score}', cases=NUMBERS)
    once, thrice = (project.json("suite", "m", "--trials", trials) for trials in (1, 3))
    errors = [n * n - n for n in range(12)]
    assert once["metrics"] == {"error": pytest.approx(statistics.fmean(errors)), "cases": 12, "score": 1}
    assert thrice["metric_intervals"] == {"error": pytest.approx(once["metric_intervals"]["error"])}
    low, high = once["metric_intervals"]["error"]
    assert high - low == pytest.approx(2 * 1.96 * statistics.pstdev(errors) / 12**0.5, rel=0.1)
    assert project.json("grade", "m", "--all")["metrics"] == pytest.approx(once["metrics"])


def test_a_metric_that_fails_costs_no_results(project):
    metrics = """metrics={
        "raises": lambda runs: 1 / 0, "exits": lambda runs: sys.exit(), "text": lambda runs: "high", "error": error,
        "rare": lambda runs: 1 / sum(run.expected == 0 for run in runs)}"""
    project.machine(code="import sys\n" + ERROR, settings=metrics, cases=NUMBERS)
    report = project.json("suite", "m")
    assert (report["mean"], list(report["metric_intervals"])) == (1, ["error"])
    assert [name for name, value in report["metrics"].items() if value is None] == ["raises", "exits", "text"]
    assert "The metric raises has no value: it raised ZeroDivisionError" in report["warnings"][0]
    assert "The metric rare has no interval" in report["warnings"][-1]


def test_each_cell_of_a_matrix_has_its_metrics_but_runs_of_several_models_have_none(project):
    project.write("machine.toml", project.read("machine.toml") + '[prices."n"]\ninput = 1\noutput = 2\n')
    project.machine(settings='metrics={"runs": len}')
    assert project("matrix", "m", "--model", "m", "--model", "n").out.count("runs 4.000") == 2
    graded = project.json("grade", "m", "--all")
    assert graded["metrics"] == {"runs": None}
    assert "several snapshots or models" in graded["metric_faults"]["runs"]


@pytest.mark.thorough
def test_a_teams_worker_works_the_metrics_out(project, mail, start_team):
    start_team().start_workers(1)
    project.machine(evaluator='{"kind": label()}', settings='metrics={"runs": len}', cases=CASES)
    metrics = project.json("suite", "m")["metrics"]
    assert (metrics["runs"], metrics["kind/macro_f1"]) == (len(ROWS), pytest.approx(MACRO_F1))
