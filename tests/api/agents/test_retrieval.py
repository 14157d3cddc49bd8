"""The manual's retrieval agent, unchanged and in an environment of its own. `make test-agents` installs that."""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from machine_core.models.providers.local import DEFAULT_MODEL, prepare
from tests.support.agents import runs_of
from tests.support.all_formats import KEY, PRICES, bill, speaking
from tests.support.services import point_at
from tests.test_docs import follow, run_line

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

PAGE = (Path(__file__).parents[3] / "docs/how-to/retrieval-agent.md").read_text()


@pytest.fixture(autouse=True)
def own_environment(project, outside):
    (project.root / ".venv").symlink_to(outside / "their-own")
    assert subprocess.run(
        [project.root / ".venv/bin/python", "-Pc", "import machine_core"], capture_output=True
    ).returncode


def test_the_page_runs_as_it_stands_and_the_ledger_is_the_bill(project, model, monkeypatch):
    point_at(model, monkeypatch)
    project.write("machine.toml", PRICES)  # The published ones are not taken for a server at another address.
    project.write(".env", f"OPENAI_API_KEY={KEY}\n")
    monkeypatch.delenv("OPENAI_API_KEY")
    three_checks = threading.Barrier(3)

    def decide(asked):
        if "You grade one run" in asked.text:
            return json.dumps({"reason": "It is there.", "score": int("Answer from these passages" in asked.text)})
        if "Passage:" not in asked.text:
            return asked.body["instructions"].partition("\n")[2]
        three_checks.wait(60)
        return "yes" if len(re.findall("efunds|warranty", asked.text)) == 2 and "5 days" in asked.text else "no"

    speaking(model, decide)
    follow(PAGE, project)
    *others, suite = (job for job in project.json("jobs") if not job["parent"])
    report = project.json("watch", suite["job"])
    assert (report["graded"], report["pass_rate"], report["warnings"], len(report["cost_by_model"])) == (6, 1, [], 3)
    assert sum(job["spent"] for job in (suite, *others)) == sum(bill(model).values())
    assert any(request.body.get("stream") for request in model.requests)


EMBEDS = """
import sys, xllamacpp
settings = xllamacpp.CommonParams()
settings.model.path, settings.hostnames, settings.port = sys.argv[1], ["127.0.0.1"], 0
settings.embedding, settings.pooling_type = True, xllamacpp.llama_pooling_type.LLAMA_POOLING_TYPE_MEAN
server = xllamacpp.Server(settings)
print(server.listening_address, flush=True)
sys.stdin.read()
"""


def test_it_runs_on_the_real_local_model(project):
    """The same weights make the embeddings, in a second llama.cpp server. They are too weak to judge."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", EMBEDS, prepare(DEFAULT_MODEL)], **pipes) as server:
        address = server.stdout.readline().strip()
        entry = f'[providers.llama]\nbase_url = "{address}/v1"\n[prices.embed]\ninput = 1\noutput = 0\n'
        project.write("machine.toml", entry)
        follow(PAGE, project, lambda line: line.startswith("machine new") and run_line(project, line))
        project.edit("machines/helpdesk/machine.py", 'judge(model="openai:gpt-6-luna")', "contains()")
        options = ["--harness", "local", "--map", "text-embedding-3-small=llama:embed", "--temperature", 0]
        report = project.json("suite", "helpdesk", *options, "--trials", 1)
    runs = runs_of(project, "helpdesk").values()
    print({run["input"]: run["trajectory"][-1]["text"] for run in runs}, report["cost_by_model"], report["mean"])
    assert report["stop_reasons"] == {"finished": 2} and report["mean"] > 0 and report["cost_by_model"]["llama:embed"]
    assert [sum(bool(one.get("request")) for one in run["trajectory"]) for run in runs] == [4, 4]
