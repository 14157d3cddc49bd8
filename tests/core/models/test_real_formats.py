"""The real local model through each wire format of llama.cpp's own server."""

import json
import time

import pytest

from machine_core.models.providers.local import DEFAULT_MODEL, prepare, slot

pytestmark = pytest.mark.slow

APIS = ["chat", "responses", "messages"]
SCHEMA = {"type": "object", "properties": {"answer": {"type": "integer"}}, "required": ["answer"]}


@pytest.fixture
def suite(project):
    prepare(DEFAULT_MODEL)

    def suite(api, settings):
        project.machine(
            evaluator='{"said": check("said", lambda run: bool(run.output))}',
            settings=f"temperature=0, {settings}",
            cases=[{"id": "sum", "input": "What is 2 + 3?"}],
        )
        with slot(DEFAULT_MODEL, time.sleep) as url:
            _name(project, url, api)
            report = project.json("suite", "m", "--model", "llama:m", "--trials", 2, "--min-pass-rate", 1)
        return report, project.newest_run()["summary"]

    return suite


def test_every_format_reports_the_same_usage_and_the_cut_off(suite):
    counts = set()
    for api in APIS:
        _, run = suite(api, "max_output_tokens=4")
        usage = run["usage"]
        counts.add(prompt := usage["input"] + (usage.get("cache_read") or 0))
        assert (usage["output"], run["stop_reason"], run["cost"]) == (4, "cut_off", prompt * 1000 + 4 * 2000)
    assert len(counts) == 1 and prompt > 10


@pytest.mark.parametrize(
    ("api", "extra_body"),
    [("chat", {}), ("responses", {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}})],
)
def test_a_schema_gives_valid_json(suite, api, extra_body):
    _, run = suite(api, f"max_output_tokens=32, output_schema={SCHEMA}, extra_body={extra_body}")
    assert run["stop_reason"] == "finished" and isinstance(json.loads(run["output"])["answer"], int)


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_the_report_says_when_the_server_ignores_the_schema(suite, api):
    report, _ = suite(api, f"max_output_tokens=32, output_schema={SCHEMA}")
    assert report["symptoms"] == {"schema_ignored": 2}


@pytest.mark.parametrize("api", APIS)
def test_doctor_finds_what_each_format_can_do(project, api):
    prepare(DEFAULT_MODEL)
    with slot(DEFAULT_MODEL, time.sleep) as url:
        _name(project, url, api)
        rows = {one["check"]: one["level"] for one in project.json("doctor", "--call", "llama:m")}
    assert [rows[check] for check in ("streaming", "usage", "price")] == ["ok"] * 3
    assert rows["schema"] == ("ok" if api == "chat" else "note")


@pytest.fixture(scope="module")
def vision_url():
    from tests.support.vision import serve

    server = serve()
    yield f"{server.listening_address}/v1"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.timeout(900)
def test_a_vision_model_sees_each_cases_image(project, vision_url, api):
    from tests.support.vision import png

    def case(name):
        parts = [{"type": "image", "image": f"{name}.png"}, {"type": "text", "text": "What color is this image?"}]
        return {"input": [{"role": "user", "content": parts}], "expected": name}

    colours = {"red": (255, 0, 0), "blue": (0, 0, 255)}
    project.machine(
        evaluator='{"seen": check("seen", lambda run: run.expected in run.output.lower())}',
        settings="max_output_tokens=16, temperature=0",
        cases=[case(name) for name in colours],
    )
    project.write("machines/m/instructions.md", "Answer briefly.")
    for name, colour in colours.items():
        (project.root / f"machines/m/{name}.png").write_bytes(png(colour))
    _name(project, vision_url, api)
    assert project.json("suite", "m", "--model", "llama:m", "--trials", 1)["pass_rate"] == 1


def _name(project, url, api):
    entry = f'[providers.llama]\nbase_url = "{url}"\napi = "{api}"'
    project.write("machine.toml", f"{entry}\n[prices.m]\ninput = 1\noutput = 2")
