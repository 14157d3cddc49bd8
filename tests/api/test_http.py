"""The HTTP API, served for real on PostgreSQL and Redis. There are no workers, so jobs only queue."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import httpx
import pytest
from sqlalchemy import text

from machine_api.operations.case_choice import CaseChoice
from machine_api.options import JobOptions
from machine_core.definition.snapshot import Snapshot
from machine_core.records.limits import MAX_REQUEST_BYTES
from tests.support.model_server import ModelServer, agreeable, refuse
from tests.support.project import CALL_COST, Project
from tests.support.servers import Redis
from tests.support.team import OFFLINE, Team

MODEL_CALL = {"machine": "m", "model": "m", "prompt": {"messages": [{"role": "user", "text": "hello"}]}}


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def team(tmp_path_factory, postgres, model):
    project = Project(tmp_path_factory.mktemp("http") / "project", model.url)
    project.machine()
    with (
        closing(Redis()) as redis,
        closing(Team(project, postgres.new_database(), redis, **OFFLINE)) as team,
    ):
        team.tokens = {role: team.member(f"a-{role}", role) for role in ("viewer", "member", "admin")}
        yield team


@pytest.fixture
def api(team):
    with httpx.Client(base_url=team.url, trust_env=False, timeout=60) as client:

        def request(method, path, who="member", **more):
            token = (team.tokens[who] if isinstance(who, str) else who or {}).get("MACHINE_TOKEN")
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            return client.request(method, path, headers=headers | more.pop("headers", {}), **more)

        yield request


def job_request(team, **changes):
    with team.project.client() as client:
        request = client.request(CaseChoice().suite(client, client.load("m")), JobOptions())
    return request.model_dump(mode="json") | changes


def test_every_route_refuses_no_token_a_revoked_one_and_too_low_a_role(team, api):
    revoked = team.member("gone", "admin")
    team.project.json("members", "revoke", "gone")
    paths = api("GET", "/v1/openapi.json").json()["paths"]
    routes = [(method.upper(), path, about) for path in paths for method, about in paths[path].items()]
    assert len(routes) > 25
    assert [path for _, path, about in routes if "x-role" not in about] == ["/healthz"]

    for method, template, about in routes:
        if template == "/healthz":
            continue
        path, roles = re.sub(r"\{\w+\}", "0", template), ["viewer", "member", "admin"]
        assert method == "GET" or about["x-role"] != "viewer"
        for who in (None, revoked, {"MACHINE_TOKEN": "mch_made_up"}):
            assert api(method, path, who, json={}).status_code == 401, path
        for who in roles[: roles.index(about["x-role"])]:
            assert api(method, path, who, json={}).status_code == 403, path
        assert api(method, path, about["x-role"], json={}, params={"seconds": 0}).status_code not in (401, 403), path


def test_tokens_are_stored_only_as_hashes(team):
    assert team.tokens["admin"]["MACHINE_TOKEN"] not in str(team.sql("SELECT * FROM members"))
    assert "mch_" not in team.project("members", "list").out


def test_an_idempotency_key_gives_one_job_however_often_it_arrives(team, api):
    request = job_request(team, idempotency_key="once")
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: api("POST", "/v1/jobs", json=request).json(), range(4)))
    assert len({answer["job"] for answer in answers}) == 1
    with team.database.write() as tx:  # A release that ordered the spec's fields otherwise stored another digest.
        tx.run(text("UPDATE jobs SET digest = 'earlier' WHERE id = :job"), job=answers[0]["job"])
    assert api("POST", "/v1/jobs", json=request).json()["job"] == answers[0]["job"]
    request["spec"]["trials"] = 2
    assert api("POST", "/v1/jobs", json=request).status_code == 409


def test_members_change_only_their_own_jobs(team):
    job = team.project.json("suite", "m", "--detach", **team.member("ada"))["job"]
    for command in ("cancel", "resume"):
        assert "takes the admin role" in team.project(command, job, **team.tokens["member"]).err
    assert team.project.json("cancel", job)["status"] == "cancelled"


@pytest.mark.parametrize("naming", [["--base-url", "http://127.0.0.1:1/v1"], ["--price-as", "Qwen/Qwen3-8B"]])
def test_only_an_admin_names_a_url_or_a_price(team, naming):
    member = team.tokens["member"]
    assert "takes the admin role" in team.project("suite", "m", "--detach", *naming, **member).err
    job = team.project.json("suite", "m", "--detach", **member)["job"]
    assert "takes the admin role" in team.project("resume", job, "--detach", *naming, **member).err
    assert team.project.json("suite", "m", "--detach", *naming)["status"] == "running"


def test_a_member_s_machine_toml_cannot_lower_a_price(team, api):
    request = job_request(team, options={"prices": {"m": {"input": 0, "output": 0}}})
    assert api("POST", "/v1/jobs", json=request).status_code == 403


def test_relayed_calls_are_metered_and_stop_at_the_member_s_budget(team, api, model):
    chatter = team.member("chatter")
    answer = api("POST", "/v1/model-calls", chatter, json=MODEL_CALL).json()
    assert (answer["reply"]["text"], answer["reply"]["request"]["cost"]) == ("hello", CALL_COST)
    assert team.project.json("ledger", "--member", "chatter")["totals"][0]["spent_usd"] == CALL_COST / 1e9

    model.script = lambda request: refuse(400, "It breaks the content policy.")
    assert api("POST", "/v1/model-calls", chatter, json=MODEL_CALL).json()["fault"]["kind"] == "filtered"
    model.script, calls = agreeable, len(model.requests)

    team.project.json("budget", "set", "0.01", "--member", "chatter")
    assert api("POST", "/v1/model-calls", chatter, json=MODEL_CALL).status_code == 402
    unpriced = team.project("suite", "m", "--model", "other", "--budget", "none", **chatter)
    assert "chatter's budget cannot bound it" in unpriced.err
    assert len(model.requests) == calls


def test_runs_made_elsewhere_are_stored_paged_marked_and_streamed(team, api):
    def put(number, who="member"):
        run = {"id": f"{number:016x}", "machine": "outside", "input": str(number), "stop_reason": "finished"}
        return api("POST", "/v1/runs", who, json={"project": "test", "run": run})

    assert [put(number).status_code for number in (1, 2, 3, 3)] == [200] * 4
    assert put(3, "admin").status_code == 409
    first = api("GET", "/v1/runs", params={"machine": "outside", "limit": 2}).json()
    second = api("GET", "/v1/runs", params={"machine": "outside", "limit": 2, "cursor": first["next"]}).json()
    assert ([run["input"] for run in first["items"] + second["items"]], second["next"]) == (["3", "2", "1"], None)

    last_seen = team.scalar("SELECT max(id) FROM events")
    headers = {"Authorization": f"Bearer {team.tokens['viewer']['MACHINE_TOKEN']}", "Last-Event-ID": str(last_seen)}
    with httpx.stream("GET", f"{team.url}/v1/events/stream", headers=headers, trust_env=False, timeout=60) as stream:
        team.project.json("mark", f"{1:016x}", "correct", "Better\n\ndata: so.")
        event = json.loads(next(line for line in stream.iter_lines() if line.startswith("data: "))[6:])
    assert (event["kind"], event["run"]) == ("run.feedback", f"{1:016x}")
    assert api("GET", "/v1/feedback").json()["items"][0]["text"] == "Better\n\ndata: so."


def test_metrics(team, api):
    team.project.json("suite", "m", "--detach")
    text = api("GET", "/metrics", "viewer").text
    assert float(re.search(r'machine_queue_depth\{queue="model"\} (\S+)', text)[1]) >= 4
    for name in ("queue_oldest_wait_seconds", "trials_total", "trial_errors", "spent_usd"):
        assert f"\nmachine_{name}" in text


@pytest.mark.parametrize("path", ["/v1/forecasts", "/v1/jobs"])
def test_a_job_whose_child_would_be_too_large_is_refused_and_is_no_server_error(team, api, path):
    request = job_request(team)
    machine, cases = request["spec"]["machine"], request["spec"]["cases"] | {"size": 100_000}
    spec = {"kind": "optimize", "machine": machine, "live": machine, "instructions": "", "cases": cases, "trials": 100}
    response = api("POST", path, json=request | {"spec": spec})
    assert (response.status_code, "trials is more than" in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "a//b", "a\0", "m/machine.py/x"])
def test_a_snapshot_cannot_name_a_file_outside_its_folder(api, path):
    assert (
        api("POST", "/v1/snapshots", json={"machine": "m", "files": {"m/machine.py": "", path: ""}}).status_code == 422
    )


def test_a_snapshot_comes_back_byte_for_byte(team):
    snapshot = Snapshot(machine="m", files={"m/data.bin": bytes(range(256))})
    with team.project.client() as client:
        assert client.service.machines.put_snapshot(snapshot).hash == snapshot.hash
        assert client.service.machines.get_snapshot(snapshot.hash).files == snapshot.files


@pytest.mark.parametrize(
    ("expected", "status"),
    [("[" * 60 + "]" * 60, 200), ("[" * 100 + "]" * 100, 413), ("[" * 10**5, 422), ("NaN", 422), ('"\\ud800"', 422)],
    ids=["deep", "too deep", "absurd", "NaN", "half a pair"],
)
def test_odd_json_is_refused_clearly(api, expected, status):
    body = f'{{"cases": [{{"id": "a", "input": "a", "expected": {expected}}}]}}'
    assert (
        api("POST", "/v1/case-sets", content=body, headers={"Content-Type": "application/json"}).status_code == status
    )


def test_too_large_a_request_is_refused_before_it_is_sent(team):
    with closing(HTTPConnection(team.url.removeprefix("http://"))) as connection:
        token = team.tokens["member"]["MACHINE_TOKEN"]
        headers = {"Authorization": f"Bearer {token}", "Content-Length": str(MAX_REQUEST_BYTES + 1)}
        connection.request("POST", "/v1/case-sets", headers=headers)
        assert connection.getresponse().status == 413
