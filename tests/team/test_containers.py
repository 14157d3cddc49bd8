"""An outside agent solves a task in a container, on Celery, although its worker is killed halfway."""

import json
import os
import secrets
import sys
import threading

import psutil
import pytest

from tests.support.agents import bill
from tests.support.containers import OFFLINE, SERVES, containers_with, task
from tests.support.model_server import say
from tests.support.waiting import until

STEPS = [
    "useradd ann; echo x >> once",
    "echo up > index.html; (setsid python3 -m http.server 80 >/dev/null 2>&1 &); sleep 1",
    "chown ann once",
]
SMALL_AGENT = """\
import json, openai, subprocess
messages, shell = [{"role": "user", "content": input()}], {"name": "bash", "parameters": {"required": []}}
ask = lambda: openai.OpenAI().chat.completions.create(
    model="m", messages=messages, tools=[{"type": "function", "function": shell}])
while calls := (reply := ask().choices[0].message).tool_calls:
    said = subprocess.getoutput(json.loads(calls[0].function.arguments)["command"])
    messages += [reply, {"role": "tool", "tool_call_id": calls[0].id, "content": said}]
print(reply.content)
"""
# `make prove-environments` installs the real ones.
AGENTS = [
    pytest.param(f"{sys.executable} -c '{SMALL_AGENT}'", id="small", marks=pytest.mark.thorough),
    pytest.param("OUTSIDE/mini/bin/mini --yolo --exit-immediately --task {{input}}", id="mini", marks=pytest.mark.slow),
    pytest.param("OUTSIDE/agents/node_modules/.bin/pi --print", id="pi", marks=pytest.mark.slow),
    pytest.param(
        "OUTSIDE/agents/node_modules/.bin/claude --print --dangerously-skip-permissions",
        id="claude",
        marks=pytest.mark.slow,
    ),
]


def step_of(request):
    tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in request.body["tools"]}
    name = next(name for name in tools if name.lower() == "bash")
    steps = STEPS + ["echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"] * ("COMPLETE_TASK" in json.dumps(request.messages))
    if not (left := steps[len(request.tool_results) :]):
        return "Done."
    return say(calls=[(name, dict.fromkeys(tools[name]["required"], "Do it.") | {"command": left[0]})])


@pytest.mark.timeout(600)
@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_solves_a_task_through_the_death_of_its_worker(project, model, start_team, tmp_path, agent):
    outside, marker, is_halfway = os.environ.get("MACHINE_TEST_OUTSIDE", ""), secrets.token_hex(8), threading.Event()
    test = f'{SERVES} && [ "$(cat once) $(stat -c %U once)" = "x ann" ]'
    toml, files = f'{OFFLINE}env = {{M = "{marker}"}}', {"instruction.md": "Serve the page."}
    folder = task(tmp_path / "task", "\n".join(STEPS), test, toml=toml, files=files)
    team = start_team(MACHINE_ENV_CACHE=str(tmp_path / "images"), MACHINE_SANDBOX_FOLDERS=outside)
    (doomed,) = team.start_workers(1)

    def script(request):
        if len(request.tool_results) == 2 and not is_halfway.is_set():
            is_halfway.set()
            until(lambda: doomed.poll() is not None)
        return step_of(request)

    model.script = script
    command = agent.replace("OUTSIDE", outside)
    options = ("--grader", "tests", "--model", "m", "--budget", "none", "--json")
    suite = project.spawn("suite", "--cases", folder, "--agent", command, *options, MACHINE_SANDBOX_FOLDERS=outside)
    until(lambda: is_halfway.is_set() or suite.poll() is not None, 300)
    assert len(containers_with(marker)) == 1, suite.out.read_text() + suite.err.read_text()
    workers = {worker.pid for worker in team.workers()}
    for process in [doomed, *map(psutil.Process, workers)]:
        process.kill()
    until(lambda: not containers_with(marker))
    team.start_workers(1)

    assert suite.wait() == 0, suite.err.read_text()
    assert json.loads(suite.out.read_text())["pass_rate"] == 1
    asked = [len(request.tool_results) for request in model.requests]
    assert asked == [0, 1, 2, 2, 3], "Only the call in flight is made again."
    assert project.json("jobs")[0]["spent"] >= bill(model) and not containers_with(marker)
