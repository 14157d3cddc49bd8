"""A team that nobody watches: work finds a worker that can do it, and news finds the people."""

import json
import signal
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version

import httpx
import pytest
from sqlalchemy import text

from tests.support.gated import gated
from tests.support.model_server import refuse
from tests.support.project import CALL_COST
from tests.support.team import is_healthy
from tests.support.waiting import free_port, until

LAZY = """
    def grade(run):
        import special
        return special.YES
"""


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Hear)
        self.url, self.heard, self.status = f"json://127.0.0.1:{self.server_port}/secret-path", [], 200
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    @property
    def titles(self):
        return [message["title"] for message in self.heard]


class _Hear(BaseHTTPRequestHandler):
    def do_POST(self):
        message, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.status
        self.server.heard += [message] * (status == 200)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server
        server.shutdown()


def write(team, statement):
    with team.database.write() as tx:
        tx.run(text(statement))


def workers_of(team, job):
    return {row[0] for row in team.sql("SELECT worker FROM tasks WHERE job = :job AND name = 'trial'", job=job)}


def test_work_goes_only_to_a_worker_with_its_tags_its_key_and_its_packages(project, model, start_team, tmp_path):
    entry = f'[providers.keyed]\nbase_url = "{model.url}"\nkey_env = "OUR_KEY"\n'
    project.write("machine.toml", f'project = "test"\n{entry}[prices."m"]\ninput = 1\noutput = 2\n')
    team = start_team()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/special.py").write_text("YES = True")
    project.machine("tagged", settings='requires=["gpu"]', cases=16)
    project.machine("plain", cases=16)
    project.machine("eager", code="import special", cases=16)
    project.machine("lazy", code=LAZY, evaluator='{"ok": check("ok", grade)}', cases=16)

    def suite(name, *options):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(tmp_path / "site")
            return project.json("suite", name, "--trials", 1, *options)

    team.start_workers(1, "--slots", 4, "--name", "bare")
    tagged = suite("tagged", "--harness", "echo", "--detach")["job"]
    assert "machine worker --tag gpu" in project.json("status", tagged)["waiting"]
    has_all = {"OUR_KEY": "a-key-of-our-own", "PYTHONPATH": str(tmp_path / "site")}
    team.start_workers(1, "--slots", 4, "--name", "full", "--tag", "gpu", **has_all)
    bare, full = project.json("workers")["workers"]
    assert [(one["tags"], one["providers"]) for one in (bare, full)] == [([], []), (["gpu"], ["keyed"])]
    assert bare["release"] == version("machine-core")

    reports = [project.json("watch", tagged), suite("plain", "--model", "keyed:m")]
    reports += [suite(name, "--harness", "echo") for name in ("eager", "lazy")]
    for report in reports:
        assert (report["passed"], report["errors"], workers_of(team, report["job"])) == (16, 0, {full["id"]})
    assert len(model.requests) == 16

    project.write("machine.toml", project.read("machine.toml") + '[defaults]\nbase_url = "http://127.0.0.1:1/v1"\n')
    ben = team.member("ben")
    refusal = project.json("suite", "plain", code=2, **ben)["error"]
    assert all(words in refusal for words in ("http://127.0.0.1:1/v1", "names none", "machine serve --workspace"))
    assert "base_url (http://127.0.0.1:1/v1 here, none there)" in " ".join(project("doctor", **ben).out.split())


def test_a_rate_limit_is_shared_in_turns_and_by_priority(project, model, start_team):
    team = start_team()
    for name, cases in {"big": 192, "small": 4, "urgent": 30}.items():
        project.machine(name, cases=cases, settings="max_output_tokens=100")
    project.json("rate-limit", "set", "openai", "--in-flight", 4)
    team.start_workers(1)
    model.open.clear()
    big = project.json("suite", "big", "--budget", 100, "--detach", **team.member("ada"))["job"]
    until(lambda: model.in_flight == 4 and any(worker.waiting for worker in team.workers()))
    assert "rate limit on openai" in project.json("status", big)["waiting"]
    assert project.json("workers")["queues"][0]["backlog"] >= 180

    ben = team.member("ben")
    small = project.json("suite", "small", "--budget", 9, "--detach", **ben)["job"]
    urgent = project.json("suite", "urgent", "--priority", "high", "--budget", 9, "--detach", **ben)["job"]
    model.open.set()
    assert [project.json("watch", job)["passed"] for job in (small, urgent)] == [4, 30]
    assert project.json("pause", big)["status"] in ("paused", "done")
    order = [request.input.split()[0] for request in model.requests]
    assert {"small", "urgent"}.isdisjoint(order[12 + 34 + 8 :])
    assert model.most_in_flight == 4

    model.script = lambda request: refuse(429, Retry_After=2)
    job = project.json("suite", "small", "--detach")["job"]
    until(lambda: "answering 429" in (project.json("status", job)["waiting"] or ""))


