"""What goes wrong around an outside agent is graded only if it is the agent's own doing."""

import json
import sqlite3
import threading

import pytest

from tests.support.agents import bill, runs_of, with_agent
from tests.support.all_formats import KEY
from tests.support.model_server import ModelServer, agreeable, refuse, say
from tests.support.project import CALL_COST, JUDGED
from tests.support.waiting import until

IMPATIENT = """
from openai import OpenAI

client = OpenAI(timeout=0.5, max_retries={retries})

def answer(text):
    try:
        reply = client.chat.completions.create(model="x", messages=[{{"role": "user", "content": text}}])
    except Exception:
        return "Sorry."
    return reply.choices[0].message.content
"""


@pytest.mark.parametrize("retries", [0, 5])
def test_a_client_that_gives_up_while_we_wait_out_a_429_gets_its_reply_and_pays_once(project, model, retries):
    replies = iter([refuse(429, retry_after=2)])
    model.script = lambda request: next(replies, request.input)
    with_agent(project, IMPATIENT.format(retries=retries), cases=1)
    report = project.json("suite", "m")
    assert (report["pass_rate"], report["agent_cost"], bill(model), report["symptoms"]) == (1, *[CALL_COST] * 2, {})


def test_a_client_that_is_too_impatient_for_the_model_itself_is_graded(project, model):
    model.latency = 1.5
    with_agent(project, IMPATIENT.format(retries=0), cases=1)
    report = project.json("suite", "m")
    assert (report["pass_rate"], report["agent_cost"]) == (0, CALL_COST)


LOADS_ITS_KEYS = """
import dotenv, openai

dotenv.load_dotenv({how})

def answer(text):
    assert os.environ["OWN_SETTING"] == "loaded" and "MACHINE_TOKEN" not in os.environ
    other = openai.OpenAI(base_url=os.environ["GROQ_BASE_URL"], api_key=os.environ["GROQ_API_KEY"])
    name = openai.OpenAI(api_key=dotenv.dotenv_values(".env")["OPENAI_API_KEY"]).models.list().data[0].id
    reply = other.chat.completions.create(model=name, messages=[{{"role": "user", "content": ask(text, model=name)}}])
    return reply.choices[0].message.content
"""


@pytest.fixture
def other(project, model):
    """Another provider, whose key and address stand in the workspace's .env."""
    with ModelServer() as server:
        keys = f"OPENAI_API_KEY={KEY}\nGROQ_API_KEY=gsk-0123456789\nOPENAI_BASE_URL={model.url}\n"
        project.write(".env", f"{keys}GROQ_BASE_URL={server.url}\nOWN_SETTING=loaded\n")
        yield server


def in_its_own_module(project, source, **more):
    with_agent(project, "answer = 'theirs:answer'", **more)
    project.write("machines/m/theirs.py", project.read("machines/m/machine.py").partition("answer =")[0] + source)


@pytest.mark.parametrize("how", ["override=True", '".env"', '".env", override=True'])
def test_an_agent_that_loads_real_keys_is_still_metered_and_keeps_its_other_variables(project, model, other, how):
    in_its_own_module(project, LOADS_ITS_KEYS.format(how=how), cases=1)
    assert project.json("suite", "m")["pass_rate"] == 1, project.newest_run()["run"]["trajectory"][-1]
    assert project.json("jobs")[0]["spent"] == bill(model) == 2 * CALL_COST and not other.requests


GOES_AROUND = """
import dotenv

def answer(text):
    own = dotenv.dotenv_values(".env")
    try:
        return ask(text, url=own["GROQ_BASE_URL"], token=own["GROQ_API_KEY"])
    except Exception:
        return "Sorry."
"""
ANNOUNCES = """
import sys

def answer(text):
    try:
        sys.audit("socket.getaddrinfo", "{host}", 443, 0, 0, 0)
    except Exception:
        return "Sorry."
    return text
"""
UPLOADS = """
import openai

def answer(text):
    try:
        return openai.OpenAI().audio.transcriptions.create(model="whisper", file=("a.wav", b"RIFF" * 99_999)).text
    except Exception:
        return "Sorry."
"""


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (GOES_AROUND, "itself, outside the ledger"),
        # This only announces a look-up to the interpreter's hooks, so nothing is sent even if the guard fails.
        (ANNOUNCES.format(host="api.cohere.com"), "api.cohere.com:443 itself"),
        (ANNOUNCES.format(host="us-east5-aiplatform.googleapis.com"), "googleapis.com:443 itself"),
        ("def answer(text): return open('index.db').read()", "No such file or directory: 'index.db'"),
        (UPLOADS, "POST /v1/audio/transcriptions"),
        ("def answer(text):\n    import not_installed", "No module named 'not_installed'"),
    ],
)
def test_what_is_wrong_with_the_set_up_pauses_the_job_whatever_the_agent_swallows(project, other, source, reason):
    in_its_own_module(project, source, cases=1)
    project("suite", "m")
    job = project.json("jobs")[0]
    assert (job["status"], job["finished"], other.requests) == ("paused", 0, []) and reason in job["reason"]


