"""A function that has an interpreter and data files of its own."""

import subprocess
import sys
import sysconfig

import pytest

from tests.support.agents import PLAIN_CLIENT, runs_of, with_agent

READS = """
import importlib.util, pathlib, only_there

def answer(text):
    assert not importlib.util.find_spec("machine_core")
    beside = pathlib.Path(__file__).parents[{depth}] / "notes" / "a.txt"
    return ask(" ".join([beside.read_text(), open("rules.txt").read(), open("com" + "puted.txt").read()]))
"""


@pytest.fixture
def packages(project):
    """This is the folder of packages of a virtual environment in the workspace, which lacks ours."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True)
    folder = sysconfig.get_path("purelib", "venv", {"base": project.root / ".venv"})
    project.write(f"{folder}/only_there.py", "def answer(text): return text")
    return folder


def said(project, *options):
    project.json("suite", "help", "--model", "m", "--limit", 1, *options)
    return project.newest_run()["run"]["trajectory"][-1]["text"]


@pytest.mark.parametrize(("file", "module"), [("agent.py", "agent"), ("src/support/agent.py", "support.agent")])
def test_it_runs_under_its_own_interpreter_and_each_version_has_its_own_data(project, packages, file, module):
    project.write(file, PLAIN_CLIENT + READS.format(depth=file.count("/")))
    for name in ("notes/a.txt", "rules.txt", "computed.txt"):
        project.write(name, "old")
    assert "no interpreter nowhere" in project("new", "help", "--agent", f"{module}:answer", "--python", "nowhere").err
    assert project("new", "help", "--agent", f"{module}:answer", "--python", ".venv").code == 0
    assert said(project) == "old old old"

    project.write("notes/a.txt", "new"), project.write("rules.txt", "new")
    assert (said(project), said(project, "--version", 1)) == ("new new old", "old old old")


def test_a_function_that_is_installed_there_is_recorded_with_its_version(project, packages):
    project.machine(settings='agent="only_there:answer", python=".venv/bin/python"', cases=1)
    assert project.json("suite", "m")["pass_rate"] == 1
    assert runs_of(project)["c0"]["agent"].startswith("only_there:answer (only_there sha256:")


def test_a_missing_interpreter_pauses_the_job_until_one_is_given(project, packages):
    project.machine(settings='agent="only_there:answer", python="nowhere/python"', cases=1)
    project("suite", "m")
    job = project.json("jobs")[0]
    assert "no interpreter nowhere/python" in job["reason"]
    assert project.json("resume", job["job"], "--python", ".venv")["pass_rate"] == 1


def test_a_parameter_named_messages_gets_the_conversation_and_an_answer_may_be_yielded(project, model):
    source = """
async def answer(messages):
    for message in messages:
        yield message["role"][0]
"""
    with_agent(project, source, cases=[{"id": "c", "input": "One", "follow_ups": ["Two"]}])
    project.json("suite", "m")
    assert runs_of(project)["c"]["trajectory"][-1]["text"] == "uau"


def test_an_outside_agent_has_room_for_a_coding_agents_steps_and_a_child_keeps_a_stated_limit(project):
    with_agent(project, "def answer(text): return [ask(text) for _ in range(40)][-1]", cases=1)
    assert project.json("suite", "m")["pass_rate"] == 1
    project("new", "m/child")
    assert [machine["max_steps"] for machine in project.json("list")] == [1000, 1000]
    project.edit("machines/m/machine.py", "agent=answer", "agent=answer, max_steps=7")
    assert [machine["max_steps"] for machine in project.json("list")] == [7, 7]