@pytest.mark.thorough
def test_each_event_is_heard_once_across_a_restart_and_paused_jobs_go_on(project, model, start_team, webhook):
    gated(project, model, settings="max_output_tokens=100", cases=20)
    team = start_team()
    team.start_workers(1)
    assert "Apprise knows no such" in project.json("notify", "add", "nonsense", code=2)["error"]
    project.json("notify", "add", webhook.url)
    assert "secret" not in project("notify", "list", "--json").out
    assert project("notify", "list", **team.member("ben")).code == 2

    project.json("budget", "set", 10 * CALL_COST / 1e9, "--per", "day")
    job = project.json("suite", "m", code=3)["job"]
    until(lambda: len(webhook.heard) == 2)
    assert webhook.titles == ["80% of the team's budget is spent", "admin's suite of m is paused"]

    webhook.status = 503
    project.json("budget", "set", 16 * CALL_COST / 1e9, "--per", "day")
    until(lambda: (now := project.json("status", job))["finished"] > 10 and now["status"] == "paused")
    until(lambda: project.json("notify", "list")[0]["failing_since"])
    team.api.send_signal(signal.SIGTERM)
    team.api.wait()
    write(team, "UPDATE accounts SET day = '2001-01-01'")
    write(team, "UPDATE jobs SET paused_at = 0")
    webhook.status = 200
    team.start_api()
    until(lambda: project.json("status", job)["status"] == "done")

    project.json("budget", "set", "none", "--per", "day")
    project.json("run", "m", "Nobody hears of this.")
    project.json("propose", "m", "--model", "strong")
    model.script = lambda request: refuse(401, "<!channel> @everyone [click](http://127.0.0.1:1/)")
    project.json("suite", "m", code=3)
    until(lambda: "click" in webhook.heard[-1]["message"])
    assert webhook.titles[2:] == [
        "80% of the team's budget is spent",
        "admin's suite of m is paused",
        "admin's suite of m is done",
        "admin's candidate for m passed",
        "admin's propose of m is done",
        "admin's suite of m is paused",
    ]
    assert not any(sign in webhook.heard[-1]["message"] for sign in ("<!", "@", "[", "://"))

    metrics = httpx.get(f"{team.url}/metrics", headers={"Authorization": f"Bearer {project.env['MACHINE_TOKEN']}"}).text
    assert all(
        f'machine_jobs{{status="{one}"}} {count}.0' in metrics for one, count in {"done": 3, "paused": 1}.items()
    )


def test_a_schedule_fires_once_with_two_servers_and_tells_of_a_drop(project, model, start_team, webhook):
    team = start_team()
    team.host.spawn("serve", "--port", port := free_port())
    team.start_workers(1)
    project.machine(cases=8)
    project.json("commit", "m", "--edits", "--force")
    project.json("notify", "add", webhook.url, "--on", "schedule")
    for wrong in ("* * * * * *", "0 0 31 2 *", "soon"):
        assert "no cron line" in project.json("schedule", "add", "m", "--cron", wrong, code=2)["error"]
    ada = team.member("ada")
    added = project.json("schedule", "add", "m", "--cron", "0 6 29 2 *", "--timezone", "Asia/Tokyo", **ada)
    assert time.gmtime(added["next_at"])[1:4] == (2, 28, 21)
    project.write("machines/m/instructions.md", "An edit that is not live.")
    until(lambda: is_healthy(f"http://127.0.0.1:{port}"))

    def fire(at):
        before = project.json("schedule", "list")[0]["news"]
        write(team, f"UPDATE schedules SET next_at = {at}")
        until(lambda: project.json("schedule", "list")[0]["news"] != before)

    fire(1)
    model.script = lambda request: "No."
    fire(2)
    until(lambda: webhook.heard)
    assert [(job["member"], job["version"], job["score"]) for job in project.json("jobs")] == [
        ("ada", "v1", 0),
        ("ada", "v1", 1),
    ]
    assert {request.system for request in model.requests} == {"Repeat the input."}
    assert "from 1.000 to 0.000" in webhook.heard[0]["message"]

    new = {"MACHINE_TOKEN": project.json("members", "rotate", "ada", "--overlap", "1h")["token"]}
    assert [project("jobs", **token).code for token in (ada, new)] == [0, 0]
    write(team, "UPDATE members SET old_token_until = 1")
    assert [project("jobs", **token).code for token in (ada, new)] == [2, 0]

    project.json("members", "revoke", "ada")
    fire(3)
    until(lambda: len(webhook.heard) == 2)
    assert webhook.titles == ["The scheduled suite of m dropped", "The scheduled suite of m failed"]
    assert len(project.json("jobs")) == 2
