"""--reuse with an agent whose code lies outside the snapshot."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.agents import PLAIN_CLIENT
from tests.support.model_server import ModelServer, Reply

pytestmark = pytest.mark.thorough


def test_a_command_is_reused_until_its_program_changes(project, model):
    script = project.write("tools/agent.py", PLAIN_CLIENT + "import sys\nprint(ask(sys.stdin.read()))")
    project.env["MACHINE_SANDBOX_FOLDERS"] = str(script.parent)
    project.machine(settings=f'agent=command(["python", "{script}"])', cases=1)
    first = project.json("suite", "m")["job"]
    assert project.json("suite", "m", "--reuse", first)["reused"] == 1
    project.edit("tools/agent.py", "print(ask(sys.stdin.read()))", "raise SystemExit(1)")
    assert "the program python differs" in project("suite", "m", "--reuse", first, "--dry-run").err
    crashed = project("suite", "m", "--reuse", first, "--json").json
    again = project("suite", "m", "--reuse", crashed["job"], "--json").json
    assert [(one["reused"], one["mean"]) for one in (crashed, again)] == [(0, 0), (1, 0)]


def test_a_function_is_reused_until_its_environment_or_its_models_change(project, model):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / ".venv"], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": project.root / ".venv"}))
    (packages / "helper-1.0.dist-info").mkdir()
    project.machine(settings='agent="agent:answer", python=".venv"', cases=1)
    project.write("machines/m/agent.py", PLAIN_CLIENT + "def answer(text): return ask(text)\nif 0: import helper")
    first = project.json("suite", "m")["job"]

    def reasons(*options):
        return [*project.json("suite", "m", "--reuse", first, *options)["not_reused"]]

    assert reasons() == []
    assert reasons("--map", "small=m") == ["a mapped model differs"]
    assert reasons("--python", sys.executable) == ["--python differs"]
    (packages / "helper-1.0.dist-info").rename(packages / "helper-2.0.dist-info")
    assert reasons() == ["the environment of .venv differs"]


def test_an_endpoint_is_never_reused(project):
    with ModelServer() as service:
        service.script = lambda request: Reply({"output": request.body["input"]})
        project.machine(settings=f'agent=endpoint("{service.url}", price=0.01)', cases=1)
        done = project.json("suite", "m", "--reuse", project.json("suite", "m")["job"])
    assert (done["not_reused"], len(service.requests)) == ({"an endpoint may have been deployed again": 1}, 2)
