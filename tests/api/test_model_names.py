"""A model's name decides where its calls go, and every record spells that name in one way."""

import json
import sqlite3
from contextlib import closing

import pytest

from machine_core.agents.harnesses import choose_harness, recorded_model
from machine_core.models.options import ModelOptions
from machine_core.models.published_prices import published_price
from machine_core.models.routing import Routing
from machine_core.models.services import is_same_model
from machine_core.records.errors import MachineError
from tests.support.model_server import ModelServer
from tests.support.project import JUDGED
from tests.support.services import point_at

OWN = "http://127.0.0.1:1/v1"
GPU = {"gpu": {"base_url": "http://127.0.0.1:2/v1"}}


@pytest.fixture(autouse=True)
def on_loopback(model, monkeypatch):
    point_at(model, monkeypatch)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("alpha", "openai:alpha"),
        ("openai:alpha", "openai:alpha"),
        ("anthropic:claude", "anthropic:claude"),
        ("gpu:7b", "gpu:7b"),
        ("tinker://a/b", "tinker://a/b"),
        ("mistral:mistral-large-latest", "mistral:mistral-large-latest"),
        ("mistral:7b", "openai:mistral:7b"),
        ("mistral:7b-instruct-q4_0", "openai:mistral:7b-instruct-q4_0"),
        ("mistral:latest", "openai:mistral:latest"),
        ("qwen3:8b", "openai:qwen3:8b"),
        ("ollama:mistral:7b", "ollama:mistral:7b"),
        ("openai/gpt-oss-20b", "openai:openai/gpt-oss-20b"),
        ("openai:openrouter/a/b", "openai:openrouter/a/b"),
    ],
)
def test_beside_a_base_url_a_name_goes_where_it_says_and_can_be_typed_back(written, name):
    routing = choose_harness(ModelOptions(base_url=OWN, providers=GPU, judge_model=written))
    judge = routing.judge(routing.agent("own"))
    assert (judge.name, judge.url == OWN) == (name, name.startswith("openai:"))
    assert routing.route(name) == judge


@pytest.mark.parametrize(
    ("written", "remedy"),
    [("openrouter/a/b", "write openai:openrouter/a/b.*write openrouter:a/b"), ("openai:gpt-4o", "write gpt-4o")],
)
def test_a_name_that_could_mean_either_server_is_refused(project, model, written, remedy):
    project.machine(evaluator=JUDGED)
    with pytest.raises(MachineError, match=f"ambiguous.*{remedy}"):
        choose_harness(ModelOptions(base_url=OWN)).route(written)
    assert "ambiguous" in project.json("suite", "m", "--judge-model", written, code=2)["error"]
    assert not model.requests


def test_a_judge_goes_to_its_own_provider_and_every_record_names_it(project, model):
    project.machine(evaluator=JUDGED, cases=1)
    with ModelServer() as groq:
        report = project.json("suite", "m", "--judge-model", "groq:m", GROQ_BASE_URL=groq.url)
    assert [(one.is_judge, one.headers["authorization"]) for one in groq.requests] == [(True, "Bearer key-of-groq")]
    assert [one.is_judge for one in model.requests] == [False]
    run = project.newest_run()
    assert {report["model"], project.json("jobs")[0]["model"], project.json("runs")[0]["model"]} == {"openai:m"}
    assert report["judges"] == run["scorecards"][0]["judges"] == ["groq:m"]
    assert {entry["model"] for entry in project.json("ledger", "--entries")} == {"openai:m", "groq:m"}


@pytest.mark.parametrize("written", ["gpt-4o-mini", "openai:gpt-4o-mini"])
def test_a_price_is_borrowed_from_a_provider_whose_address_was_moved(written):
    routing = choose_harness(ModelOptions(harness="openai", price_as=written))
    assert routing.priced([routing.agent("own")]).prices == {"openai:own": published_price("gpt-4o-mini", "openai")}


def test_a_job_of_an_earlier_release_keeps_sending_every_name_to_its_base_url():
    price = {"input": "1", "output": "2"}
    stored = {
        "harness": "pi",
        "options": {"harness": "pi", "provider": "openai", "base_url": OWN, "model": "groq:a"},
        "prices": {"openai/groq:a": price},
        "called": ["openai/groq:a"],
    }
    routing = Routing.model_validate_json(json.dumps(stored))
    for one in (routing, Routing.model_validate_json(routing.model_dump_json())):
        route = one.agent("own")
        assert (route.name, route.url, route.program, route.price.output) == ("openai:groq:a", OWN, "pi", 2)
    resumed = choose_harness(ModelOptions(price_as="b").over(routing.as_options()))
    assert (resumed.agent("own").name, resumed.route("groq:b").name) == ("openai:groq:a", "groq:b")


def test_rows_in_the_old_spelling_count_with_the_new(project):
    project.machine(cases=1)
    project.json("suite", "m")
    with closing(sqlite3.connect(project.root / ".machine/store.db")) as store, store:
        store.execute("INSERT INTO rate_limits (target, in_flight) VALUES ('openai/m', 2)")
        store.execute(
            "INSERT INTO ledger (at, kind, amount, call, member, lineage, machine, model, purpose) "
            "SELECT at, kind, amount, 'old', member, lineage, machine, 'openai/m', purpose FROM ledger"
        )
        store.execute("""UPDATE runs SET model = 'm', summary = replace(summary, '"openai:m"', '"m"')""")
    totals = project.json("ledger", "--by", "model")["totals"]
    assert [(one["model"], one["calls"], one["spent_usd"]) for one in totals] == [("openai:m", 2, 0.0004)]
    assert project.json("suite", "m", "--dry-run")["same_model"]
    assert [limit["target"] for limit in project.json("rate-limit", "list")] == ["openai:m"]
    project.json("rate-limit", "set", "openai:m", "--in-flight", 3)
    assert [(one["target"], one["in_flight"]) for one in project.json("rate-limit", "list")] == [("openai:m", 3)]


def test_old_and_new_records_of_one_model_match():
    assert recorded_model("gpu", "alpha") == recorded_model("gpu", "gpu:alpha") == recorded_model("pi", "gpu:alpha")
    assert is_same_model("alpha", "gpu:alpha") and is_same_model("local:a/b", "local/a/b")
    assert not is_same_model("groq:alpha", "gpu:alpha") and not is_same_model("gpu:alpha", "gpu:big-alpha")
