"""Bedrock and Vertex AI, through the official SDKs' clients, against stand-ins that check the sign-in."""

from contextlib import suppress

import pytest

from machine_core.models.prompt import Prompt
from machine_core.models.registry import PROVIDERS
from machine_core.models.services import ProviderEntry
from machine_core.models.variables import Keys
from machine_core.records.faults import Interruption, PauseJob, ProviderFault
from tests.support import clouds
from tests.support.metered import CALL_COST, HELLO, LOOK, look_twice
from tests.support.model_server import HANG_UP, Reply, refuse
from tests.support.services import ANSWER, SCHEMA

CLAUDE_ON_BEDROCK, CLAUDE_ON_VERTEX = "bedrock:eu.anthropic.claude-sonnet-5-5", "vertex:claude-sonnet-5-6"
MODELS = [CLAUDE_ON_BEDROCK, "bedrock:global.openai.gpt-6-sol", CLAUDE_ON_VERTEX, "vertex:gemini-3.8-flash"]


@pytest.fixture(autouse=True)
def signed_in(model, monkeypatch, tmp_path_factory):
    """A call that lost its address would meet a dead proxy, and not the real cloud."""
    file = clouds.service_account(model, tmp_path_factory.mktemp("google") / "account.json")
    addresses = {"ANTHROPIC_BEDROCK_BASE_URL": model.url.removesuffix("/v1"), "ANTHROPIC_VERTEX_BASE_URL": model.url}
    proxies = {"https_proxy": "http://127.0.0.1:1", "no_proxy": "127.0.0.1"}
    for name, value in (clouds.AWS | addresses | proxies | {"GOOGLE_APPLICATION_CREDENTIALS": file}).items():
        monkeypatch.setenv(name, value)
    on_bedrock, on_vertex = clouds.bedrock(), clouds.vertex("global")
    model.script = lambda request: (on_vertex if request.path.startswith(("/v1", "/token")) else on_bedrock)(request)


def calls(model):
    return [request for request in model.requests if request.path != "/token"]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_three_steps_are_signed_and_billed_rightly(model, connect, payer, name, is_streamed):
    deltas = []
    reply = look_twice(connect(name), deltas.append if is_streamed else None, output_schema=SCHEMA)[-1]
    assert (reply.text, payer.settled, bool(deltas)) == (ANSWER, [CALL_COST] * 3, is_streamed)
    assert len(model.requests) - len(calls(model)) == name.startswith("vertex")  # One token serves every call.


@pytest.mark.parametrize("name", [CLAUDE_ON_BEDROCK, CLAUDE_ON_VERTEX])
def test_the_request_is_the_one_that_the_sdk_makes_without_us(model, connect, name):
    import anthropic

    connect(name, effort=None).complete(HELLO)
    is_bedrock = name == CLAUDE_ON_BEDROCK
    with (
        anthropic.AnthropicBedrock()
        if is_bedrock
        else anthropic.AnthropicVertex(region="global", project_id="our-project") as client
    ):
        said = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
        client.messages.create(model=name.partition(":")[2], messages=said, max_tokens=8192)
    ours, theirs = calls(model)
    assert (ours.path, ours.body) == (theirs.path, theirs.body)


@pytest.mark.parametrize("failure", [refuse(429), refuse(500), HANG_UP], ids=["429", "500", "dropped"])
@pytest.mark.parametrize("name", MODELS)
def test_one_reservation_is_one_request(model, connect, payer, name, failure):
    usual = model.script
    model.script = lambda request: usual(request) if request.path == "/token" else failure
    with suppress(ProviderFault, Interruption):
        connect(name).complete(HELLO)
    assert len(calls(model)) == len(payer.reserved) == len(payer.settled) > 1


@pytest.mark.parametrize("name", MODELS[:2])
@pytest.mark.parametrize(
    "held", [clouds.AWS, {"AWS_BEARER_TOKEN_BEDROCK": clouds.BEDROCK_KEY, "AWS_REGION": "eu-west-1"}]
)
def test_a_workspaces_own_keys_for_bedrock_are_used(connect, monkeypatch, name, held):
    for variable in clouds.AWS:
        monkeypatch.delenv(variable)
    with Keys(held).in_use():
        assert look_twice(connect(name))[-1].text == ANSWER