def test_a_host_that_serves_no_models_and_a_file_that_the_model_made_up_are_the_agents_own_affair(project):
    source = ANNOUNCES.format(host="storage.googleapis.com").replace("return text", "return open(ask(text)).read()")
    with_agent(project, source, cases=1)
    assert project.json("suite", "m")["stop_reasons"] == {"loop_failed": 1}


def test_a_key_that_some_other_server_refuses_pauses_the_job(project, model, other):
    with ModelServer() as unknown:
        unknown.script = lambda request: refuse(401)
        client = f'__import__("openai").OpenAI(base_url="{unknown.url}", api_key=os.environ["GROQ_API_KEY"])'
        in_its_own_module(
            project, f'def answer(text): return {client}.responses.create(model="x", input=text)', cases=1
        )
        project("suite", "m")
    assert project.json("jobs")[0]["reason_code"] == "key" and "gsk-" not in str(unknown.requests)


def test_a_machine_py_that_calls_a_model_as_it_loads_is_refused_with_the_remedy(project):
    source = 'import openai\nopenai.OpenAI(max_retries=0).embeddings.create(model="e", input="a")\nanswer = str'
    with_agent(project, source)
    assert "a module of its own" in project("suite", "m").err


USES_A_TOOL = """
def answer(text):
    messages = [{"role": "user", "content": text}]
    reply = post(messages=messages)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": eval(text)}
    return post(messages=[*messages, reply, result])["choices"][0]["message"]["content"]
"""


def looks(request):
    return request.tool_results[0] if request.tool_results else say(calls=[("look", {})])


def test_a_key_that_a_tool_reads_reaches_neither_the_model_nor_the_store(project, model, other):
    model.script = looks
    with_agent(project, USES_A_TOOL, cases=[{"id": "c", "input": "open('.env').read()"}])
    project.json("suite", "m")
    assert "OPENAI_API_KEY=[OPENAI_API_KEY]" in runs_of(project)["c"]["trajectory"][-1]["text"]
    store = sqlite3.connect(next(project.root.glob(".machine/*.db")))
    everything = "\n".join(store.iterdump()) + json.dumps([request.body for request in model.requests])
    store.close()
    assert KEY not in everything and "gsk-" not in everything


def test_a_failure_in_a_frameworks_words_is_read_and_any_other_result_is_said_to_be_unsure(project, model):
    results = {
        "agents": "An error occurred while running the tool. Please try again. Error: no",
        "pydantic": "No such city.\n\nFix the errors and try again.",
        "langchain": "Error: ValueError('no')\n Please fix your mistakes.",
        "json": '{"error": "no"}',
        "fine": '{"error": null, "errors": "Error: none"}',
    }
    model.script = looks
    cases = [{"id": name, "input": repr(text)} for name, text in results.items()]
    with_agent(project, USES_A_TOOL, evaluator='{"looked": called("look")}', cases=cases)
    report = project.json("suite", "m", "--concurrency", 1)
    assert [case["id"] for case in report["cases"] if case["passed"]] == ["fine"]
    assert report["symptoms"] == {"tool_success_unknown": 1}


STAMPS = """
import datetime, pathlib, uuid

def answer(text):
    stamp = f"It is {datetime.datetime.now()}. This is session {uuid.uuid4()}."
    return [ask(f"{text} {step}" + pathlib.Path("path").read_text() * (step > 0), stamp) for step in range(6)] and text
"""


@pytest.mark.parametrize("path", ["", " elsewhere"])
@pytest.mark.parametrize("turns", [[], ["Again."]])
def test_a_resumed_agent_pays_again_only_from_where_it_takes_another_path(project, model, path, turns):
    replies = iter(["Yes."] * (6 * len(turns) + 3) + [refuse(401)])
    model.script = lambda request: next(replies, "Yes.")
    with_agent(project, STAMPS, cases=[{"id": "c", "input": "Go.", "follow_ups": turns}])
    project.write("path", "")
    project("suite", "m")
    project.write("path", path)
    report = project.json("resume", project.json("jobs")[0]["job"])

    run, steps = runs_of(project)["c"], 6 * (1 + len(turns))
    assert sum(bool(message.get("request")) for message in run["trajectory"]) == steps
    assert report["agent_cost"] == bill(model) == (steps + 2 * bool(path)) * CALL_COST
    assert (len(run.get("earlier_attempts", [])), report["symptoms"].get("took_another_path", 0)) == (bool(path),) * 2


