"""What becomes of a job when a provider filters, refuses or miscounts, from the command line."""

import pytest
from genai_prices.data_units import unit_data

from tests.support.model_server import Reply, agreeable, counting_only_so_far, error, refuse
from tests.support.project import JUDGED, PRICES
from tests.support.proxy import proxy_to, trusted_as
from tests.support.services import RULES, point_at, stand_in


@pytest.fixture(autouse=True)
def on_loopback(project, model, monkeypatch):
    point_at(model, monkeypatch)
    project.write("machine.toml", f"[defaults]\ntrials = 1\n{PRICES}")


@pytest.mark.parametrize(
    ("finish", "stop_reason"),
    [
        ("content_filter: PROHIBITED_CONTENT", "filtered"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "malformed_call"),
    ],
)
def test_geminis_reply_without_a_message_is_one_call_and_is_graded(project, model, finish, stop_reason):
    project.machine(cases=2)
    filtered = Reply(
        {"choices": [{"index": 0, "finish_reason": finish}], "usage": {"prompt_tokens": 10, "total_tokens": 10}}
    )
    model.script = lambda request: filtered if request.input == "m 0" else request.input
    report = project.json("suite", "m", "--model", "gemini:m")
    assert (report["graded"], report["mean"], report["stop_reasons"][stop_reason]) == (2, 0.5, 1)
    assert (len(model.requests), report["spent"]) == (2, 10_000 + 200_000)


def test_a_reply_that_lacks_a_message_for_another_reason_is_not_scored(project, model):
    project.machine(cases=1)
    model.script = lambda request: Reply({"choices": [{"text": request.input, "finish_reason": "stop"}]})
    assert project.json("suite", "m", "--model", "gemini:m", code=3)["graded"] == 0


def _policy_codes():
    from openai.types.responses.response_error import ResponseError

    return [code for code in ResponseError.model_fields["code"].annotation.__args__ if "policy" in code]


@pytest.mark.parametrize("status", [200, 400])
def test_each_of_openais_policy_codes_is_one_call_and_is_graded(project, model, status):
    codes = _policy_codes()
    project.machine(cases=codes)
    model.script = lambda request: error(status, "Blocked.", code=request.body["input"][-1]["content"])
    report = project.json("suite", "m", "--model", "openai:m")
    assert report["graded"] == report["stop_reasons"]["filtered"] == len(model.requests) == len(codes) >= 3


@pytest.mark.parametrize("prompt_tokens", [50, 2000, 3700, 5000])
def test_vllms_lower_bound_is_not_taken_for_a_count(project, model, prompt_tokens):
    project.machine(cases=["four" * prompt_tokens])
    model.script, fits = counting_only_so_far(4096, agreeable), prompt_tokens < 4096
    report = project.json("suite", "m", "--model", "vllm:m", code=0 if fits else 3)
    assert (report["passed"], len(model.requests) <= 12) == (fits, True)
    assert model.requests[-1].body["max_tokens"] >= 0.7 * (4096 - prompt_tokens)


@pytest.mark.parametrize(
    ("name", "options", "settings", "named"),
    [
        ("openai:gpt-6-luna", ["--temperature", 0], "", "temperature"),
        ("openai:gpt-4.1", ["--effort", "low"], "", "effort"),
        ("anthropic:claude-sonnet-5-5", [], "top_p=0.5", "top_p"),
        ("anthropic:claude-haiku-4-5", ["--effort", "low"], "", "effort"),
        ("ollama:smol", ["--effort", "low", "--concurrency", 8], "", "effort"),
    ],
)
def test_a_refused_setting_stops_the_job_after_one_call(project, model, monkeypatch, name, options, settings, named):
    monkeypatch.setattr("machine_core.models.first_calls.SECONDS_FOR_A_REFUSAL", 60)
    project.machine(cases=40, settings=settings)
    options = [*options, "--price-as", "m"]
    model.script = stand_in(RULES[name.partition(":")[0]])
    result = project("suite", "m", "--model", name, "--budget", 100, *options)
    assert (result.code, len(model.requests)) == (3, 1)
    assert f"{name} refuses this {named} setting" in result.out and "resume" not in result.out + result.err
    assert project.json("jobs")[0]["reason_code"] == "refused_setting"


def test_a_judges_refused_setting_is_told_as_the_judges(project, model):
    project.machine(cases=1, evaluator=JUDGED)
    project.write("machine.toml", PRICES + PRICES.replace('"m"', '"gpt-4.1"'))
    refusing = stand_in(RULES["openai"])
    model.script = lambda request: refusing(request) if "input" in request.body else request.input
    job = project.json(
        "suite", "m", "--model", "groq:m", "--judge-model", "openai:gpt-4.1", "--judge-effort", "low", code=3
    )
    assert job["reason"].startswith("openai:gpt-4.1, as the judge, refuses this effort setting")


