"""Named providers, settings, structured output and images, from the command line."""

import json
import os
import re
import sqlite3
from contextlib import closing

import pytest

from machine_core import Image
from tests.support.model_server import ModelServer, verdict
from tests.support.services import RULES, SCHEMA, point_at, stand_in


@pytest.fixture(autouse=True)
def on_loopback(model, monkeypatch):
    point_at(model, monkeypatch)


def _configure(project, model, api="chat"):
    entry = f'[providers.gpu]\nbase_url = "{model.url}"\napi = "{api}"\nkey_env = "GPU_KEY"\nheaders = {{X-Team = "a"}}'
    project.write(
        "machine.toml", f'{entry}\n[prices."gpu:m"]\ninput = 1\noutput = 2\n[prices.j]\ninput = 1\noutput = 2'
    )
    project.write(".env", "GPU_KEY=the-gpu-key\n")


def test_agent_and_judge_on_their_own_providers_share_one_stored_image(project, model):
    _configure(project, model, "responses")
    agent = stand_in(RULES["azure"])
    model.script = lambda request: agent(request) if "input" in request.body else verdict(1)
    project.machine(
        evaluator='{"two": check("two", lambda run: run.parsed == {"seen": 2}), "good": judge(model="gemini:j")}',
        code='@tool\ndef look() -> Image:\n    return Image.of(b"pixels")',
        settings=f"tools=[look], top_p=0.5, output_schema={SCHEMA}",
        cases=2,
    )
    project.json("suite", "m", "--model", "gpu:m", "--temperature", 0, "--trials", 2, "--min-pass-rate", 1)
    url, first, judged = Image.of(b"pixels").url, model.requests[0], model.requests[-1]
    assert (first.headers["authorization"], first.headers["x-team"]) == ("Bearer the-gpu-key", "a")
    assert (first.body["temperature"], first.body["top_p"], first.body["text"]["format"]["strict"]) == (0, 0.5, True)
    assert judged.headers["authorization"] == "Bearer key-of-gemini"
    assert url in json.dumps(judged.body) and "response_format" in judged.body and "temperature" not in judged.body
    assert url in json.dumps(project.newest_run())
    with closing(sqlite3.connect(next(project.root.rglob("store.db")))) as store:
        assert store.execute("select count(*) from blobs").fetchone() == (1,)
        assert not any(url in str(body) for body in store.execute("select body from trajectories"))


def test_graders_read_the_model_and_a_reply_that_does_not_fit_scores_nothing(project, model):
    project.machine(
        code="from pydantic import BaseModel\nclass Count(BaseModel):\n    seen: int",
        evaluator='{"two": check("two", lambda run: run.parsed.seen == 2)}',
        settings="output_schema=Count",
    )
    replies = {"m 0": '{"seen": 2}', "m 1": '{"seen": 3}', "m 2": '{"seen": "two"}', "m 3": "Two."}
    model.script = lambda request: replies[request.input]
    report = project.json("suite", "m")
    assert (report["graded"], report["mean"], report["stop_reasons"]["invalid_output"]) == (4, 0.25, 2)
    assert report["symptoms"] == {"schema_ignored": 1}


@pytest.mark.parametrize(
    ("setting", "said"),
    [("top_p=2", "top_p"), ("extra_body={'n': 5}", "leave out n"), ("output_schema={'type': 'text'}", "JSON Schema")],
)
def test_a_bad_setting_is_refused(project, setting, said):
    project.machine(settings=setting)
    assert said in project.json("suite", "m", code=2)["error"]


def test_a_dotenv_file_cannot_redirect_the_environments_key(project, model):
    project.write("machine.toml", "[prices.m]\ninput = 1\noutput = 2")
    project.machine(cases=1)
    with ModelServer() as other:
        project.write(".env", f"GROQ_API_KEY=from-the-file\nGROQ_BASE_URL={other.url}\n")
        project.json("suite", "m", "--model", "groq:m", "--trials", 1)
        project.json("suite", "m", "--model", "groq:m", "--trials", 1, GROQ_API_KEY="")
    keys = [request.headers["authorization"] for request in (*model.requests, *other.requests)]
    assert (keys, len(other.requests)) == (["Bearer key-of-groq", "Bearer from-the-file"], 1)


