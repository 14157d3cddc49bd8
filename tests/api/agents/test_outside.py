"""Other people's agents, unchanged. `make test-agents` installs them."""

import json
import os
import re
import socket
import subprocess
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from machine_api.workspace.scaffold import shipped_machines
from machine_core.agents.gateway.server import Gateway
from tests.support.agents import ADDED, ON_THE_SDK, adder, bill, sums
from tests.support.all_formats import KEY, PRICES, as_written, speaking
from tests.support.model_server import refuse, say
from tests.support.project import CALL_COST
from tests.support.services import point_at
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

FRAMEWORKS = {
    "openai": ON_THE_SDK,
    "openai-agents": """
from agents import Agent, Runner, function_tool

@function_tool
def add(a: int, b: int) -> str:
    return f"sum={a + b}"

agent = Agent(name="adder", instructions="Use the tool.", tools=[add])

async def answer(question):
    result = Runner.run_streamed(agent, question)
    async for _ in result.stream_events():
        pass
    return result.final_output
""",
    "pydantic-ai": """
from pydantic_ai import Agent

agent = Agent("openai:gpt-5", instructions="Use the tool.")

@agent.tool_plain
def add(a: int, b: int) -> str:
    return f"sum={a + b}"

def answer(question):
    return agent.run_sync(question).output
""",
    "pydantic-ai on Messages": """
from pydantic_ai import Agent

thinking = {"type": "enabled", "budget_tokens": 1024}
settings = {"anthropic_cache_instructions": True, "anthropic_thinking": thinking, "max_tokens": 2000}
agent = Agent("anthropic:claude-haiku-4-5", instructions="Use the tool.", model_settings=settings)

@agent.tool_plain
def add(a: int, b: int) -> str:
    return f"sum={a + b}"

def answer(question):
    return agent.run_sync(question).output
""",
    "langchain": """
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

def add(a: int, b: int) -> str:
    "Add two numbers."
    return f"sum={a + b}"

agent = create_agent(ChatOpenAI(model="gpt-4o", streaming=True, frequency_penalty=0.1), [add], system_prompt="Use it.")

def answer(question):
    return agent.invoke({"messages": [{"role": "user", "content": question}]})["messages"][-1].content
""",
    "smolagents": '''
from smolagents import OpenAIServerModel, ToolCallingAgent, tool

@tool
def add(a: int, b: int) -> str:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"sum={a + b}"

agent = ToolCallingAgent(tools=[add], model=OpenAIServerModel("gpt-4o"))

def answer(question):
    return agent.run(question)
''',
}


def around(project, outside, source, settings="", **more):
    python = str(outside / "their-own/bin/python")
    project.machine(settings=f'agent="theirs:answer", python={python!r}, {settings}', **more)
    project.write("machines/m/theirs.py", source)


def on_their_own_providers(project, model, monkeypatch):
    """OpenAI and Anthropic are both at the stand-in's address."""
    point_at(model, monkeypatch)
    project.write("machine.toml", f"[defaults]\ntrials = 1\n{PRICES}")
    project.env |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}


def adds(asked):
    if not (result := re.search(r"sum=(\d+)", asked.text)):
        return "add", {"a": 1000, "b": 5000}
    return ("final_answer", {"answer": result[1]}) if "final_answer" in asked.tools else result[1]


def without_our_tier(requests):
    return [{name: value for name, value in as_written(one).items() if name != "service_tier"} for one in requests]


