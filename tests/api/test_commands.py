"""The commands around a suite."""

import csv
import io
import re
import stat
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from machine_api.cli import build
from machine_api.cli.catalog import COMMANDS
from machine_api.service.team import Schedules
from machine_api.service.team_records import Schedule
from tests.support.model_server import say, verdict
from tests.support.project import CALL_COST, JUDGED


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    result = CliRunner().invoke(build(command), [command, "--help"], prog_name="machine")
    assert (result.exit_code, result.output.startswith(f"Usage: machine {command}")) == (0, True)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_described_in_sentences(name):
    command = get_command(build(name)).commands[name]
    for one in getattr(command, "commands", {name: command}).values():
        for text in (one.help, *(parameter.help for parameter in one.params)):
            assert re.fullmatch(r"[A-Z`]\S* .+\.", text or "", re.DOTALL), (one.name, text)


def test_options_stand_under_the_heading_of_their_group():
    sections = CliRunner().invoke(build("suite"), ["suite", "--help"]).output.split("\n\n")
    heading_of = {flag: one.partition(":")[0] for one in sections for flag in re.findall(r"^  (--[\w-]+)", one, re.M)}
    assert [heading_of[flag] for flag in ("--trials", "--model", "--where", "--budget")] == [
        "Options",
        "Models",
        "Cases",
        "Budget and workers",
    ]


def test_help_imports_nothing_heavy():
    probe = "import sys; from machine_api.cli import build; build(None); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert not {"pydantic", "sqlalchemy", "openai", "celery", "machine_core"} & set(imported)


def test_init_then_new_then_a_child_all_run(project):
    assert "haiku" in project.json("init")["made"]
    project.write("machines/haiku/instructions.md", "Mine.")
    assert project.json("init")["made"] == []
    assert project.read("machines/haiku/instructions.md") == "Mine."

    project.json("new", "faq")
    project.json("new", "faq/for-kids")
    assert project("new", "faq").code == project("new", "../out").code == project("new", "none/child").code == 2
    assert project.json("suite", "machines/faq/", "--tree", "--harness", "echo")["graded"] == 6
    tree = project("tree", "faq").out
    assert "inherits brief, correct" in tree
    assert "+ for-kids (judge" in tree

    state = project.root / ".machine"
    assert (stat.S_IMODE(state.stat().st_mode), (state / ".gitignore").read_text()) == (0o700, "*\n")


def test_a_broken_machine_is_named_with_its_line_and_does_not_stop_the_others(project):
    project.machine("good")
    project.machine("bad", code="\n1 / 0")
    result = project("list")
    assert "machines/bad/machine.py:3: ZeroDivisionError" in result.err
    assert "good" in result.out
    assert project.json("suite", "good")["passed"] == 4
    assert any("machine.py:3" in finding["text"] for finding in project.json("doctor", code=1))


def test_run_show_and_eval(project, model):
    project.machine(evaluator=JUDGED)
    model.script = lambda request: verdict(0.5, "So-so.") if request.is_judge else say("hi", reasoning="Hmm.")
    assert project("run", "m", "hi").out == "hi\n"
    (run,) = project.json("runs", "m")
    assert (run["status"], run["version"], len(model.requests)) == ("ungraded", "", 1)

    assert project.json("eval", "m", run["id"][:6])["score"] == 0.75
    project.machine(evaluator='{"long": check("long", lambda run: Score(0.25, reasoning_of(run)))}')
    assert project.json("eval", "m", run["id"])["scores"] == {"long": {"value": 0.25, "reason": "Hmm."}}
    assert [list(card["scores"]) for card in project.json("show", run["id"])["scorecards"]] == [
        ["long"],
        ["same", "good"],
    ]
    assert "(reasoning) Hmm." in project("show", run["id"]).out
    assert len(model.agent_requests) == 1


def test_grading_a_run_again_does_not_change_its_suite_s_report(project):
    project.machine()
    job = project.json("suite", "m")["job"]
    project.machine(evaluator='{"never": check("never", lambda run: False)}')
    project.json("eval", "m", project.json("runs")[0]["id"])
    assert project.json("watch", job)["passed"] == 4


