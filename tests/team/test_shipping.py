"""Two clones and a running application, on a team's server."""

import json
import signal
import subprocess
import threading
import time
from contextlib import closing

import httpx
import pytest

from machine_api import TimedOut, connect
from machine_core import MachineError
from tests.support.gated import by_model, gated
from tests.support.project import Project

INSTRUCTIONS = "machines/m/instructions.md"


def git(clone, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *map(str, arguments)]
    return subprocess.run(command, cwd=clone.root, check=True, capture_output=True, text=True).stdout.strip()


@pytest.mark.slow
def test_from_a_stale_clone_to_a_corrected_run(project, model, start_team, tmp_path):
    gated(project, model, held_out=16)
    project.write("machine.toml", project.read("machine.toml") + '[prices."cheap"]\ninput = 0.1\noutput = 0.2\n')
    team = start_team(MACHINE_OVERRIDE_ROLE="admin")
    team.start_workers(1)
    for command in ("init -q", "add .", "commit -qm first", f"clone -q . {tmp_path / 'clone'}"):
        git(project, *command.split())
    (tmp_path / "app").mkdir()
    token = team.member("app")["MACHINE_TOKEN"]
    project.json("commit", "m", "--edits", "--force")
    with closing(Project(tmp_path / "clone")) as clone, connect(team.url, token, workspace=tmp_path / "app") as app:
        git(clone, "checkout", ".")
        clone.env = project.env | team.member("second")
        live = app.load("m", version="live", timeout=60, metadata={"app": "shop"})

        def served():
            run = live.run("Hello.").wait()
            return run.version, run.model, run.output

        assert served() == ("v1", "openai:m", "No.")

        project.edit("machines/m/machine.py", '{"same":', '{"kind": check("kind", lambda run: True), "same":')
        git(project, "commit", "-qam", "kind")
        version = project.json("commit", "m", "--edits", "--force", "-m", "Be kind.")
        assert (version["message"], version["git_commit"]) == ("Be kind.", git(project, "rev-parse", "HEAD"))

        clone.write(INSTRUCTIONS, "Repeat it exactly.")
        calls = len(model.requests)
        refusal = clone.json("propose", "m", code=2)["error"]
        assert "drops the criterion 'kind', which v2 (by admin) added" in refusal
        assert "puts back v1's machines/m/machine.py" in refusal and len(model.requests) == calls
        assert "admin role" in clone.json("commit", "m", "--edits", "--force", code=2)["error"]
        git(clone, "pull", "-q")
        assert clone.json("propose", "m")["verdict"] == "better"
        clone.json("commit", "m")
        assert served() == ("v3", "openai:m", "Hello.")

        cheaper = clone.json("propose", "m", "--model", "cheap", "--margin", 0.2)
        assert (cheaper["verdict"], cheaper["savings"]["cheaper"]) == ("no_worse", pytest.approx(0.9))
        assert clone.json("commit", "m")["forced"] is None
        assert served() == ("v4", "openai:cheap", "Hello.")
        assert "admin role" in clone.json("revert", "m", code=2)["error"]
        project.json("revert", "m", "--to", 2)
        assert served() == ("v2", "openai:m", "No.")

        def over_http(**more):
            body = {"project": "test", "machine": "m", "input": "Hi.", **more}
            headers = {"Authorization": f"Bearer {token}"}
            return httpx.post(f"{team.url}/v1/live-runs", json=body, headers=headers, trust_env=False, timeout=60)

        assert {"version": 2, "output": "No."}.items() <= over_http().json().items()
        assert [over_http(**bad).status_code for bad in ({"budget": 0}, {"machine": "x"}, {"input": " "})] == [
            402,
            404,
            422,
        ]

        run = live.run("Where is my order?", metadata={"user": 17}).wait()
        live.mark(run, "good")
        assert clone.json("mark", run.id, "clear")["marks"] == 0 and live.unmark(run) == 1
        live.mark(run, "correct", "On its way.")
        assert clone.json("cases", "from-runs", "m")["kept"] == 1
        assert json.loads(clone.read("machines/m/cases.json"))[-1] == {
            "id": f"run-{run.id}",
            "input": "Where is my order?",
            "expected": "On its way.",
            "metadata": {"app": "shop", "user": 17},
        }

        release = threading.Event()
        model.script = lambda request: release.wait(30) and by_model(request)
        late = live.run("Hello.", timeout=1.5)
        with pytest.raises(TimedOut):
            late.wait()
        assert over_http(timeout=0.2).status_code == 503
        release.set()
        late._thread.join()

        for sent in (signal.SIGSTOP, signal.SIGKILL):  # silent, and then gone
            team.api.send_signal(sent)
            began = time.monotonic()
            with pytest.raises(MachineError, match="Cannot reach"):
                live.run("Hello.", timeout=0.6).wait()
            assert time.monotonic() - began < 10, "without the time-out it would be minutes"
        assert not list((tmp_path / "app").iterdir())
