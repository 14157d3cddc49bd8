"""Other people's agents, unchanged. `make test-agents` installs them."""

import json
import os
from pathlib import Path

import pytest

from machine_api.workspace.scaffold import shipped_machines
from tests.support.agents import ADDED, ON_THE_SDK, adder, bill, sums
from tests.support.model_server import say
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


@pytest.fixture
def outside():
    return Path(os.environ["MACHINE_TEST_OUTSIDE"])


@pytest.mark.parametrize("where", ["embedded", "celery"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_is_billed_exactly_and_stopped_by_a_budget(project, model, outside, request, framework, where):
    in_flight = 32
    project.command = [outside / "frameworks/bin/python", *project.command[1:]]
    project.machine(settings='agent="theirs:answer", max_output_tokens=50', evaluator=ADDED, cases=sums(2 * in_flight))
    project.write("machines/m/theirs.py", FRAMEWORKS[framework])
    if where == "celery":
        team = request.getfixturevalue("start_team")()
        team.host.command = project.command
        team.start_workers(1, "--slots", in_flight)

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
