"""Installed outside the checkout, in an environment that holds only what the package asks for."""

import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.support.project import Project
from tests.support.team import Up

ROOT = Path(__file__).parent.parent
UV = Path(sys.executable).with_name("uv")


@pytest.fixture(params=["wheel", pytest.param("git URL", marks=pytest.mark.slow)])
def installed(request, tmp_path):
    """The wheel gets the versions that were tested. The last commit gets the newest, from pip, as a user's would."""
    environment = tmp_path / "environment"
    if request.param == "wheel":
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, environment], check=True)
        install = [UV, "pip", "install", "--python", environment, "--constraint", ROOT / "constraints.txt"]
        subprocess.run([*install, "--quiet", request.getfixturevalue("wheel_file")], check=True)
    else:
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}"], check=True)
    with closing(Project(tmp_path / "workspace")) as workspace:
        workspace.command = [environment / "bin/machine"]
        workspace.env["PYTHONPATH"] = ""
        (workspace.root / "machine.toml").unlink()
        yield workspace


def output_of(workspace, *command, **env):
    process = workspace.spawn(*command, **env)
    assert process.wait() == 0, process.err.read_text()
    return process.out.read_text()


@pytest.mark.timeout(600)
def test_init_and_a_suite_work_embedded_and_under_machine_up(installed, model, postgres):
    output_of(installed, "init")
    suite = ["suite", "dev", "--limit", 2, "--trials", 1, "--base-url", model.url, "--price-as", "Qwen/Qwen3-8B"]
    assert "2 of 2 graded" in output_of(installed, *suite, PYTHONIOENCODING="ascii")

    up = Up(installed, "--workers", 1, MACHINE_DATABASE_URL=postgres.new_database())
    assert "2 of 2 graded" in output_of(installed, *suite)
    assert "worker-1@" in output_of(installed, "workers")
    with httpx.Client(base_url=up.url, follow_redirects=True, trust_env=False) as browser:
        overview = browser.get(re.search(r"Dashboard +(\S+)", up.process.out.read_text())[1]).text
        assert "/jobs/" in overview
        assets = re.findall(r'"(/static/[^"]+)"', overview)
        assert {browser.get(asset).status_code for asset in assets} == {200}