@pytest.mark.parametrize("name", MODELS[2:])
def test_a_token_for_vertex_needs_no_sign_in(model, connect, name):
    with Keys({"VERTEX_ACCESS_TOKEN": clouds.GOOGLE_TOKEN, "GOOGLE_CLOUD_PROJECT": "our-project"}).in_use():
        assert look_twice(connect(name))[-1].text == ANSWER
    assert len(model.requests) == 3


def test_a_profile_signs_in_and_an_arn_names_claude(connect, monkeypatch, tmp_path):
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    (tmp_path / "aws").write_text("[team]\n" + "".join(f"{name.lower()} = {clouds.AWS[name]}\n" for name in names))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws"))
    for name in names:
        monkeypatch.delenv(name)
    with Keys({"AWS_PROFILE": "team"}).in_use():
        claude = connect("bedrock:arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1")
        assert look_twice(claude)[-1].text == ANSWER


@pytest.mark.parametrize("name", MODELS)
def test_the_empty_variables_of_a_compose_file_count_as_unset(connect, monkeypatch, name):
    for variable in ("AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"):
        monkeypatch.setenv(variable, "")
    assert look_twice(connect(name))[-1].text == ANSWER


@pytest.mark.parametrize("name", MODELS)
def test_without_a_sign_in_nothing_is_reserved_or_sent(model, connect, payer, monkeypatch, name):
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(variable)
    with pytest.raises(PauseJob, match="Cannot sign in") as paused:
        connect(name).complete(HELLO)
    assert (paused.value.code, model.requests, payer.reserved) == ("key", [], [])


def test_a_refused_sign_in_pauses_the_job_and_shows_no_secret(model, connect, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-token-of-a-session")
    model.script = lambda request: Reply({"message": f"We signed {request.headers['x-amz-security-token']}."}, 403)
    with pytest.raises(PauseJob, match=r"check the sign-in.*We signed \[AWS_SESSION_TOKEN\]"):
        connect(CLAUDE_ON_BEDROCK).complete(HELLO)


@pytest.mark.parametrize("first", [clouds.frame({"message": "Slow down."}, "throttlingException"), b"garbled" * 9])
def test_a_stream_of_bedrocks_that_fails_is_tried_again(model, connect, payer, first):
    usual = model.script
    model.script = lambda request: clouds.in_frames(first) if len(model.requests) == 1 else usual(request)
    assert connect(CLAUDE_ON_BEDROCK).complete(Prompt(messages=HELLO.messages, tools=[LOOK]), [].append).tool_calls
    assert payer.settled == [payer.reserved[0] if first.startswith(b"garbled") else 0, CALL_COST]


@pytest.mark.parametrize("name", MODELS[2:])
def test_a_region_of_vertex_costs_a_tenth_more(model, connect, payer, monkeypatch, name):
    monkeypatch.setenv("CLOUD_ML_REGION", "europe-west1")
    model.script = clouds.vertex("europe-west1")
    look_twice(connect(name))
    assert payer.settled == [CALL_COST * 11 // 10] * 3


def test_each_has_its_own_prices():
    names = [*MODELS, "bedrock:global.anthropic.claude-sonnet-5-5", "vertex:google/gemini-4-neon"]
    rates = [
        float(PROVIDERS[cloud].price(name, None).input) for cloud, _, name in (one.partition(":") for one in names)
    ]
    assert (rates[:3], rates[4:]) == ([2.2, 2, 2], [2, 3])


@pytest.mark.parametrize(
    ("name", "region", "said"),
    [
        ("bedrock:amazon.nova-pro-v1:0", "eu-west-1", "cannot call amazon.nova"),
        ("vertex:meta/llama", "eu-west-1", "It calls Claude and Gemini"),
        (CLAUDE_ON_BEDROCK, "", "Set AWS_REGION"),
        (CLAUDE_ON_BEDROCK, "elsewhere.example/", "Set AWS_REGION"),
    ],
)
def test_what_cannot_be_called_is_refused_by_name(model, connect, monkeypatch, name, region, said):
    monkeypatch.setenv("AWS_REGION", region)
    with pytest.raises(PauseJob, match=said):
        connect(name).complete(HELLO)
    assert not model.requests


@pytest.mark.parametrize("name", ["bedrock", "vertex"])
def test_an_entry_of_the_same_name_is_not_sent_the_clouds_credentials(model, connect, name):
    model.script = lambda request: "Hi"
    assert connect(name, **{name: ProviderEntry(base_url=model.url)}).complete(HELLO).text == "Hi"
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer none"]