STRAIGHT = "import asyncio, theirs\nsaid = theirs.answer({!r})\nasyncio.iscoroutine(said) and asyncio.run(said)"


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_frameworks_requests_are_the_same_with_us_as_without(project, model, outside, monkeypatch, framework):
    on_their_own_providers(project, model, monkeypatch)
    speaking(model, adds)
    around(project, outside, FRAMEWORKS[framework], evaluator=ADDED, cases=(cases := sums(1)))
    addresses = {"OPENAI_BASE_URL": model.url, "ANTHROPIC_BASE_URL": model.url.removesuffix("/v1")}
    subprocess.run(
        [outside / "their-own/bin/python", "-B", "-c", STRAIGHT.format(cases[0]["input"])],
        cwd=project.root / "machines/m",
        env=os.environ | project.env | addresses | {"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        check=True,
    )
    straight = without_our_tier(model.requests)
    model.requests.clear()

    provider = "anthropic" if "Messages" in framework else "openai"
    assert project.json("suite", "m", "--model", f"{provider}:m")["pass_rate"] == 1
    assert without_our_tier(model.requests) == straight and len(straight) == 2


@pytest.mark.parametrize("framework", ["openai-agents", "pydantic-ai", "langchain", "smolagents"])
def test_a_tool_that_fails_inside_a_framework_is_no_success(project, model, outside, monkeypatch, framework):
    on_their_own_providers(project, model, monkeypatch)
    giving_up = ("final_answer", {"answer": "No."}) if framework == "smolagents" else "No."
    speaking(model, lambda asked: giving_up if model.requests[1:] else ("add", {"a": "many", "b": 1}))
    around(project, outside, FRAMEWORKS[framework], evaluator='{"added": called("add")}', cases=1)
    report = project.json("suite", "m", "--model", "openai:m")
    assert (report["stop_reasons"], report["pass_rate"]) == ({"finished": 1}, 0), project.newest_run()["run"]


@pytest.mark.parametrize("where", ["embedded", "celery"])
@pytest.mark.parametrize("framework", ["openai", "openai-agents", "pydantic-ai", "smolagents"])
def test_a_framework_is_billed_exactly_and_stopped_by_a_budget(project, model, outside, request, framework, where):
    in_flight = 32
    around(project, outside, FRAMEWORKS[framework], "max_output_tokens=50", evaluator=ADDED, cases=sums(2 * in_flight))
    if where == "celery":
        request.getfixturevalue("start_team")().start_workers(1, "--slots", in_flight)

    model.script = adder
    model.open.clear()
    suite = project.spawn("suite", "m", "--concurrency", in_flight, "--budget", "none", "--json")
    until(lambda: model.in_flight == in_flight or suite.poll() is not None, 900)
    model.open.set()
    assert suite.wait() == 0, suite.err.read_text()
    # A reply that reached the wrong run would give it another case's sum.
    assert (json.loads(suite.out.read_text())["pass_rate"], model.most_in_flight) == (1, in_flight)
    assert project.json("jobs")[0]["spent"] == (first := bill(model)) and len(model.billed) == 4 * in_flight

    budget = 400_000 + 1000 * max(len(json.dumps(one.body)) for one in model.requests)  # a few calls' worth
    project.spawn("suite", "m", "--trials", 50, "--concurrency", 1, "--budget", budget / 1e9).wait()
    job = project.json("jobs")[0]
    assert job["reason_code"] == "job_budget" and 0 < job["spent"] == bill(model) - first <= budget


PROGRAMS = {
    "mini": '["{outside}/mini/bin/mini", "--yolo", "--exit-immediately", "--task", "{{{{input}}}}"]',
    "codex": '["{bin}/codex", "exec", "--skip-git-repo-check"]',
    "claude": '["{bin}/claude", "--print", "--dangerously-skip-permissions"]',
    "pi": '["{bin}/pi", "--print"]',
    "opencode": '["{bin}/opencode", "run", "--title", "run"]',
}


def fixer(solution):
    """It uses whichever shell tool the program offers."""
    writes = "".join(f"cat > {path} <<'END'\n{text}END\n" for path, text in solution.items())

    def script(request):
        tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in request.body.get("tools", ())}
        name = next(name for name in tools if name.lower() in ("bash", "exec"))
        steps = [writes, "python -m unittest"]
        steps += ["echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"] * ("COMPLETE_TASK" in json.dumps(request.messages))
        if len(request.tool_results) == len(steps):
            return say("Fixed.")
        step = steps[len(request.tool_results)]
        if name == "exec":  # Codex has its tools called from JavaScript
            return say(calls=[(name, {"input": f"text(await tools.exec_command({json.dumps({'cmd': step})}))"})])
        return say(calls=[(name, dict.fromkeys(tools[name]["required"], "Fix it.") | {"command": step})])

    return script


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_fixes_a_dev_case_with_its_own_prompt_and_tools(project, model, outside, program):
    dev = shipped_machines() / "dev"
    case = json.loads((dev / "cases.json").read_text())[0]
    arguments = PROGRAMS[program].format(outside=outside, bin=outside / "agents/node_modules/.bin")
    project.machine(settings=f"agent=command({arguments})", evaluator='{"works": hidden_tests()}', cases=[case])
    project.write("machines/m/hidden.json", {case["id"]: json.loads((dev / "hidden.json").read_text())[case["id"]]})
    model.script = fixer(case["solution"])

    folder = outside / ("mini" if program == "mini" else "agents")
    result = project("suite", "m", "--json", MACHINE_SANDBOX_FOLDERS=str(folder), MACHINE_RUN_TIMEOUT="240")
    assert model.requests, result.out + result.err
    run = project.newest_run()["run"]
    assert (run["stop_reason"], result.json["pass_rate"]) == ("finished", 1), run["trajectory"][-1]
    assert list(run["file_changes"]) == ["years.py"] and project.json("jobs")[0]["spent"] == bill(model)
    assert any("OK" in message["text"] for message in run["trajectory"] if message["role"] == "tool")
    assert len(json.dumps(run)) < 1.5 * len(json.dumps(model.requests[-1].body)) + 10_000  # the history is held once


def runs_a_command(asked):
    name = next(name for name in asked.tools if name.lower() in ("bash", "exec"))
    steps = ["echo one > made.txt", "cat made.txt"]
    steps += ["echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"] * ("COMPLETE_TASK" in asked.text)
    if asked.results == len(steps):
        return "Done."
    if name == "exec":
        return name, {"input": f"text(await tools.exec_command({json.dumps({'cmd': steps[asked.results]})}))"}
    schema = asked.tools[name].get("parameters") or asked.tools[name]["input_schema"]
    return name, dict.fromkeys(schema["required"], "Do it.") | {"command": steps[asked.results]}