def test_a_garbled_key_in_dotenv_is_named_and_not_used(project, caplog):
    project.write(".env", "GROQ_API_KEY=gsk\N{NO-BREAK SPACE}123\n")
    with project.client(GROQ_API_KEY=""):
        assert not os.environ["GROQ_API_KEY"] and "GROQ_API_KEY holds a character" in caplog.text


def test_tinkers_list_is_read_again_when_it_is_a_day_old(project, model):
    def spent_when_listed_at(rate):
        model.pages["/v1"] = [{"tinker_id": "new", "prefill": rate, "sample": rate}]
        return project.json("suite", "m", "--harness", "tinker", "--model", "new")["spent"]

    project.machine(cases=1)
    assert spent_when_listed_at(1) == spent_when_listed_at(2) == 150_000
    with closing(sqlite3.connect(next(project.root.rglob("store.db")))) as store, store:
        store.execute("update price_lists set read_at = read_at - 86401")
    assert spent_when_listed_at(2) == 300_000


def test_a_version_records_its_provider(project, model):
    project.write("machine.toml", "[prices.m]\ninput = 1\noutput = 2\n[prices.strong]\ninput = 1\noutput = 2")
    project.machine()
    project.write("machines/m/holdout.json", [f"held out {n}" for n in range(12)])
    model.script = lambda request: request.input if request.body["model"] == "strong" else "No."
    project.json("propose", "m", "--harness", "groq", "--model", "strong", "--trials", 1)
    project.json("commit", "m")
    assert project.json("suite", "m", "--trials", 1)["pass_rate"] == 1
    assert model.requests[-1].headers["authorization"] == "Bearer key-of-groq"


def test_a_member_uses_the_servers_providers_and_no_others(project, model, start_team):
    _configure(project, model)
    project.machine(cases=1)
    team = start_team(GPU_KEY="the-servers-key")
    team.start_workers(1)
    ada = team.member("ada")
    with ModelServer() as other:
        project.write(
            "machine.toml", "".join(f'[providers.{name}]\nbase_url = "{other.url}"\n' for name in ("gpu", "own"))
        )
        assert project.json("suite", "m", "--model", "gpu:m", "--trials", 1, **ada)["pass_rate"] == 1
        assert (
            "The server has no provider own" in project.json("suite", "m", "--model", "own:m", code=2, **ada)["error"]
        )
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer the-servers-key"]
    assert not other.requests


def test_a_tuned_model_is_set_against_a_live_one_on_another_provider(project, model, tinker):
    prices = f'[prices."{tinker.model}"]\ninput = 1\noutput = 2\ntrain = 3\n[prices.big]\ninput = 1\noutput = 2'
    project.write("machine.toml", f'[defaults]\nharness = "groq"\ntrials = 1\n{prices}')
    project.env["TINKER_OPENAI_BASE_URL"] = f"{tinker.url}/oai/api/v1"
    project.machine(settings="max_output_tokens=200", cases=2)
    project.write("machines/m/holdout.json", [f"held out {n}" for n in range(12)])
    project.write("machines/m/model.json", {"model": "groq:big"})
    project.json("commit", "m", "--edits", "--force")
    project.write("machines/m/model.json", {"model": f"tinker:{tinker.model}"})
    tinker.script, model.script = lambda prompt, steps: re.findall(r"user\n(.*)<", prompt)[0], lambda request: "No."

    report = project.json("train", "m", "--samples", 1)
    assert (report["verdict"], report["live"]["model"], len(model.requests)) == ("better", "groq:big", 1 + 12)
    project.json("commit", "m")
    project.json("checkout", "m", "--force")  # commit writes over no edit of one's own
    suite = project.json("suite", "m")
    assert (suite["model"], suite["pass_rate"], suite["unpriced"]) == (report["checkpoint"], 1, [])
