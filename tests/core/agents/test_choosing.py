"""From --harness and --provider to a route, and what is said when something is missing."""

import pytest

from machine_core.agents.harnesses import choose_harness
from machine_core.models.options import ModelOptions
from machine_core.records.errors import MachineError

OWN_SERVER = {"harness": "openai", "base_url": "http://127.0.0.1:1/v1", "model": "theirs"}
PI_ON_IT = {**OWN_SERVER, "harness": "pi", "provider": "openai"}


def routing(given, defaults=None):
    return choose_harness(ModelOptions(**given).over(ModelOptions(**defaults or {})))


@pytest.mark.parametrize(
    ("given", "defaults", "harness", "name"),
    [
        ({"harness": "pi"}, OWN_SERVER, "pi", "openai:theirs"),
        ({"harness": "opencode"}, PI_ON_IT, "opencode", "openai:theirs"),
        ({"harness": "openai"}, PI_ON_IT, "openai", "openai:theirs"),
        ({"harness": "echo"}, PI_ON_IT, "echo", "echo"),
        ({"provider": "fx"}, PI_ON_IT, "pi", "fx:own"),
        ({}, PI_ON_IT, "pi", "openai:theirs"),
        ({"harness": "pi", "provider": "tinker"}, OWN_SERVER, "pi", "tinker:own"),
        ({"harness": "pi", "base_url": "http://127.0.0.1:1"}, {}, "pi", "openai:own"),
        ({"harness": "pi", "model": "openrouter/a/b"}, {}, "pi", "openrouter:a/b"),
    ],
)
def test_a_program_keeps_the_default_provider_and_no_address_outlives_its_provider(given, defaults, harness, name):
    route = routing(given, defaults).agent("own")
    assert (route.harness, route.name) == (harness, name)
    assert bool(route.base_url) == (route.provider == "openai")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"harness": "pi"}, "No provider is chosen(.|\n)*--provider openrouter"),
        ({"harness": "pi", "provider": "opencode"}, "There is no provider 'opencode'"),
        ({"harness": "py"}, "There is no harness 'py'(.|\n)*--harness pi"),
        ({"harness": "echo", "provider": "fx"}, "--provider goes with --harness pi or opencode"),
        ({**PI_ON_IT, "provider": "fx"}, "--base-url goes with --provider openai"),
    ],
)
def test_a_wrong_choice_names_the_right_ones(given, said):
    with pytest.raises(MachineError, match=said):
        routing(given)


@pytest.mark.parametrize(
    ("harness", "model", "by_pi"),
    [
        ("pi", "a/b:free", True),
        ("pi", "a/b", False),
        ("openrouter", "a/b:free", False),
        ("tinker", "thinkingmachines/inkling-small:free", True),
        ("openrouter", "thinkingmachines/inkling-small", False),
    ],
)
def test_which_judges_pi_calls(harness, model, by_pi):
    chosen = routing({"harness": harness, "model": "openrouter/c/d", "judge_model": f"openrouter/{model}"})
    judge = chosen.judge(chosen.agent("own"))
    assert (judge.sent_by == "openrouter-by-pi", judge.program) == (by_pi, None)


def test_fx_sends_the_gateway_its_own_key(project, model):
    project.machine(cases=1)
    refused = project("suite", "m", "--harness", "fx")
    assert refused.code == 2 and "Set AI_GATEWAY_API_KEY" in refused.err

    keys = {"AI_GATEWAY_API_KEY": "gateway-key", "OPENAI_API_KEY": "another-key", "AI_GATEWAY_BASE_URL": model.url}
    assert project.json("suite", "m", "--harness", "fx", "--effort", "low", **keys)["harness"] == "fx"
    assert model.requests[0].body["reasoning"] == {"effort": "low"}
    assert [request.headers["authorization"] for request in model.requests] == ["Bearer gateway-key"]


def test_a_program_that_does_not_start_pauses_the_job_with_the_line_that_installs_it(project, model):
    project.machine(cases=2)
    broken = project.write("bin/opencode", "#!/bin/sh\necho 'libc is too old' >&2\nexit 1\n")
    broken.chmod(0o755)
    paused = project("suite", "m", "--harness", "opencode", PATH=str(broken.parent))
    assert paused.code == 3 and not model.requests
    assert "libc is too old" in paused.out + paused.err and "npm install -g opencode-ai" in paused.out + paused.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--harness", "opencode"], "opencode is not on PATH. Install it: npm install -g opencode-ai"),
        (["--harness", "pi"], "pi needs a newer Node than the one on PATH. Install it with Node 22.19 or later"),
        (["--harness", "openrouter", "--model", "thinkingmachines/inkling:free"], "is called by pi, but pi needs"),
    ],
)
def test_a_missing_program_is_refused_before_a_job_starts(project, options, said):
    project.machine()
    for name, script in {"node": "echo v20.20.2", "cli.js": ""}.items():
        project.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)
    (project.root / "bin/pi").symlink_to("cli.js")
    refused = project("suite", "m", *options, PATH=str(project.root / "bin"), OPENROUTER_API_KEY="key")
    assert refused.code == 2 and said in refused.err
    assert project.json("jobs") == []


def test_a_job_is_not_resumed_under_another_harness(project):
    project.machine(cases=1)
    job = project.json("suite", "m", "--budget", "0", code=3)["job"]
    refused = project("resume", job, "--harness", "pi", "--budget", "1")
    assert refused.code == 2 and "keeps its harness" in refused.err
