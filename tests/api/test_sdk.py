"""The SDK, and the examples of docs/reference/sdk.md and docs/how-to/chat.md."""

import asyncio
import io
import os
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest

from machine_api import Delta, Unfinished, connect, format_report, load
from machine_api.sdk import connection
from machine_core import AssistantMessage, Case, MachineError, ToolResult
from tests.support.gated import by_model, gated
from tests.support.model_server import refuse, say
from tests.support.project import CALL_COST
from tests.support.searches import asking, build, scripted, searchable, submit
from tests.support.streams import endless
from tests.support.waiting import until

DOCS = Path(__file__).parents[2] / "docs"
APPENDS = """
@tool
def append(sandbox: Sandbox) -> str:
    sandbox.write("a.txt", sandbox.read("a.txt") + "!")
    return sandbox.read("a.txt")
"""


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def inside(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("MACHINE_FIRST_BACKOFF", "0.01")
    yield
    while connection._shared:
        connection._shared.popitem()[1].close()


@pytest.fixture
def team(start_team, project):
    start_team().start_workers(1)
    with mock.patch.dict(os.environ, project.env):
        yield


@pytest.mark.parametrize("where", ["embedded", pytest.param("team", marks=pytest.mark.slow)])
def test_the_examples_run_inside_an_event_loop(project, request, capsys, where):
    for name in ("dev", "wordmath", "haiku"):
        project.ship(name)
    project.edit("machine.toml", "trials = 1", 'trials = 1\nmodel = "m"')
    if where == "team":
        request.getfixturevalue("team")

    async def notebook():
        exec("\n".join(examples("reference/sdk.md", "python")), {})

    asyncio.run(notebook())
    printed = capsys.readouterr().out
    for expected in ("Explain main.py. finished 200000", "Score 1.00", "8 of 8 graded", "is paused", "Every rewrite"):
        assert expected in printed


def test_the_examples_of_the_chat_run(project, monkeypatch):
    for name in ("pirate", "support", "customer"):
        project.ship(name)
    results = []
    for line in "".join(examples("how-to/chat.md", "sh")).splitlines():
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Ahoy\n/good\n")))
        words = shlex.split(line)[1:]
        results.append(project(*(["run"] if words[0] == "pirate" else []), *words))
    assert [result.code for result in results] == [0] * 5
    assert "Going on from 1 exchange" in results[1].err
    assert "customer, by its rubric" in results[2].out


def test_a_session_keeps_its_files_and_gives_typed_events(project, model):
    project.machine(code=APPENDS, settings="tools=[append]")
    model.script = lambda r: r.tool_results[-1] if r.messages[-1]["role"] == "tool" else say(calls=[("append", {})])
    with load("m").session(files={"a.txt": "a"}, auto_grade=True) as session:
        first, second = session.run("a!"), session.run("again")

    assert [type(event) for event in first] == [AssistantMessage, ToolResult, Delta, AssistantMessage]
    assert (first.scorecard.passed, second.scorecard.passed) == (True, False)
    assert (second.wait().files, second.wait().file_changes) == ({"a.txt": "a!"}, {"a.txt": "a!!"})
    with pytest.raises(MachineError, match="closed"):
        session.run("more")


def test_closing_leaves_no_thread_and_no_running_job_and_says_so(project, model, caplog):
    project.machine(cases=50)
    model.script = lambda r: endless("Once") if r.input == "ramble" else refuse(401) if r.input == "bad" else r.input
    model.latency = 0.2
    before = set(threading.enumerate())
    with connect() as workspace:
        m = workspace.load("m")
        m.run("bad")
        until(lambda: project.json("runs"))
        next(iter(m.run("ramble")))
        job = m.suite(concurrency=1)

    until(lambda: not [t for t in set(threading.enumerate()) - before if "process_request" not in t.name])
    assert project.json("status", job.id)["status"] == "paused"
    for said in (f"machine resume {job.id}", "Stopping a run of m", "The key was refused"):
        assert said in caplog.text
    assert len(project.json("ledger", "--estimates")) == 1


def test_leaving_python_pauses_a_job_and_importing_the_package_is_free(project, model):
    project.machine(cases=50)
    model.latency = 0.2
    code = """if True:
        import sys, machine_api
        assert "pydantic" not in sys.modules
        next(event for event in machine_api.load("m").suite(concurrency=1).events() if event.kind == "run.graded")
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    (job,) = project.json("jobs")
    assert done.stderr == f"Pausing job {job['job']}, which was still running. To go on: machine resume {job['job']}\n"
    assert (job["status"], job["spent"]) == ("paused", len(model.billed) * CALL_COST)


def test_a_cancelled_job_is_not_passed_off_as_a_result(project, model):
    project.machine()
    model.latency = 0.2
    job = load("m").suite([*map(str, range(50)), Case(id="x", input="y")], concurrency=1)
    assert job.cancel().status == "cancelled"
    with pytest.raises(Unfinished, match="is cancelled"):
        job.wait()
    assert job.result().graded < job.result().planned == 51


def test_listed_cases_are_read_as_a_file_s_are(project):
    project.machine(cases=["one", {"question": "two", "id": "b"}])
    listed, filed = (load("m").suite(cases).wait().cases for cases in (["one", {"question": "two", "id": "b"}], None))
    assert listed == filed and listed[1].id == "b"
    with pytest.raises(MachineError, match="Case 2: the input is empty"):
        load("m").suite(["one", " "])


def test_an_evolved_loop_is_committed_and_then_runs(project, model):
    searchable(project)
    model.script = scripted([build(asking("all")), submit()])
    machine = load("m")
    assert machine.evolve(iterations=1, candidates=1).candidate().commit().number == 2
    assert machine.run("anything").wait().output == "anything"


def test_a_candidate_is_reported_and_committed(project, model):
    gated(project, model)
    rewrite = "<instructions>Repeat the input exactly.</instructions>"
    model.script = lambda request: rewrite if request.system.startswith("You improve") else by_model(request)
    m = load("m")
    candidate = m.optimize(rounds=1).candidate()

    assert [pending.id for pending in m.candidates()] == [candidate.id]
    assert "score   0.000 → 1.000  +1.000 ± 0.000" in format_report(candidate.report)
    assert candidate.commit().number == 2
    assert (m.run("Hello").wait().version, m.candidates()) == ("v2", [])


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: load("n"), "no machine 'n'"),
        (lambda: load("m", modle="x"), "no option 'modle'"),
        (lambda: load("m").run(" "), "empty"),
        (lambda: load("m").run("a", budget=-1), "not an amount"),
        (lambda: load("m").run("a", files={"../a": ""}), "cannot go in a sandbox"),
        (lambda: load("m").run("a", files={"a": 1}), "files.a"),
        (lambda: load("m").run("a", expected=object()).wait(), "JSON"),
        (lambda: load("m").run("a", budget=0).wait(), "budget"),
        (lambda: load("m").suite([]), "no cases"),
        (lambda: load("m").suite(trials=0), "trials: .* greater than or equal to 1"),
        (lambda: load("m").suite(concurrency=-1), "concurrency"),
        (lambda: format_report("text"), "no report"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_spent(project, model, mistake, said):
    project.machine()
    with pytest.raises(MachineError, match=said):
        mistake()
    assert not model.requests


def test_the_environments_token_goes_to_no_other_server(project, model, monkeypatch):
    monkeypatch.setenv("MACHINE_URL", f"{model.url}/team")
    monkeypatch.setenv("MACHINE_TOKEN", "secret")
    with connect(model.url) as other, pytest.raises(MachineError, match="Set MACHINE_TOKEN"):
        other.job("any")
