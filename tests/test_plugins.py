"""The package in docs/how-to/plugins.md is built and installed, and suites run on what it adds."""

import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.test_docs import ROOT, blocks

KEY = "acme-0123456789"
TOOL = '''
    @tool
    def look(sandbox: Sandbox) -> str:
        """Say where we are."""
        return sandbox.exec("sh", ["-c", "echo -n $SANDBOX | tee where.txt"]).stdout
'''
PLAIN = '{"plain": check("plain", lambda run: run.output == "plain" == final_files(run)["where.txt"])}'


class AcmeHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        role, text = asked["turns"][-1]
        status = 401 if self.headers["X-Acme-Key"] != KEY else next(self.server.faults, 200)
        self.server.statuses.append(status)
        self.send_response(status)
        self.end_headers()
        uses = ["look"] if text.startswith("look") and role == "user" else []
        self.wfile.write(json.dumps({"words": text, "uses": uses, "read": 10, "wrote": 5}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acme")
    for name, _, text in blocks(ROOT / "docs/how-to/plugins.md"):
        if name:
            (folder / name).write_text(text)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=folder, check=True)
    shutil.unpack_archive(next(folder.glob("dist/*.whl")), folder / "site", "zip")
    return folder / "site"


@pytest.fixture
def acme(project, installed):
    with ThreadingHTTPServer(("127.0.0.1", 0), AcmeHandler) as server:
        server.faults, server.statuses = iter([503]), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.write("machine.toml", 'project = "test"\n[defaults]\ntrials = 1\n')
        url = f"http://127.0.0.1:{server.server_port}"
        project.env |= {"PYTHONPATH": str(installed), "ACME_URL": url, "ACME_KEY": KEY}
        yield server
        server.shutdown()


def suite(project, *options, code=0, **env):
    process = project.spawn("suite", "m", "--json", *options, **env)
    assert process.wait() == code, process.err.read_text()
    return json.loads(process.out.read_text())


def test_a_suite_runs_on_its_provider_and_sandbox_through_the_ledger(project, acme):
    project.machine(evaluator=PLAIN, code=TOOL, settings="tools=[look]", cases=["look 1", "look 2"])
    assert suite(project, "--harness", "acme", MACHINE_SANDBOX="plain")["passed"] == 2
    assert sorted(acme.statuses) == [200] * 4 + [503]
    assert project.json("jobs")[0]["spent"] == 4 * (10 * 1_000 + 5 * 2_000)


def test_its_provider_is_held_to_the_budget_and_a_bad_key_pauses(project, acme):
    project.machine()
    assert suite(project, "--harness", "acme", "--budget", 0, code=3)["status"] == "paused"
    assert acme.statuses == []
    assert "ACME_KEY" in suite(project, "--harness", "acme", code=3, ACME_KEY="wrong")["reason"]


def test_its_agent_drives_a_run(project, acme):
    project.machine()
    report = suite(project, "--harness", "once", "--provider", "acme")
    assert (report["harness"], report["passed"]) == ("once", 4)
