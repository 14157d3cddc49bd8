"""A workspace's .env serves that workspace alone, however many share a process."""

import os
import re
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib import import_module
from unittest import mock

import pytest

from machine_api import connect, load
from machine_api.sdk import connection
from machine_core import MachineError
from machine_workers.runtime import worker
from tests.support.model_server import ModelServer, Reply, refuse, say
from tests.support.project import JUDGED, PRICES, Project

ENTRY = '[providers.gpu]\nbase_url = "{url}"\nkey_env = "GPU_KEY"\n'
OWN_SERVER = '[defaults]\nharness = "openai"\nbase_url = "{url}"\n'

# Each way to name a server has its machine.toml, its .env and its options.
WAYS = {
    "base_url": (OWN_SERVER, "OPENAI_API_KEY={key}", {}),
    "entry": (ENTRY, "GPU_KEY={key}", {"model": "gpu:m"}),
    "variables": ("", "GROQ_API_KEY={key}\nGROQ_BASE_URL={url}", {"model": "groq:m"}),
    "openai": ("", "OPENAI_API_KEY={key}\nOPENAI_BASE_URL={url}", {"harness": "openai"}),
    "default harness": ("", "TINKER_API_KEY={key}\nTINKER_OPENAI_BASE_URL={url}", {"judge_model": "m"}),
}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """A call that lost its address would meet this proxy, and not the real provider."""
    with ModelServer() as proxy:
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        before = dict(os.environ)
        yield
        changed = {name for name, value in os.environ.items() if before.get(name) != value}
        assert not any(name.endswith(("_KEY", "_URL")) for name in changed)


@pytest.fixture
def workspace(tmp_path):
    with ExitStack() as stack:

        def make(name, config, dotenv, **machine):
            server = stack.enter_context(ModelServer())
            project = stack.enter_context(closing(Project(tmp_path / name)))
            project.server, project.key = server, f"key-of-{name}-{secrets.token_hex(4)}-1"
            project.write("machine.toml", config.format(url=server.url) + PRICES)
            if dotenv:
                project.write(".env", dotenv.format(url=server.url, key=project.key))
            project.machine(**{"cases": 1, **machine})
            return project

        yield make


def keys_seen(project):
    return {request.headers["authorization"].removeprefix("Bearer ") for request in project.server.requests}


@pytest.mark.parametrize("way", WAYS)
def test_two_open_connections_each_send_their_own_key_to_their_own_server(workspace, way):
    config, dotenv, options = WAYS[way]
    one, two = (workspace(name, config, dotenv, evaluator=JUDGED) for name in ("one", "two"))

    def use(opened):
        machine = opened.load("m", **options)
        return machine.run("Hi", grade=True).scorecard.score, machine.suite(trials=1).wait().passed

    with connect(workspace=one.root) as first, connect(workspace=two.root) as second, ThreadPoolExecutor() as pool:
        assert list(pool.map(use, [first, second])) == [(1, 1), (1, 1)]
    for project in (one, two):
        assert (keys_seen(project), len(project.server.requests)) == ({project.key}, 4)


@pytest.mark.parametrize("order", [1, -1])
def test_a_workspace_with_no_dotenv_gets_no_key(workspace, order):
    keyed, bare = workspace("keyed", OWN_SERVER, "OPENAI_API_KEY={key}"), workspace("bare", OWN_SERVER, None)
    for project in [keyed, bare][::order]:
        with connect(workspace=project.root) as opened:
            opened.load("m").suite(trials=1).wait()
    assert (keys_seen(keyed), keys_seen(bare)) == ({keyed.key}, {"none"})


def test_an_entry_that_lacks_its_key_is_refused_though_another_workspace_has_it(workspace):
    keyed, bare = workspace("keyed", ENTRY, "GPU_KEY={key}"), workspace("bare", ENTRY, None)
    with connect(workspace=keyed.root) as first, connect(workspace=bare.root) as second:
        first.load("m", model="gpu:m").run("Hi").wait()
        with pytest.raises(MachineError, match="Set GPU_KEY"):
            second.load("m", model="gpu:m").suite()
    assert not bare.server.requests


def test_a_tool_that_opens_another_workspace_does_not_lend_it_a_key(workspace):
    bare = workspace("bare", OWN_SERVER, None)
    code = f"""
    from machine_api import connect

    @tool
    def ask() -> str:
        with connect(workspace={str(bare.root)!r}) as other:
            return str(other.load("m").suite(trials=1).wait().passed)
    """
    keyed = workspace("keyed", OWN_SERVER, "OPENAI_API_KEY={key}", code=code, settings="tools=[ask]")
    keyed.server.script = lambda request: request.input if request.tool_results else say(calls=[("ask", {})])
    assert keyed.json("suite", "m", "--trials", 1)["passed"] == 1
    assert (keys_seen(keyed), keys_seen(bare)) == ({keyed.key}, {"none"})


