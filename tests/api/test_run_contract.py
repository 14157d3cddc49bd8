"""Every way to make a run gives the same record, and keeps its paid steps if it is killed."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from machine_api import connect
from machine_api.client import JobOptions
from machine_api.service.runs import OutsideStep
from machine_api.service.serving import LiveRequest
from machine_api.sessions.session import Session
from machine_core.agents.context import RunContext
from machine_core.agents.registry import AGENTS
from machine_core.agents.toolbox import Toolbox
from machine_core.definition.workspace import Workspace
from machine_core.records.errors import NotFound
from machine_core.records.messages import AssistantMessage, SystemMessage, ToolResult, UserMessage
from machine_core.records.run import Run, Stopwatch
from machine_core.records.steps import RunStep
from machine_workers.store.scheduling import recovery, sessions
from machine_workers.store.scheduling.pruning import prune
from tests.support.model_server import say
from tests.support.project import CALL_COST, COMMAND
from tests.support.waiting import until

INPUT = "Write two notes."
SCHEMA = {"type": "object", "required": ["done"]}
WRITES = """
from machine_core import Sandbox, tool
@tool
def write(sandbox: Sandbox, path: str) -> str:
    sandbox.write(path, "A note.")
    return "Written."
"""
LOOP = """
from machine_core.loop import Message
def run(task):
    messages = [Message("user", task.input)]
    while (reply := task.ask(messages, task.tools)).tool_calls:
        messages += [reply, *map(task.use, reply.tool_calls)]
    return reply.text
"""
LIVE = {"project": "test", "machine": "m", "input": INPUT}

# Ids, times and origins differ by nature. Only a run that can be resumed keeps its files byte for byte.
INCIDENTAL = {"id", "started_at", "started", "ended", "case_id", "conditions", "sandbox_changes"}


def two_notes(request):
    written = len(request.tool_results)
    return say(calls=[("write", {"path": f"{written}.txt"})]) if written < 2 else '{"done": true}'


def writer(project, model, kind="builtin"):
    settings = 'agent=lambda text: "{}"' if kind == "agent" else f"tools=[write], output_schema={SCHEMA}"
    project.machine(code=WRITES, settings=settings, cases=[INPUT])
    if kind == "loop":
        project.write("machines/m/loop.py", LOOP)
    project.json("commit", "m", "--edits", "--force")
    model.script = two_notes


def essence(value):
    if isinstance(value, dict):
        return {name: essence(one) for name, one in value.items() if name not in INCIDENTAL}
    return [essence(one) for one in value] if isinstance(value, list) else value


def made_every_way(project, monkeypatch, live, model_is_asked=True):
    """Give what `machine show` has of each way's run."""

    def chat():
        monkeypatch.chdir(project.write("folder/.keep", "").parent)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(INPUT.encode())))
        monkeypatch.setattr("signal.signal", lambda *_: None)
        result = project("run", "m")
        assert (result.code, "is not counted" in " ".join(result.err.split())) == (0, not model_is_asked)

    def sdk():
        with project.client(), connect(workspace=project.root) as connection:
            connection.load("m").run(INPUT).wait()

    ways = {
        "suite": lambda: project.json("suite", "m"),
        "run": lambda: project.json("run", "m", INPUT),
        "chat": chat,
        "sdk": sdk,
        "live": live,
    }
    shown = {}
    for name, make in ways.items():
        make()
        shown[name] = project.newest_run()
    assert len({one["run"]["id"] for one in shown.values()}) == len(ways)
    return shown


def require_the_same(shown, *, uses_files):
    records = {name: essence(one["run"]) for name, one in shown.items()}
    assert records["chat"]["has_all_files"] is not uses_files  # Its tools work in the person's own folder.
    records["chat"]["has_all_files"] = True
    assert records == dict.fromkeys(records, records["suite"])
    return records["suite"]


@pytest.mark.parametrize("kind", ["builtin", "agent", pytest.param("loop", marks=pytest.mark.thorough)])
def test_every_way_gives_the_same_record(project, model, monkeypatch, caplog, kind):
    def live():
        with project.client() as client:
            client.service.serving.run(LiveRequest(**LIVE, options=client.model_options(JobOptions().models)))

    writer(project, model, kind)
    with closing(AGENTS["function"]):
        shown = made_every_way(project, monkeypatch, live, model_is_asked=kind != "agent")

    record = require_the_same(shown, uses_files=kind != "agent")
    assert (record["version"], record["stop_reason"]) == ("v1", "finished")
    if kind == "agent":
        assert [one["summary"]["symptoms"] for one in shown.values()] == [["unmetered_agent"]] * 5
        assert f"Run {shown['sdk']['run']['id']} answered without a call" in caplog.text
    else:
        assert record["file_changes"] == {"0.txt": "A note.", "1.txt": "A note."}
        assert [request.body["response_format"]["json_schema"]["schema"] for request in model.requests] == [SCHEMA] * 15


def post_live(project):
    headers = {"Authorization": f"Bearer {project.env['MACHINE_TOKEN']}"}
    url = f"{project.env['MACHINE_URL']}/v1/live-runs"
    return httpx.post(url, json=LIVE, headers=headers, timeout=None, trust_env=False)


@pytest.mark.thorough
def test_every_way_gives_the_same_record_on_a_team(project, model, monkeypatch, start_team):
    start_team().start_workers(1)
    writer(project, model)

    shown = made_every_way(project, monkeypatch, lambda: post_live(project).raise_for_status())

    assert len(require_the_same(shown, uses_files=True)["trajectory"]) == 7


