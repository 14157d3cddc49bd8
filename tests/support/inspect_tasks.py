"""Inspect runs in the environment that `make setup` makes for it, which lacks this project."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.model_server import say

PYTHON = str(Path(sys.prefix) / "inspect/bin/python")

_IMPORTS = """\
from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import *
from inspect_ai.scorer import *
from inspect_ai.solver import *
from inspect_ai.tool import tool

def sums(count=4):
    return [Sample(f"{n} + 1", target=str(n + 1), id=f"s{n}", metadata={"odd": n % 2}) for n in range(count)]

@tool
def add():
    async def execute(a: int, b: int):
        '''Add two numbers.

        Args:
            a: The first.
            b: The second.
        '''
        return a + b
    return execute
"""


def write_tasks(project, source, file="tasks/sums.py"):
    """The source may use Inspect's usual names, and `sums`. Give the file's whole path."""
    return project.write(file, _IMPORTS + textwrap.dedent(source))


def inspect_eval(folder, url, task, *options, model="m"):
    """Run a task without us, on the server at `url`, and give its metrics under our names."""
    command = [Path(PYTHON).with_name("inspect"), "eval", task, "--model", f"openai-api/openai/{model}", *options]
    variables = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none"}
    logs = folder / f"logs-{len(list(folder.glob('logs-*')))}"
    command += ["--display", "none", "--log-format", "json", "--log-dir", logs]
    subprocess.run(command, cwd=folder, env=variables, check=True)
    (log,) = (json.loads(file.read_text()) for file in logs.glob("*.json"))
    assert log["status"] == "success", log.get("error")
    return {
        "/".join(filter(None, (score["name"], score.get("reducer"), name))): metric["value"]
        for score in log["results"]["scores"]
        for name, metric in score["metrics"].items()
    }


def solver_and_judge(request):
    """The model "weak" gets odd sums wrong. With a tool, any model uses that first."""
    said = " ".join(str(message["content"]) for message in request.messages)
    if "GRADE:" in said:
        submission, criterion = re.findall(r"^\[BEGIN (?:SUBMISSION|CRITERION) .*\n(.*)", said, re.MULTILINE)
        return say("GRADE: C" if submission == criterion else "GRADE: I")
    a, b = map(int, re.search(r"(\d+) \+ (\d+)", said).groups())
    if request.body.get("tools") and not request.tool_results:
        return say(calls=[("add", {"a": a, "b": b})])
    return say(str(a + b + (request.body["model"] == "weak" and a % 2)))


def suite(project, file, *options, command="suite", code=0):
    return project.json(command, "--inspect", file, "--python", PYTHON, *options, code=code)


def runs_by_case(project):
    return {one["case_id"]: project.json("show", one["id"]) for one in project.json("runs", "--limit", 100)}
