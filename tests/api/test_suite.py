"""`machine suite`, embedded, against the scripted model."""

import json
from collections import Counter

import pytest

from tests.support.model_server import say, verdict
from tests.support.project import CALL_COST, JUDGED

CHILD = """
    from machine_core import *
    from ..machine import machine as parent
    machine = define_child(
        parent, name="m/short", intent="Short.", instructions="Be short.",
        rubric={"short": Criterion("Short.", weight=3)}, evaluator={"short": check("short", lambda run: False)},
    )
"""


def test_the_report_s_counts_means_and_spend(project, model, database_url):
    project.machine(evaluator=JUDGED)
    seen = Counter()

    def script(request):
        if request.is_judge:
            return verdict(1)
        seen[request.input] += 1
        wrong = request.input == "m 0" or (request.input == "m 1" and seen[request.input] == 1)
        return "wrong" if wrong else request.input

    model.script = script
    report = project.json("suite", "m", "--trials", 2, "--concurrency", 1, MACHINE_DATABASE_URL=database_url)

    counts = {"status": "done", "planned": 8, "graded": 8, "errors": 0, "passed": 5, "version": "v1"}
    assert {name: report[name] for name in counts} == counts
    assert report["criteria"] == {"same": 0.625, "good": 1}
    assert (report["mean"], report["pass_rate"]) == (0.8125, 0.625)
    assert report["stderr"] == pytest.approx(0.119678, abs=1e-6)  # of the case means 0.5, 0.75, 1 and 1
    assert (report["pass_at_k"]["2"], report["pass_all_k"]["2"]) == (0.75, 0.5)
    assert report["spent_usd"] == 16 * CALL_COST / 1e9
    assert model.most_in_flight == 1


def test_the_printed_report_explains_itself(project, model):
    project.machine(evaluator=JUDGED)
    model.script = lambda request: verdict(0.5, "Only half [bold]good\x1b[2J.") if request.is_judge else request.input
    result = project("suite", "m", "-v")
    assert result.code == 0
    for expected in ("4 of 4 graded", "0.750 ± 0.000", "0.0% to 60.2%", "the agent's own model", "400 in, 200 out"):
        assert expected in result.out
    assert "Only half [bold]good\ufffd[2J." in result.out


def test_many_cases_are_folded(project):
    project.machine(cases=60)
    out = project("suite", "m", "--harness", "echo").out
    assert "lowest 10 of 60 cases: 60 always passed" in out
    assert "say nothing of quality" in out


def test_a_tree_runs_the_family_and_sums_up_what_is_inherited(project, model):
    project.machine()
    project.write("machines/m/short/machine.py", CHILD)
    model.script = lambda request: "no" if "Be short" in request.system and request.input == "m 0" else request.input

    report = project.json("suite", "m", "--tree")

    assert [(suite["machine"], suite["mean"]) for suite in report["suites"]] == [("m", 1), ("m/short", 0.1875)]
    assert report["inherited"] == {"same": {"mean": 0.875, "stderr": 0.125, "by_machine": {"m": 1, "m/short": 0.75}}}
    assert (report["planned"], report["graded"], report["spent_usd"]) == (8, 8, 8 * CALL_COST / 1e9)
    assert {request.system for request in model.requests} == {"Repeat the input.", "Repeat the input.\n\nBe short."}
    assert "across the family" in project("watch", report["job"]).out


def test_a_tree_pauses_and_resumes_under_one_budget(project, model):
    project.machine(settings="max_output_tokens=50")
    project.write("machines/m/short/machine.py", CHILD)
    paused = project.json("suite", "m", "--tree", "--budget", "0.001", code=3)
    assert paused["status"] == "paused"
    assert 0 < paused["spent_usd"] <= 0.001
    assert project.json("resume", paused["job"], "--budget", 1)["graded"] == len(model.requests) == 8


def test_an_edit_during_a_suite_changes_nothing_and_is_labelled_afterwards(project, model):
    project.machine()

    def edit_meanwhile(request):
        project.write("machines/m/instructions.md", "Edited.")
        return request.input

    model.script = edit_meanwhile
    assert project.json("suite", "m", "--concurrency", 1)["version"] == "v1"
    assert {request.system for request in model.requests} == {"Repeat the input."}
    assert project.json("suite", "m")["version"] == "v1+edits"