@pytest.mark.parametrize(
    "said",
    [
        "Unsupported content: 'what temperature must be reached?'",
        "Provider returned error: the last message must be from the user.",
        "Unsupported value: top_p",
    ],
)
def test_a_fault_of_one_case_is_not_taken_for_a_refused_setting(project, model, said):
    project.machine(cases=3, settings="temperature=0, extra_body={'user': 'a', 'provider': {}}")
    model.script = lambda request: refuse(400, said) if request.input == "m 0" else request.input
    report = project.json("suite", "m", "--model", "groq:m", code=3)
    assert (report["status"], report["graded"]) == ("done", 2)


def test_claude_goes_on_when_old_results_are_dropped(project, model):
    tool = '@tool\ndef look() -> str:\n    """Look."""\n    return "sky " * 1000'
    project.machine(
        cases=1,
        code=tool,
        settings="tools=[look], drop_old_results=True",
        evaluator='{"two": check("two", lambda run: "2" in run.output)}',
    )
    claude, too_long = stand_in(RULES["anthropic"]), refuse(400, "prompt is too long: 2100 tokens > 2000 maximum")
    model.script = lambda request: too_long if len(request.content) > 8000 else claude(request)
    assert project.json("suite", "m", "--model", "anthropic:m")["passed"] == 1
    turns = [turn["content"][0]["type"] for turn in model.requests[-1].messages if turn["role"] == "assistant"]
    assert turns == ["thinking", "tool_use"]


@pytest.fixture
def openai_itself(project, tmp_path, monkeypatch):
    """This stand-in answers to OpenAI's own names, through a proxy on loopback."""
    with (
        trusted_as(["api.openai.com", "eu.api.openai.com"], tmp_path, monkeypatch) as server,
        proxy_to(server) as proxy,
    ):
        server.script = stand_in(RULES["openai"])
        project.env |= {"https_proxy": f"http://127.0.0.1:{proxy.server_address[1]}", "no_proxy": "127.0.0.1"}
        yield server


@pytest.mark.parametrize(
    ("name", "address", "is_an_option", "cost"),
    [
        ("gpt-6-luna", "https://api.openai.com/v1/", False, 31_400),
        ("gpt-6-luna", "https://eu.api.openai.com/v1", False, 34_540),
        ("gpt-6-luna", "https://eu.api.openai.com/v1", True, 34_540),
        ("gpt-4.1", "https://eu.api.openai.com/v1", False, 540_000),
    ],
)
def test_openais_own_addresses_keep_responses_and_prices(project, openai_itself, name, address, is_an_option, cost):
    project.machine(cases=1, code='@tool\ndef look() -> str:\n    return "Seen."', settings="tools=[look]")
    options, variables = (["--base-url", address], {}) if is_an_option else ([], {"OPENAI_BASE_URL": address})
    report = project.json("suite", "m", "--model", f"openai:{name}", *options, **variables)
    assert (report["stop_reasons"], report["spent"]) == ({"finished": 1}, 3 * cost)
    assert {request.path for request in openai_itself.requests} == {"/v1/responses"}


def _listing(rate):
    model = {"id": "brand-new", "match": {"equals": "brand-new"}, "prices": {"input_mtok": rate, "output_mtok": rate}}
    return [{"id": "groq", "name": "Groq", "api_pattern": "https://groq.example", "models": [model]}]


def test_a_model_newer_than_the_installed_list_runs_after_an_update(project, model):
    def spent(name, **expected):
        return project.json("suite", "m", "--model", f"groq:{name}", **expected)

    project.machine(cases=1)
    project.env["GENAI_PRICES_URL"] = f"{model.url}/prices"
    assert "prices --update" in spent("brand-new", code=2)["error"]
    for rate, listing in enumerate([_listing(1), {"units": unit_data, "providers": _listing(2)}], 1):
        model.pages["/v1/prices"] = listing
        assert "Cannot read Tinker's prices" in project("prices", "--update").err
        assert spent("brand-new")["spent"] == 150_000 * rate
    assert spent("llama-3.3-70b-versatile")["spent"] == 98_500  # The installed list has this one.

    for odd in ([], {"units": {}}, [{"id": 1}], "<html>"):
        model.pages["/v1/prices"] = odd
        assert "Cannot read hosted models' prices" in project.json("prices", "--update", code=2)["error"]
    assert spent("brand-new")["spent"] == 300_000
