"""`machine doctor --call`, and what `doctor` says of a model that is shut down."""

import json

import pytest

from tests.support.all_formats import KEY, providers, speaking
from tests.support.model_server import HANG_UP, refuse, say
from tests.support.services import RULES, SHUT_DOWN, point_at, stand_in

CHECKS = ["model", "shutdown", "tool call", "second turn", "streaming", "schema", "usage", "price"]


@pytest.fixture(autouse=True)
def on_loopback(project, model, monkeypatch):
    point_at(model, monkeypatch)
    project.write("machine.toml", providers(model))
    project.write(".env", f"STAND_IN_KEY={KEY}")


def checked(project, name, code=0):
    return {one["check"]: one for one in project.json("doctor", "--call", name, code=code) if one["topic"] == "call"}


def not_ok(rows):
    return {check: row["level"] for check, row in rows.items() if row["level"] != "ok"}


def able(asked):
    if "total" in json.dumps(asked.body):
        return '{"total": 5}'
    return "The word is marigold." if asked.results else ("get_word", {})


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_working_provider_passes_in_three_calls(project, model, api):
    speaking(model, able)
    rows = checked(project, f"{api}:m")
    assert (list(rows), not_ok(rows)) == (CHECKS, {})
    assert [bool(request.body.get("stream")) for request in model.requests] == [False, True, False]
    assert rows["usage"]["text"] == "3 calls read 300 tokens and wrote 150."
    assert rows["price"]["text"].endswith("this check cost $0.0006.")


@pytest.mark.parametrize(
    ("script", "code", "levels"),
    [
        (
            lambda request: say(""),
            1,
            {"tool call": "problem", "second turn": "problem", "streaming": "note", "schema": "problem"},
        ),
        (lambda request: HANG_UP, 1, {"tool call": "problem"}),
        (lambda request: say("No.", usage=None), 0, dict.fromkeys(CHECKS[2:7], "note")),
        (
            lambda request: refuse(400) if request.tool_results else say('{"total": 5}', calls=[("get_word", {})]),
            1,
            {"second turn": "problem", "streaming": "problem"},
        ),
    ],
    ids=["does nothing", "crashes", "is wrong", "refuses its own call"],
)
def test_a_provider_that_falls_short_does_not_pass(project, model, script, code, levels):
    model.script = script
    assert not_ok(checked(project, "chat:m", code)) == levels


def test_a_model_without_tools_is_still_checked_for_the_rest(project, model):
    model.script = stand_in(RULES["ollama"])
    rows = checked(project, "ollama:smol")
    assert "does not support tools" in rows["tool call"]["text"]
    assert (list(rows), rows["price"]["text"]) == (CHECKS, "It is free.")


def test_the_table_holds_no_key_and_keeps_its_shape(project, model):
    said = f"Bad key {KEY}, or sk-re****6789 | see\nhttps://me:secret@example.invalid/keys?token=secret"
    model.script = lambda request: refuse(401, said)
    result = project("doctor", "--call", "chat:m")
    table = result.out[result.out.index("| Check") :].splitlines()
    assert (result.code, [row.replace(r"\|", "").count("|") for row in table]) == (1, [4] * 5)
    assert "[STAND_IN_KEY]" in table[-1]
    assert not any(secret in result.out + result.err for secret in ("6789", "secret"))


def test_openrouters_date_is_told_too(project, model):
    model.pages["/v1/models"] = {"data": [{"id": "m", "expiration_date": "2099-01-31"}]}
    model.script = lambda request: "Hi"
    assert checked(project, "openrouter:m")["shutdown"]["text"] == "openrouter:m shuts down on 2099-01-31."


def test_shutdown_dates_are_told(project, model):
    dates = SHUT_DOWN | {"gpt-6-luna": None, "gpt-6-sol": "2099-01-31"}
    model.pages["/v1/models"] = {"data": [{"id": name, "shutdown_date": day} for name, day in dates.items()]}
    model.pages["/v1/models/claude-haiku-4-5"] = {"retires_at": "2099-02-01T00:00:00Z"}
    names = [*(f"openai:{name}" for name in dates), "anthropic:claude-haiku-4-5"]
    for number, name in enumerate(names):
        project.machine(f"m{number}")
        project.write(f"machines/m{number}/model.json", {"model": name})
    assert [(one["level"], one["text"]) for one in project.json("doctor", code=1) if one["topic"] == "models"] == [
        ("note", "anthropic:claude-haiku-4-5 shuts down on 2099-02-01."),
        ("problem", "The shutdown date of openai:gpt-5-mini was 2026-12-11. Choose another model."),
        ("note", "openai:gpt-6-sol shuts down on 2099-01-31."),
    ]
    assert not model.requests
    model.script = stand_in(RULES["openai"])
    assert not_ok(checked(project, "openai:gpt-5-mini", 1)) == {"shutdown": "problem", "tool call": "problem"}
