"""A function as the agent, through the command line."""

import json
import os
import subprocess

import psutil
import pytest

from machine_api.workspace.git import load_at
from machine_core.definition.workspace import Workspace
from tests.support.agents import ADDED, ON_THE_SDK, PLAIN_CLIENT, adder, bill, runs_of, sums, with_agent
from tests.support.model_server import refuse, say, within_window
from tests.support.project import CALL_COST
from tests.support.waiting import until


def test_an_unchanged_agent_is_metered_recorded_and_exported(project, model):
    model.script = adder
    project.machine(code=ON_THE_SDK, settings="agent=answer, max_output_tokens=99", evaluator=ADDED, cases=sums(6))
    report = project.json("suite", "m", "--concurrency", 2)

    assert (report["pass_rate"], project.json("jobs")[0]["spent"], bill(model)) == (1, *[12 * CALL_COST] * 2)
    assert {(request.body["model"], request.body["max_tokens"]) for request in model.requests} == {("m", 99)}
    assert "OPENAI_API_KEY" not in os.environ
    run = runs_of(project)["c3"]
    assert [message["text"] for message in run["trajectory"][1:]] == ["Add 1003 and 5000.", "", "sum=6003", "6003"]
    assert run["agent"] == "machines.m.machine:answer"
    assert json.dumps(run).count("Use the tool.") == json.dumps(run).count("sum=6003") == 1

    assert project("export", "m", "--out", project.root / "out.jsonl").code == 0
    examples = [json.loads(line) for line in project.read("out.jsonl").splitlines()]
    assert len(examples) == 6 and examples[0]["tools"][0]["function"]["name"] == "add"
    assert [one["role"] for one in examples[0]["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
    assert examples[0]["messages"][0]["content"][0]["text"] == "Use the tool."
    assert "never sees the instructions" in project("optimize", "m").err


SWALLOWS = """
def answer(text):
    try:
        return [ask(f"{step}") for step in range(6)] and text
    except Exception:
        return "Sorry."
"""


def test_a_budget_pauses_an_agent_that_swallows_errors_and_no_reply_is_paid_twice(project, model):
    with_agent(project, SWALLOWS, "max_output_tokens=50, max_steps=6", cases=1)
    project("suite", "m", "--budget", "0.0007")
    (job,) = project.json("jobs")
    assert (job["reason_code"], job["spent"]) == ("job_budget", bill(model)) and 0 < len(model.requests) < 6

    assert project.json("resume", job["job"], "--budget", "1")["pass_rate"] == 1
    assert [request.input for request in model.requests] == list("012345")


def test_a_refused_key_pauses_an_agent_that_swallows_errors(project, model):
    model.script = lambda request: refuse(401)
    with_agent(project, SWALLOWS, cases=1)
    project("suite", "m")
    assert project.json("jobs")[0]["reason_code"] == "key"


ENDS = """
import threading, time

async def answer(text):
    match text:
        case "raises": 1 / 0
        case "exits": os._exit(3)
        case "hangs": time.sleep(600)
        case "loops":
            while True: ask("again")
        case "overflows": ask("short"), ask("long" * 9000)
        case "nothing": return None
        case "data": return {"said": ask("é")}
        case "keys": return sorted(name for name, value in os.environ.items() if "secret" in value)
"""


def test_each_way_to_end_is_graded_with_its_reason(project, model):
    model.script = within_window(9000, lambda request: say(request.input))
    ends = {"raises": "loop_failed", "exits": "loop_failed", "nothing": "loop_failed", "hangs": "deadline"}
    ends |= {"loops": "step_limit", "overflows": "context_full", "data": "finished", "keys": "finished"}
    with_agent(project, ENDS, "max_steps=3", cases=[{"id": name, "input": name} for name in ends])
    secrets = dict.fromkeys(("OPENAI_API_KEY", "GROQ_API_KEY", "OWN_KEY"), "secret-123")
    report = json.loads(project("suite", "m", "--json", "--concurrency", 2, MACHINE_RUN_TIMEOUT="2", **secrets).out)

    runs = runs_of(project)
    assert {name: run["stop_reason"] for name, run in runs.items()} == ends
    last = {name: run["trajectory"][-1] for name, run in runs.items()}
    assert 'File "machines/m/machine.py"' in last["raises"]["loop_fault"]
    assert "exit code 3" in last["exits"]["loop_fault"] and "not NoneType" in last["nothing"]["loop_fault"]
    assert (last["data"]["text"], last["keys"]["text"]) == ('{"said":"é"}', '["OWN_KEY"]')
    assert sum(request.input == "again" for request in model.requests) == 3
    assert "unmetered_agent" in report["symptoms"]


@pytest.mark.usefixtures("in_file_order")
def test_a_call_that_a_run_leaves_behind_does_not_land_on_the_next(project, model):
    source = """
import threading
go = threading.Event()
late = threading.Thread(target=lambda: go.wait() and ask("left behind"), daemon=True)

def answer(text):
    if late.ident:
        go.set(), late.join()
    else:
        late.start()
    return ask(text)
"""
    with_agent(project, source, cases=2)
    assert project.json("suite", "m", "--concurrency", 1)["pass_rate"] == 1
    assert [request.input for request in model.requests] == ["m 0", "m 1"]


def test_a_task_holds_the_instructions_the_conversation_and_the_files(project, model):
    source = """
def answer(task: AgentTask):
    task.files["seen"] = task.files.pop("given")
    system = {"role": "system", "content": task.instructions}
    return post(messages=[system, *task.messages])["choices"][0]["message"]["content"]
"""
    model.script = lambda request: f"{len(request.messages)} messages"
    with_agent(project, source, cases=[{"id": "c", "input": "One", "follow_ups": ["Two"], "files": {"given": "x"}}])
    project.json("suite", "m")
    assert [one["content"] for one in model.requests[-1].messages] == ["Repeat the input.", "One", "2 messages", "Two"]
    assert runs_of(project)["c"]["file_changes"] == {"given": None, "seen": "x"}


def test_a_tool_that_asks_the_model_keeps_its_own_result(project, model):
    source = """
def answer(text):
    messages = [{"role": "user", "content": text}]
    reply = post(messages=messages)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": ask("inner")}
    return post(messages=[*messages, reply, result])["choices"][0]["message"]["content"]
"""
    model.script = lambda r: "found" if r.input == "inner" else "done" if r.tool_results else say(calls=[("ask", {})])
    evaluator = '{"paired": check("paired", lambda run: [use.result for use in tool_calls(run)] == ["found"])}'
    with_agent(project, source, evaluator=evaluator, cases=1)
    assert project.json("suite", "m")["pass_rate"] == 1
    assert model.requests[-1].messages[-1]["tool_call_id"] == "call_0"


def test_new_scaffolds_a_machine_whose_snapshot_carries_the_workspaces_code(project, model):
    project.write(
        "support/agent.py", "from client import ask\nimport missing_package\n\ndef answer(text): return ask(text)\n"
    )
    project.write("client.py", PLAIN_CLIENT)
    assert "no module nowhere" in project("new", "help", "--agent", "nowhere:answer").err
    assert project("new", "help", "--agent", "support.agent:answer").code == 0

    project("suite", "help", "--model", "m", "--limit", 1)
    assert "The agent cannot start. ModuleNotFoundError" in project.json("jobs")[0]["reason"]
    project.edit("support/agent.py", "import missing_package\n", "")
    assert project.json("suite", "help", "--model", "m", "--limit", 1)["pass_rate"] == 1

    for words in ("init -q", "add machines support client.py", "-c user.name=t -c user.email=t@t commit -qm One"):
        subprocess.run(["git", *words.split()], cwd=project.root, check=True)
    workspace = Workspace(project.root)
    assert load_at(workspace, "help", "HEAD").snapshot == workspace.load("help").snapshot


def test_an_installed_function_is_recorded_with_its_packages_version(project):
    project.machine(settings='agent="json_repair:repair_json"', cases=1)
    assert project.json("list")[0]["agent"]["installed"].startswith("json_repair 0.")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("agent=5", "must be a function"),
        ("agent=lambda a, b: a", "one argument"),
        ("agent='nowhere:answer'", "nor installed"),
        ("agent=str.upper, tools=[Tool('t', 'T.', {'type': 'object'}, print)]", "cannot have tools"),
        ("agent=command('codex exec')", "as a list"),
        ("agent=command(['sh', '-c', 'echo {{input}}'])", "argument of its own"),
        ("agent=command(['sh'], home={'../x': ''})", "cannot hold"),
        ("agent=endpoint('ftp://127.0.0.1')", "give a URL"),
        ("agent=endpoint('http://127.0.0.1:1', body={})", "must hold"),
        ("agent=endpoint('http://127.0.0.1:1', price=-1)", "greater than or equal to 0"),
        ("agent=endpoint('http://127.0.0.1:1', key_env='OPENAI_API_KEY')", "provider's key"),
    ],
)
def test_a_wrong_agent_is_refused_with_the_remedy(project, settings, complaint):
    project.machine(settings=settings)
    assert complaint in project("suite", "m").err


def test_a_killed_job_ends_the_function_s_process_and_keeps_the_reply_that_it_was_working_on(project, model):
    source = """
import os, pathlib, time
def answer(text):
    said, marker = ask(text), pathlib.Path(os.environ["MARKER"])
    if not marker.exists():
        marker.write_text(str(os.getpid()))
        time.sleep(600)
    return said
"""
    with_agent(project, source, cases=1)
    marker = project.root / "marker"
    project.env["MARKER"] = str(marker)
    suite = project.spawn("suite", "m")
    agent = psutil.Process(int(until(lambda: marker.exists() and marker.read_text())))
    until(lambda: project.json("runs"))

    suite.kill()
    suite.wait()

    until(lambda: not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE)
    assert project.json("resume", project.json("jobs")[0]["job"])["pass_rate"] == 1
    assert len(model.requests) == 1