def test_cases_come_from_a_spreadsheet(project, model):
    project.machine(evaluator='{"right": check("right", lambda run: run.output == run.expected)}')
    sheet = project.root / "sheet.csv"
    sheet.write_bytes("Frage;Lösung\r\nGrüße;ja\r\n\r\nzwei;nein\r\ndrei;ja\r\n".encode("utf-16"))
    model.script = lambda request: "ja"
    fields = ["--input-field", "frage", "--expected-field", "Lösung"]
    report = project.json("suite", "m", "--cases", sheet, "--limit", 2, *fields)
    assert [(case["input"], case["passed"]) for case in report["cases"]] == [("Grüße", 1), ("zwei", 0)]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["suite", "n"], "There is no machine 'n'"),
        (["suite", "m", "--cases", "missing.csv"], "missing.csv"),
        (["suite", "m", "--budget", "lots"], "not an amount"),
        (["suite", "m", "--budget", "nan"], "not an amount"),
        (["suite", "m", "--model", "other"], "--price-as MODEL"),
        (["suite", "m", "--model", "other"], "--budget none"),
        (["suite", "m", "--judge-model", "other"], "other has no known price"),
        (["suite", "m", "--model", "other", "--price-as", "nothing"], "no known price either"),
        (["suite", "m", "--harness", "carrier-pigeon"], "--harness local"),
        (["suite", "m", "--harness", "openrouter"], "Set OPENROUTER_API_KEY"),
        (["suite", "m", "--harness", "tinker", "--base-url", "http://127.0.0.1:1"], "goes with --harness openai"),
        (["suite", "m", "--base-url", "localhost:8000"], "such as http://"),
        (["suite", "m", "--base-url", "http://me:secret@127.0.0.1"], "no password"),
        (["suite", "m", "--detach"], "needs a server"),
        (["suite", "m", "--holdout"], "no held-out cases"),
        (["resume", "abc"], "There is no job 'abc'"),
        (["show", "\0%"], "There is no run"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_spent(project, model, arguments, said):
    project.machine(evaluator=JUDGED)
    result = project(*arguments, "--json")
    assert result.code == 2
    assert said in result.err
    assert said in result.json["error"]
    assert not model.requests
    assert project.json("jobs") == []


def test_too_many_trials_are_refused(project):
    project.machine(cases=101)
    assert "1,000,000 of one job" in project("suite", "m", "--trials", 10_000).err


def test_with_no_key_the_harnesses_are_listed(project):
    project.machine()
    project.write("machine.toml", "")
    said = project("suite", "m").err
    assert all(f"--harness {name}" in said for name in ("tinker", "openrouter", "openai", "local", "echo"))


def test_an_unpriced_model_runs_with_a_borrowed_price_or_no_budget(project):
    project.machine(cases=1)
    borrowed = project.json("suite", "m", "--model", "other", "--price-as", "Qwen/Qwen3-8B")
    assert borrowed["spent_usd"] == pytest.approx((100 * 0.2 + 50 * 0.6) / 1e6)
    assert (
        "unknown for openai:other, which has no price"
        in project("suite", "m", "--model", "other", "--budget", "none").out
    )


def test_each_key_goes_to_its_own_provider_and_is_never_stored(project, model):
    project.machine(evaluator=JUDGED, cases=1)
    project.write("machine.toml", '[prices."m"]\ninput = 1\noutput = 1')
    keys = {"TINKER_API_KEY": "tml-1234567890", "OPENROUTER_API_KEY": "sk-or-1234567890"}
    urls = {"TINKER_OPENAI_BASE_URL": f"{model.url}/tinker", "OPENROUTER_BASE_URL": f"{model.url}/router"}

    project.json("suite", "m", "--trials", 1, **keys, **urls)
    project.json("suite", "m", "--trials", 1, "--model", "openrouter/qwen/qwen3-8b", "--effort", "low", **keys, **urls)
    project.json("run", "m", "hello", "--base-url", model.url, **keys)

    assert [(r.path.split("/")[2], r.headers["authorization"], r.body["model"]) for r in model.requests] == [
        ("tinker", "Bearer tml-1234567890", "m"),
        ("tinker", "Bearer tml-1234567890", "thinkingmachines/Inkling-Small"),
        ("router", "Bearer sk-or-1234567890", "qwen/qwen3-8b"),
        ("router", "Bearer sk-or-1234567890", "qwen/qwen3-8b"),
        ("chat", "Bearer none", "m"),
    ]
    assert model.requests[1].body["reasoning_effort"] == "medium"
    assert model.requests[2].body["reasoning"] == {"effort": "low"}
    assert [request.body["max_tokens"] for request in model.requests[:2]] == [8192, 4096]
    assert not any(b"1234567890" in path.read_bytes() for path in (project.root / ".machine").iterdir())


def test_what_a_machine_prints_stays_out_of_the_json(project):
    project.machine(code='print("importing")', evaluator='{"ok": check("ok", lambda run: print("checking") or True)}')
    assert json.loads(project("suite", "m", "--json").out)["passed"] == 4


def test_a_dry_run_forecasts_from_earlier_runs_and_calls_nothing(project, model):
    project.machine(evaluator=JUDGED)
    assert project.json("suite", "m", "--dry-run")["cost_usd"] is None
    project.json("suite", "m")
    forecast = project.json("suite", "m", "--trials", 1000, "--dry-run")
    assert (forecast["planned"], forecast["based_on"], forecast["cost_usd"]) == (4000, 4, 8000 * CALL_COST / 1e9)
    assert forecast["seconds"] > 0
    assert "would pause it" in project("suite", "m", "--trials", 1000, "--dry-run").err
    assert len(model.requests) == 8


def test_text_that_databases_refuse_is_stored(project, model, database_url):
    project.machine(cases=[{"id": "a'; DROP TABLE runs", "input": "hello"}])
    model.script = lambda request: say("nul \0 and half a pair \ud83d")
    project.env["MACHINE_DATABASE_URL"] = database_url
    assert project.json("suite", "m")["graded"] == 1
    run = project.newest_run()["run"]
    assert run["trajectory"][-1]["text"] == "nul \0 and half a pair \ufffd"