def hang_at(model, call):
    """The model leaves that one call unanswered."""
    reached, script = threading.Event(), model.script

    def hanging(request):
        if len(model.requests) == call:
            reached.set()
            model.open.clear()
            model.open.wait()
        return script(request)

    model.script = hanging
    return reached.is_set


def spawn(project, way):
    if way == "sdk":
        project.command = [sys.executable, "-c", f"import machine_api; machine_api.load('m').run({INPUT!r}).wait()"]
    typed = ["sh", "-c", f'exec "$@" < {project.write("typed", INPUT)}', "sh"]
    arguments = {"suite": ["suite", "m"], "run": ["run", "m", INPUT], "chat": ["run", "m"], "sdk": ["sdk"]}
    process, project.command = project.spawn(*arguments[way], prefix=typed), COMMAND
    return process


def kill_when(condition, process):
    until(lambda: condition() or process.poll() is not None)
    assert process.poll() is None, process.err.read_text()
    process.kill()
    process.wait()


def require_paid_steps(project, status, steps=2):
    until(lambda: project.json("runs") and project.json("runs")[0]["status"] != "running")
    shown = project.newest_run()
    assert (shown["summary"]["status"], shown["run"]["stop_reason"]) == (status, None)
    roles = [message["role"] for message in shown["run"]["trajectory"]]
    assert roles == ["system", "user", *["assistant", "tool"] * steps]
    if status == "errored":
        assert shown["summary"]["cost"] == steps * CALL_COST
        assert "process that made it ended" in shown["summary"]["error"]


@pytest.mark.parametrize("way", ["sdk", *(pytest.param(way, marks=pytest.mark.thorough) for way in ("suite", "run"))])
def test_a_killed_run_keeps_its_paid_steps(project, model, way):
    writer(project, model)
    kill_when(hang_at(model, 3), spawn(project, way))

    require_paid_steps(project, "errored" if way == "sdk" else "paused")


@pytest.mark.thorough
@pytest.mark.parametrize("steps", [0, 2])
def test_a_killed_chat_keeps_its_paid_steps_through_a_prune_and_can_be_continued(project, model, steps):
    writer(project, model)
    kill_when(hang_at(model, steps + 1), spawn(project, "chat"))
    model.open.set()
    with project.client() as client:
        assert prune(client.service.team.backend.database, 0, dry_run=False).trajectories == 0

    require_paid_steps(project, "errored", steps)
    with project.client() as client, closing(Session(client, "m", JobOptions())) as session:
        session.continue_last()
        assert len(session.say("Go on.").run.replies) == 3 - steps


@pytest.mark.thorough
def test_a_killed_run_keeps_its_paid_steps_on_a_team(project, model, start_team):
    team = start_team()
    (worker,) = team.start_workers(1)
    writer(project, model)
    kill_when(hang_at(model, 3), spawn(project, "sdk"))
    model.open.set()
    require_paid_steps(project, "errored")

    with ThreadPoolExecutor() as pool:
        is_hanging, reply = hang_at(model, 6), pool.submit(post_live, project)
        kill_when(is_hanging, worker)
        model.open.set()
        require_paid_steps(project, "paused")
        team.start_workers(1)
        assert reply.result().json()["stop_reason"] == "finished"
    assert len(model.requests) == 7


def test_a_silent_run_is_given_up_and_is_whole_again_if_it_goes_on(project, model):
    writer(project, model)
    seen = []
    with project.client() as client, closing(Session(client, "m", JobOptions())) as session:
        runs, database = client.service.runs, client.service.runs.backend.database

        def watch(event):
            if isinstance(event, ToolResult):
                stored = runs.get(runs.find().items[0].id)
                seen.append((stored.summary.status, len(stored.run.trajectory)))
                with database.write() as tx:
                    assert sessions.abandoned_runs(tx) == []
                    tx._now += client.settings.task_timeout + 1
                    recovery.recover(tx)
                seen.append(runs.get(stored.run.id).summary.status)

        run = session.say(INPUT, watch).run

        assert seen == [("running", 4), "errored", ("running", 6), "errored"]
        assert (runs.get(run.id).summary.status, runs.get(run.id).run) == ("ungraded", run)
        late = OutsideStep(number=1, step=RunStep(), made_by=sessions.Process.this())
        assert runs.add_step(run.id, late) is False
        with pytest.raises(NotFound):
            runs.add_step(project.json("run", "m", INPUT)["run"], late)


@pytest.mark.parametrize("kind", ["builtin", "endpoint"])
def test_a_run_that_is_resumed_after_its_final_reply_asks_nothing(project, model, kind):
    settings = f"agent=endpoint({model.url!r}, price=0)" if kind == "endpoint" else ""
    project.machine(code="from machine_core import endpoint", settings=settings)
    said = [SystemMessage(), UserMessage(text="Go."), AssistantMessage(text="Half", finish_reason="length")]
    run, machine = Run(input="Go.", trajectory=said), Workspace(project.root).load("m").machine

    assert AGENTS[kind].run(RunContext(machine, run, None, Toolbox([], Stopwatch()))) == "cut_off"
    assert len(run.trajectory) == 3


def test_a_loop_may_ask_for_free_text_in_spite_of_the_schema(project, model):
    project.machine(settings=f"output_schema={SCHEMA}")
    project.write("machines/m/loop.py", LOOP.replace("task.tools)", "free_text=True)"))

    project("run", "m", INPUT)

    assert ["response_format" in request.body for request in model.requests] == [False]
