"""An agent that asks for several models, and for embeddings."""

import os
from unittest import mock

import pytest

import machine_api
from tests.support.agents import runs_of, with_agent
from tests.support.all_formats import KEY, bill, providers, speaking

RETRIEVES = """
def answer(text):
    vector = post("/embeddings", model="e", input=text)["data"][0]["embedding"]
    ask(f"Route {len(vector)}.", model="router", temperature=0.1)
    return ask(text, model="answerer")
"""
MAPPED = 'models={"e": "embed", "router": "small"}'


@pytest.fixture(autouse=True)
def stand_in(project, model):
    project.write("machine.toml", f'[defaults]\nbase_url = "{model.url}"\ntrials = 1\n{providers(model)}')
    project.env |= {"OPENAI_API_KEY": KEY, "STAND_IN_KEY": KEY}
    speaking(model, lambda asked: asked.items[-1]["content"])


def test_each_name_goes_where_it_is_mapped_and_the_report_gives_the_cost_of_each(project, model):
    with_agent(project, RETRIEVES, f"{MAPPED}, temperature=0.7", cases=2)
    report = project.json("suite", "m", "--concurrency", 1)

    assert (report["pass_rate"], report["warnings"]) == (1, [])
    assert report["cost_by_model"] == {f"openai:{name}": cost for name, cost in bill(model).items()}
    assert project.json("jobs")[0]["spent"] == report["agent_cost"] == sum(bill(model).values())
    sent = [(one.body["model"], one.body.get("temperature")) for one in model.requests[:3]]
    assert sent == [("embed", None), ("small", 0.1), ("m", 0.7)]
    assert "body" not in str(runs_of(project)["c0"])
    assert "openai:small $0.00004" in " ".join(project("watch", project.json("jobs")[0]["job"]).out.split())
    assert project.json("suite", "m", "--dry-run")["cost"] == report["agent_cost"]

    assert project("export", "m", "--out", project.root / "out.jsonl").code == 0
    assert "m 0" in project.read("out.jsonl") and "Route" not in project.read("out.jsonl")


def test_a_matrix_varies_one_of_them(project, model):
    with_agent(project, RETRIEVES, MAPPED, cases=1)
    cells = project.json("matrix", "m", "--map", "router=small", "--map", "router=large", "--map", "e=embed")["cells"]
    assert {cell["key"]: set(cell["report"]["cost_by_model"]) for cell in cells} == {
        f"router={name}": {"openai:embed", f"openai:{name}", "openai:m"} for name in ("small", "large")
    }
    assert "machine matrix" in project("suite", "m", "--map", "router=small", "--map", "router=large").err


def test_a_chat_is_mapped_and_metered_alike(project, model, monkeypatch):
    with_agent(project, RETRIEVES, MAPPED)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with machine_api.connect(workspace=project.root) as connection:
        assert connection.load("m", map={"router": "large"}).run("Hello.").wait().output == "Hello."
    assert list(bill(model)) == ["embed", "large", "m"]
    assert project.json("runs")[0]["cost"] == sum(bill(model).values())


@pytest.mark.parametrize(
    ("source", "remedy", "calls"),
    [
        ('def answer(text): return ask(ask(text, model="a"), model="b")', "--map b=PROVIDER:MODEL", 1),
        ('def answer(text): return ask(text, model="a" if text == "m 0" else "b")', "--map b=PROVIDER:MODEL", 1),
        (RETRIEVES, "--map e=PROVIDER:MODEL", 0),
    ],
)
@pytest.mark.usefixtures("in_file_order")
def test_a_second_name_that_is_not_mapped_pauses_the_job_even_in_another_run(project, model, source, remedy, calls):
    with_agent(project, source, cases=2)
    assert "machine resume" not in project("suite", "m", "--concurrency", 1).out
    job = project.json("jobs")[0]
    project("resume", job["job"])  # Its new worker knows only what the store holds.
    assert remedy in job["reason"] == project.json("jobs")[0]["reason"] and len(model.requests) == calls


def test_a_name_mapped_to_the_machines_model_follows_it_and_a_model_that_is_never_called_is_named(project, model):
    with_agent(project, RETRIEVES, 'models={"e": "embed", "router": "small", "answerer": "m"}', cases=1)
    report = project.json("suite", "m", "--model", "large", "--map", "ruoter=m")
    assert list(bill(model)) == ["embed", "small", "large"] and report["uncalled"] == ["openai:m"]


def test_an_index_that_is_built_at_import_is_paid_for_once_and_is_no_step(project, model):
    source = (
        'INDEX = post("/embeddings", model="e", input=["a", "b"]), ask("Warm up.")\nanswer = lambda text: ask(text)'
    )
    with_agent(project, "answer = 'theirs:answer'", 'models={"e": "embed"}', cases=3)
    project.write("machines/m/theirs.py", project.read("machines/m/machine.py").partition("answer =")[0] + source)
    report = project.json("suite", "m", "--concurrency", 1)
    assert (report["pass_rate"], len(model.requests), report["agent_cost"]) == (1, 5, sum(bill(model).values()))
    assert [len(run["trajectory"]) for run in runs_of(project).values()] == [3] * 3
    assert "never sees the instructions" in project("optimize", "m").err


def test_echo_stands_in_for_embeddings_too(project, model):
    with_agent(project, RETRIEVES, MAPPED, cases=1)
    project.write("machine.toml", "")
    assert project.json("suite", "m", "--trials", 1, "--harness", "echo")["pass_rate"] == 1 and not model.requests


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--map", "router"], "ASKED=MODEL"),
        (["--map", "router=unknown"], "unknown has no known price"),
        (["--map", "e=messages:embed"], "embeddings, which messages:embed does not make"),
        (["--python", "python3"], 'agent="module:function"'),
    ],
)
def test_a_wrong_option_is_refused_before_any_call(project, model, options, complaint):
    with_agent(project, RETRIEVES, MAPPED, cases=1)
    result = project("suite", "m", *options)
    assert result.code and complaint in " ".join((result.out + result.err).split()) and not model.requests


def test_a_map_is_refused_for_a_machine_with_no_agent(project):
    project.machine()
    assert "has none" in project("suite", "m", "--map", "a=small").err


def test_an_embedding_model_has_its_published_price():
    from machine_core.models.published_prices import published_price

    assert published_price("text-embedding-3-small", "openai").worst_case(10**6, 1) == 20_000_000


STREAMS = """
import openai

def answer(text):
    post("/embeddings", model="e", input=text)
    messages = [{"role": "user", "content": text}]
    chunks = openai.OpenAI().chat.completions.create(model="x", messages=messages, stream=True)
    return [chunk.choices[0].delta.content for chunk in chunks]
"""


def test_a_members_own_run_gets_the_providers_stream_through_the_teams_server(project, model, start_team):
    with_agent(project, STREAMS, 'models={"e": "embed"}')
    start_team(OPENAI_API_KEY=KEY)
    with mock.patch.dict(os.environ, project.env), machine_api.connect(workspace=project.root) as connection:
        assert connection.load("m").run("One. Two.").wait().output == '["One."," Two.",null]'
    assert project.json("runs")[0]["cost"] == sum(bill(model).values()) and list(bill(model)) == ["embed", "m"]