@pytest.fixture
def program_suite(project, model, outside, monkeypatch, program):
    on_their_own_providers(project, model, monkeypatch)
    speaking(model, runs_a_command)
    arguments = PROGRAMS[program].format(outside=outside, bin=outside / "agents/node_modules/.bin")
    made = '{"made": check("made", lambda run: final_files(run).get("made.txt") == "one\\n")}'
    project.machine(settings=f"agent=command({arguments})", evaluator=made, cases=["Make the file."])
    project.env["MACHINE_SANDBOX_FOLDERS"] = str(outside / ("mini" if program == "mini" else "agents"))
    return "suite", "m", "--model", "anthropic:m" if program == "claude" else "openai:m"


def wired_to(server):
    """This stands in for `Gateway.listen`, and only copies bytes, since the sandbox has no network of its own."""

    def copy(source, target):
        with suppress(OSError), source:
            while data := source.recv(65_536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept(listening):
        with suppress(OSError):
            while near := listening.accept()[0]:
                far = socket.create_connection(server.server_address)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    def listen(gateway, listening):
        gateway._listening = listening
        threading.Thread(target=accept, args=[listening], daemon=True).start()

    return listen


# These differ between any two runs of a program: ids of its session, and the time that things took.
BY_CHANCE = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{64}|ses_\w+|\d+\.\d+(e-\d+)?|\b\d{13}\b|(?<=chunk_id..:..)\w+"
)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_programs_requests_are_the_same_with_us_as_without(project, model, monkeypatch, program_suite):
    def requests():
        assert project.json(*program_suite)["pass_rate"] == 1, project.newest_run()["run"]["trajectory"][-1]
        sent = [one | {"path": one["path"].rpartition("/v1")[2]} for one in without_our_tier(model.requests)]
        model.requests.clear()
        return [json.loads(BY_CHANCE.sub("0", json.dumps(one))) for one in sent]

    through_us = requests()
    monkeypatch.setattr(Gateway, "listen", wired_to(model))
    monkeypatch.setattr("machine_core.agents.gateway.server.secrets", SimpleNamespace(token_hex=lambda size: KEY))
    assert requests() == through_us and len(through_us) == 3
    assert project.json("jobs")[0]["spent"] == 0


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_paused_program_pays_for_no_reply_twice(project, model, program_suite):
    speaking(model, lambda asked: refuse(401) if len(model.requests) == 3 else runs_a_command(asked))
    project(*program_suite)
    report = project.json("resume", project.json("jobs")[0]["job"])
    assert (report["pass_rate"], len(model.billed), report["agent_cost"]) == (1, 3, 3 * CALL_COST)


TUNABLE = """
from openai import OpenAI

client = OpenAI()

def answer(task: AgentTask):
    messages = [{"role": "system", "content": task.instructions}, *task.messages]
    return client.chat.completions.create(model="any", messages=messages, temperature=0).choices[0].message.content
"""
COUNTRIES = "France Spain Italy Japan Egypt Peru Kenya Norway Greece Poland Cuba Chile Iran Ireland Russia China"
REWRITE = 'Begin every reply with "Answer:". For example, reply "Answer: Berlin" or "Answer: Lisbon".'


def test_a_function_on_the_local_model_is_optimized_and_exported(project, model):
    """The agent's model is real. It is too weak to write instructions, so the rewrite is scripted."""
    model.script = lambda request: f"<instructions>{REWRITE}</instructions>"
    prices = "[prices.m]\ninput = 1\noutput = 2\n"
    writer = f'[providers.writer]\nbase_url = "{model.url}"\n'
    project.write("machine.toml", f'[defaults]\nharness = "local"\ntrials = 1\n{writer}{prices}')
    marked = '{"marked": check("marked", lambda run: run.output.startswith("Answer:"))}'
    cases = [f"What is the capital of {country}?" for country in COUNTRIES.split()]
    project.machine(code=TUNABLE, settings="agent=answer, max_output_tokens=20", evaluator=marked, cases=cases[:6])
    project.write("machines/m/instructions.md", "Be brief.")
    project.write("machines/m/holdout.json", cases[6:])

    result = project("optimize", "m", "--rounds", 1, "--optimizer-model", "writer:m", "--concurrency", 2)
    print(result.out)
    assert project.read("machines/m/instructions.md").strip() == REWRITE, result.err
    print(project("export", "m", "--out", project.root / "good.jsonl").out)
    examples = [json.loads(line)["messages"] for line in project.read("good.jsonl").splitlines()]
    assert examples and all(system["content"][0]["text"] == REWRITE for system, _, _ in examples)
    assert all(reply["content"][0]["text"].startswith("Answer:") for _, _, reply in examples)