def test_load_reads_a_changed_dotenv_and_never_sends_the_environments_key_to_its_address(workspace, monkeypatch):
    monkeypatch.setattr(connection, "_shared", {})
    config, dotenv, options = WAYS["variables"]
    project = workspace("one", config, dotenv)
    early = load("m", workspace=project.root, **options)
    project.edit(".env", project.key, "the-next-key")
    load("m", workspace=project.root, **options).run("Hi").wait()
    with monkeypatch.context() as later:
        later.setenv("GROQ_API_KEY", "from-the-environment")
        early.run("Hi").wait()
    for opened in connection._shared.values():
        opened.close()
    assert keys_seen(project) == {project.key, "the-next-key"}


@pytest.mark.parametrize("body", [{"input": "{{input}}"}, {"input": "{{input}}", "token": "{{token}}"}])
def test_an_endpoint_agent_gets_its_own_workspaces_key(workspace, body):
    projects = [workspace(name, OWN_SERVER, "SERVICE_KEY={key}") for name in ("one", "two")]
    for project in projects:
        price = None if "token" in body else 0
        agent = f"agent=endpoint({project.server.url!r}, body={body!r}, key_env='SERVICE_KEY', price={price})"
        project.machine(settings=agent, cases=1)
        project.server.script = lambda request: Reply({"output": request.body["input"]})
        assert project.json("suite", "m", "--trials", 1)["passed"] == 1
    assert [keys_seen(project) for project in projects] == [{project.key} for project in projects]


def test_jev_gets_its_own_workspaces_key(workspace):
    pytest.importorskip("typesafe_sdk")
    dotenv = "TYPESAFE_API_KEY={key}\nTYPESAFE_BASE_URL={url}"
    for project in [workspace(name, OWN_SERVER, dotenv, evaluator='{"good": jev().noul()}') for name in ("one", "two")]:
        project.server.script = lambda request: request.input if "messages" in request.body else refuse(401)
        project("suite", "m", "--trials", 1)
        assert keys_seen(project) == {"none", project.key}


def test_tinkers_sdk_is_handed_the_key_for_sampling_and_training(project, tinker):
    project.write(".env", f"TINKER_API_KEY={project.env.pop('TINKER_API_KEY')}")
    project.machine(cases=2, settings="max_output_tokens=200")
    project.write("machines/m/model.json", {"model": tinker.model})
    project.write("machines/m/holdout.json", [f"held out {n}" for n in range(6)])
    tinker.script = lambda prompt, steps: re.findall(r"user\n(.*)<", prompt)[0]
    with mock.patch("tinker.ServiceClient", wraps=import_module("tinker").ServiceClient) as opened:
        assert project.json("train", "m", "--samples", 1, code=1)["runs"] == 2
    assert {call.kwargs["api_key"] for call in opened.call_args_list} == {"tml-1234567890"}


def test_a_task_in_a_process_of_its_own_is_handed_the_keys(workspace, monkeypatch):
    monkeypatch.setattr(worker, "STRIKES_TO_ISOLATE", 0)
    config, dotenv, _ = WAYS["variables"]
    alone = (
        f'{{"alone": check("alone", lambda run: os.getpid() != {os.getpid()} and "GROQ_API_KEY" not in os.environ)}}'
    )
    project = workspace("one", config, dotenv, code="import os", evaluator=alone)
    assert project.json("suite", "m", "--trials", 1, "--model", "groq:m")["passed"] == 1
    assert keys_seen(project) == {project.key}


def test_no_workspaces_key_is_stored_in_an_error_or_a_snapshot(workspace):
    one, two = (workspace(name, OWN_SERVER, "OPENAI_API_KEY={key}") for name in ("one", "two"))
    two.server.script = lambda request: refuse(401, f"Neither {one.key} nor {two.key} will do.")
    with connect(workspace=one.root) as first, connect(workspace=two.root) as second:
        with pytest.raises(MachineError, match=r"Neither \[OPENAI_API_KEY\] nor \[OPENAI_API_KEY\] will"):
            second.load("m").run("Hi").wait()
        one.write("machines/m/notes.txt", one.key)
        with pytest.raises(MachineError, match="holds your OPENAI_API_KEY"):
            first.load("m")


def test_doctor_sees_the_keys_of_its_own_workspace(workspace):
    keyed, bare = workspace("keyed", *WAYS["default harness"][:2]), workspace("bare", "", None)
    found = [
        [one["text"] for one in each("doctor", "--json").json if one["topic"] == "harness"] for each in (keyed, bare)
    ]
    assert found[0] == ["TINKER_API_KEY set", "tinker is the default"]
    assert found[1][0].startswith("No provider's key is set")