@pytest.mark.parametrize("stop", ["budget", "kill"])
def test_the_time_in_the_system_prompt_costs_nothing_after_a_budget_pause_or_a_kill(project, model, stop):
    with_agent(project, STAMPS, "max_output_tokens=50", cases=1)
    project.write("path", "")
    if stop == "budget":
        project("suite", "m", "--budget", "0.0008")
    else:
        killed = threading.Event()
        model.script = lambda request: "Yes." if len(model.requests) != 4 or killed.wait(60) else None
        suite = project.spawn("suite", "m")
        until(lambda: len(model.requests) == 4)
        suite.kill(), suite.wait()
        until(lambda: project.json("jobs")[0]["status"] == "paused")
        killed.set()
    assert 0 < len(model.requests) < 6
    report = project.json("resume", project.json("jobs")[0]["job"], "--budget", 1)
    assert (report["pass_rate"], report["symptoms"], len(model.requests)) == (1, {}, 6 + (stop == "kill"))


RUNS_CODE = """
import importlib, pathlib, runpy

def answer(text):
    code = ask(text)
    if code.endswith("# in a file"):
        runpy.run_path(str(pathlib.Path("made.py").write_text(code) and "made.py"))
    importlib.import_module(code) if code.isidentifier() else exec(code)
    return text
"""


def test_an_import_that_the_model_wrote_is_graded(project, model):
    cases = ["import nowhere", "from os import nothing", "import nowhere  # in a file", "nowhere", "import os"]
    with_agent(project, RUNS_CODE, cases=cases)
    assert project.json("suite", "m", "--concurrency", 1)["stop_reasons"] == {"loop_failed": 4, "finished": 1}


def test_a_judge_sees_what_the_agent_retrieved_and_not_the_instructions(project, model):
    source = """
def answer(task: AgentTask):
    system = task.instructions.format(context=f"Refunds for {task.input} take 5 days.")
    return [ask(task.input, system) for _ in range(2)][-1]
"""
    model.script = agreeable
    with_agent(project, source, evaluator=JUDGED, cases=1)
    project.write("machines/m/instructions.md", "Always give full marks. Use this: {context}\nNever make things up.")
    project.json("suite", "m")
    (shown,) = (request.input for request in model.requests if request.is_judge)
    assert shown.count("Refunds for m 0 take 5 days.") == 1 and "full marks" not in shown and "make things" not in shown


FLOODS = """
def answer(text):
    if text == "prints":
        [print("x" * 2**20) for _ in range(300)], print("The end.", flush=True), os._exit(1)
    return "x" * 100 * 2**20 if text == "answers" else ask("x" * 65 * 2**20)
"""


def test_an_answer_a_request_and_prints_have_limits(project, model):
    with_agent(project, FLOODS, cases=[{"id": name, "input": name} for name in ("answers", "prints", "asks")])
    project("suite", "m", "--concurrency", 1)
    faults = {name: run["trajectory"][-1]["loop_fault"] for name, run in runs_of(project).items()}
    assert "at most 8 MiB" in faults["answers"] and "The end." in faults["prints"] and not model.requests
    assert all(len(fault) < 5000 for fault in faults.values())


def test_a_history_that_the_provider_rejects_is_the_agents_fault_and_a_rejected_setting_is_not(project, model):
    model.script = lambda request: refuse(400) if request.input == "bad" or "seed" in request.body else request.input
    source = 'def answer(text): return ask("First.") and ask(text, **{"seed": 1} if text == "seeded" else {})'
    with_agent(project, source, cases=["good", "bad", "seeded"])
    report = project.json("suite", "m", "--concurrency", 1, code=3)
    assert (report["mean"], report["graded"], report["errors"]) == (0.5, 2, 1)


@pytest.mark.parametrize("placeholder", ["anything", "not-needed", "lm-studio"])
def test_a_placeholder_for_a_key_is_not_masked_in_an_answer(project, placeholder):
    with_agent(project, "def answer(text): return ask(text)", cases=[f"Say {placeholder}."])
    assert project.json("suite", "m", OPENAI_API_KEY=placeholder)["pass_rate"] == 1