def test_a_cost_that_is_unknown_is_not_shown_as_nothing(project):
    project.machine(evaluator=JUDGED, cases=1)
    out = project.root / "runs.jsonl"
    report = project.json("suite", "m", "--model", "other", "--judge-model", "m", "--budget", "none", "--out", out)
    assert report["unpriced"] == ["openai:other"] and project.json("jobs")[0]["unpriced"]
    assert "at least $0.0002" in project("jobs").out
    assert "$?, judges $0.0002" in project("show", project.json("runs")[0]["id"]).out
    assert '"cost_usd": null, "judge_cost_usd": 0.0002' in out.read_text()
    assert "$?" in project("run", "m", "hi", "--model", "other", "--budget", "none").err
    assert "$0.00" in project("run", "m", "hi", "--harness", "echo").err


def test_jobs_are_listed_newest_first(project):
    project.machine()
    first, second = project.json("suite", "m")["job"], project.json("run", "m", "x")["job"]
    assert [(job["job"], job["kind"], job["status"]) for job in project.json("jobs")] == [
        (second, "run", "done"),
        (first, "suite", "done"),
    ]
    assert "No job is running" in project("status").out
    assert "already done" in project("cancel", first).out


def test_the_ledger_by_each_dimension_as_safe_csv_and_corrected(project, model, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine(evaluator=JUDGED)
    job = project.json("suite", "m", "--judge-model", "=cmd|calc", "--price-as", "m")["job"]

    def totals(by):
        return {row[by]: row["spent_usd"] for row in project.json("ledger", "--by", by)["totals"]}

    half = 4 * CALL_COST / 1e9
    assert totals("purpose") == {"agent": half, "judge": half}
    assert totals("model") == {"openai:m": half, "openai:=cmd|calc": half}
    assert [totals(by) for by in ("member", "job", "machine")] == [{name: 2 * half} for name in ("owner", job, "m")]
    assert project.json("ledger", "--by", "job")["totals"][0]["left_usd"] == 1 - 2 * half

    model.script = lambda request: say("x", usage=None)
    project.json("run", "m", "x")
    (estimate,) = project.json("ledger", "--estimates")
    project.json("budget", "correct", estimate["id"], "$0.001", "--note", "see\n=invoice")
    assert totals("member") == {"owner": pytest.approx(2 * half + 0.001)}
    newest, *older = csv.DictReader(io.StringIO(project("ledger", "--entries", "--csv").out))
    assert (newest["kind"], newest["note"], len(older)) == ("correction", "owner: see\n=invoice", 9)
    assert float(newest["amount_usd"]) < 0


def test_prune_drops_old_trajectories_and_events_but_not_scores_money_or_what_is_still_needed(
    project, model, database_url
):
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine(evaluator=JUDGED)
    model.script = lambda r: ("unreadable" if "m 3" in r.input else verdict(1)) if r.is_judge else r.input
    job = project.json("suite", "m", code=3)["job"]
    runs = {run["case_id"]: run["id"] for run in project.json("runs")}
    project.json("mark", runs["c0"], "good")
    spent = project.json("ledger", "--entries")

    assert project.json("prune") == {"events": 0, "trajectories": 0, "tasks": 0}
    counted = project.json("prune", "--older-than", "0s", "--dry-run")
    assert project.json("prune", "--older-than", "0s") == counted
    assert counted["trajectories"] == 2 < counted["events"]
    assert project.json("ledger", "--entries") == spent
    assert "pruned" in project("show", runs["c1"]).out
    assert "pruned" in project("eval", "m", runs["c1"]).err

    model.script = lambda request: verdict(1)
    assert project.json("resume", job)["passed"] == 4


def test_check_cases_gives_a_reason_for_each_discarded_case(project):
    cases = ["Same.", {"id": "again", "input": " Same.\n"}, {"input": "Escape.", "files": {"../x": ""}}]
    project.machine(cases=cases)
    project.write("machines/m/holdout.json", ["Same.", "Fine."])
    result = project.json("check-cases", "m", code=1)
    assert (result["checked"], result["kept"]) == (5, 2)
    repeated, escaping, held_out = (case["reason"] for case in result["discarded"])
    assert "repeats" in repeated
    assert "repeats" in held_out
    assert "leaves its folder" in escaping


def test_a_schedule_takes_the_workspace_s_concurrency(project, monkeypatch):
    def add(self, suite):  # the real one needs a server
        return Schedule(id="s", member="owner", suite=suite, next_at=0)

    monkeypatch.setattr(Schedules, "add", add)
    project.machine()
    project.edit("machine.toml", "trials = 1", "trials = 1\nconcurrency = 3")
    project.json("suite", "m")
    assert project.json("schedule", "add", "m", "--cron", "@daily")["suite"]["concurrency"] == 3
