"""An operation's options are declared once, and are then the same on the command line and in the SDK."""

import asyncio
import inspect
import subprocess
from importlib import import_module

import pytest
import typer
from pydantic import Field
from typer.testing import CliRunner

from machine_api import Connection, FellShort, JobHandle, MachineHandle, connect, format_report
from machine_api.cli.catalog import COMMANDS
from machine_api.cli.registration import register
from machine_api.options import JobOptions
from machine_api.sdk.methods import method
from machine_core import MachineError
from tests.support.gated import gated
from tests.support.project import CALL_COST

SERVERS = {"up", "serve", "worker", "flower", "dashboard"}
# These commands have methods that are written out, since they take or give something else in a program.
WRITTEN_OUT = {
    Connection: {
        "init": "init",
        "list": "machines",
        "tree": "machines",
        "show": "run",
        "approve": "review",
        "commit": "commit",
        "revert": "revert",
        "workers": "workers",
        "budget list": "budgets",
        "members list": "members",
        "members revoke": "revoke_member",
        "rate-limit list": "rate_limits",
        "schedule list": "schedules",
        "schedule remove": "remove_schedule",
        "notify list": "channels",
        "notify test": "test_channel",
        "notify remove": "remove_channel",
    },
    MachineHandle: {"run": "run", "eval": "grade", "mark": "mark", "versions": "versions"},
    JobHandle: {"status": "status", "watch": "follow", "pause": "pause", "cancel": "cancel", "resume": "resume"},
}


def commands():
    for name, (place, _) in COMMANDS.items():
        module, _, attribute = place.partition(":")
        found = getattr(import_module(f"machine_api.{module}"), attribute)
        yield from (
            ((f"{name} {verb}", one) for verb, one in found.items()) if isinstance(found, dict) else [(name, found)]
        )


@pytest.fixture
def team(project):
    with connect(workspace=project.root) as connection:
        yield connection


def test_every_command_but_the_servers_has_a_method():
    derived = {getattr(one, "model", None) for owner in (Connection, MachineHandle) for one in vars(owner).values()}
    written = {
        command for owner, names in WRITTEN_OUT.items() for command, name in names.items() if hasattr(owner, name)
    }

    def model_of(command):
        return command if isinstance(command, type) else command.__annotations__.get("request", command)

    assert {name for name, command in commands() if model_of(command) not in derived} == written | SERVERS


def test_one_field_makes_an_option_and_a_keyword(project, team):
    class Greet(JobOptions):
        name: str
        times: int = Field(1, ge=1, description="How often to greet.")

        def perform(self, client):
            return self.name * self.times, self.priority

    heard, app = [], typer.Typer()

    def greet(shell, request: Greet):
        heard.append(shell.client.perform(request))

    register(app, "greet", greet, "")
    runner, call = CliRunner(), method(Greet, "name")
    assert runner.invoke(app, ["a", "--times=2", "--priority=low", f"--workspace={project.root}"]).exit_code == 0
    assert heard == [("aa", "low")] == [call(team, "a", times=2, priority="low")]
    assert "How often to greet." in runner.invoke(app, ["--help"]).output and "How often to greet." in call.__doc__
    assert inspect.signature(call).parameters["times"].default == 1
    assert runner.invoke(app, ["a", "--times=0"]).exit_code == 2
    with pytest.raises(MachineError, match=r"no option 'time'\. There are: name, times, "):
        call(team, "a", time=2)


def test_matrix_diff_results_and_compare_from_python(project, model, team):
    gated(project, model)
    machine = team.load("m")
    matrix = machine.matrix(model=["weak", "strong"], limit=3).wait()
    assert [cell.report.mean for cell in matrix.cells] == [1, 0]
    assert [part.partition(":")[0] for part in format_report(matrix).split("\n\n")] == ["strong", "weak"]
    assert machine.matrix.__qualname__ == "MachineHandle.matrix"

    before, after = (machine.suite(model=name) for name in ("strong", "weak"))
    before.wait(), after.wait()
    assert team.results(before.id, out=project.root / "before.jsonl").written == 4
    changes = team.diff(project.root / "before.jsonl", after.id, max_regressions=0)
    assert (len(changes.diff.regressions), bool(changes.shortfalls)) == (4, True)

    for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "1"]):
        subprocess.run(["git", *words], cwd=project.root, check=True, capture_output=True)
    project.write("machines/m/model.json", {"model": "strong"})
    comparison = machine.compare(holdout=True).wait()
    assert comparison.decision.verdict == "better" and "0.000 → 1.000" in format_report(comparison)
    assert sum(total.calls for total in team.ledger()) == len(model.requests)


def test_jobs_are_awaited_together_and_leave_the_loop_free(project, model, team):
    project.machine()
    model.latency = 0.1

    async def both():
        jobs = asyncio.gather(*(team.suite("m", limit=limit) for limit in (1, 2)))
        turns = 0
        while not jobs.done():
            turns += 1
            await asyncio.sleep(0)
        return [report.graded for report in await jobs], turns > 10

    assert asyncio.run(both()) == ([1, 2], True)


def test_a_resumed_suite_is_held_to_its_checks_and_writes_its_files(project, model):
    project.machine()
    files = ["--out", project.root / "runs.jsonl", "--baseline", project.root / "runs.jsonl"]
    project.json("suite", "m", *files[:2])
    good, model.script = project.read("runs.jsonl"), lambda request: "Wrong."

    paused = project.json(
        "suite", "m", *files, "--min-mean=0.5", "--junit", project.root / "j.xml", "--budget=0", code=3
    )
    assert project.read("runs.jsonl") == good
    resumed = project.json("resume", paused["job"], "--budget=1", code=1)
    assert (resumed["spent"], len(resumed["diff"]["regressions"])) == (4 * CALL_COST, 4)
    assert "below 0.5" in resumed["shortfalls"][0]
    assert (project.read("runs.jsonl").count("Wrong."), project.read("j.xml").count("<failure")) == (4, 4)


def test_a_program_is_told_when_a_suite_falls_short(project, model, team):
    project.machine()
    assert team.suite("m", min_mean=1, out=project.root / "runs.csv").wait().mean == 1
    assert project.read("runs.csv").count("graded") == 4
    model.script = lambda request: "Wrong."
    job = team.suite("m", min_mean=1)
    with pytest.raises(FellShort, match="The mean of m is 0, below 1"):
        job.wait()
    assert job.result().mean == 0
