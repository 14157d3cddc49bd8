"""Instructions that never reach an outside agent's model are neither compared nor shown."""

import subprocess

import pytest

from machine_core.agents.registry import AGENTS
from tests.support.agents import PLAIN_CLIENT
from tests.support.gated import gated

TAKES_TEXT = f"{PLAIN_CLIENT}\ndef answer(text):\n    return ask(text)\n"
TAKES_TASK = f"""{PLAIN_CLIENT}
from machine_core import AgentTask

def answer(task: AgentTask):
    return ask(task.instructions + " " + task.input)
"""


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    AGENTS["function"].close()


@pytest.mark.parametrize("agent", ['"app:answer"', "answer", 'command(["cat"])', 'endpoint("http://127.0.0.1:9/ask")'])
def test_instructions_are_not_compared_on_an_agent_that_takes_only_text(project, model, agent):
    gated(project, model, code=TAKES_TEXT, settings=f"agent={agent}")
    project.write("machines/m/app.py", TAKES_TEXT)
    project.json("commit", "m", "--edits", "--force")
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["add", "machines"], ["commit", "-qm", "First"]):
        subprocess.run([*git, *words], cwd=project.root, check=True)
    project.write("machines/m/instructions.md", "Be exact.")
    files = [part for name in "xy" for part in ("--instructions", project.write(f"{name}.md", name))]
    for command in (["optimize", "m"], ["matrix", "m", *files], ["propose", "m"], ["compare", "m"]):
        assert "never sees the instructions" in project.json(*command, code=2)["error"]
    assert not model.requests


def test_a_named_function_that_takes_the_task_is_compared_on_them(project, model):
    project.machine(settings='agent="app:answer"', cases=1)
    project.write("machines/m/app.py", TAKES_TASK)
    project.json(
        "matrix", "m", *(part for name in "xy" for part in ("--instructions", project.write(f"{name}.md", name)))
    )
    assert sorted(request.input for request in model.requests) == ["x m 0", "y m 0"]


@pytest.mark.parametrize("input", ["One.", ["One.", "Two."]])
@pytest.mark.parametrize(("source", "is_sent"), [(TAKES_TEXT, False), (TAKES_TASK, True)], ids=["text", "task"])
def test_show_prints_the_instructions_only_if_they_were_sent(project, source, is_sent, input):
    project.machine(code=source, settings="agent=answer", cases=[{"input": input}])
    project.json("suite", "m")
    run = project.json("runs")[0]["id"]
    assert ("Repeat the input." in project("show", run).out) == is_sent
    assert project.json("show", run)["run"]["trajectory"][0]["text"] == "Repeat the input." * is_sent
