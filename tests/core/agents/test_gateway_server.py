"""The gateway and a program's life, with a few lines of Python in the program's place."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest

from machine_core.agents.gateway.server import Gateway
from machine_core.agents.programs.process import OPENCODE, Launch, started
from machine_core.records.faults import ProviderFault
from tests.support.waiting import until

PROGRAM = f"""#!{sys.executable}
import json, os, subprocess, time, urllib.request
setup = json.load(open(os.environ["HOME"] + "/setup.json"))
children = [subprocess.Popen(["sleep", "600"], start_new_session=apart).pid for apart in (False, True)]
body = json.dumps({{"environment": dict(os.environ), "processes": [os.getpid(), *children]}}).encode()
urllib.request.urlopen(urllib.request.Request(setup["url"], body, {{"Authorization": "Bearer " + setup["token"]}}))
time.sleep(600)
"""


def post(gateway, content, token):
    return httpx.post(
        gateway.url + "/x", content=content, headers={"Authorization": f"Bearer {token}"}, trust_env=False
    )


def test_only_a_json_object_with_the_token_gets_through():
    with closing(Gateway()) as gateway, ThreadPoolExecutor() as pool:
        assert post(gateway, "{}", "wrong").status_code == 401
        assert [post(gateway, content, gateway.token).status_code for content in ("", "[]", "{")] == [400] * 3
        assert gateway.asks.empty()

        response = pool.submit(post, gateway, json.dumps({"text": "é\ud800"}), gateway.token)
        ask = gateway.asks.get()
        ask.answer(ask.body)
        assert response.result().json() == {"text": "é\ufffd"}


def test_a_program_gets_no_key_and_its_whole_tree_ends_with_the_run(tmp_path, monkeypatch):
    (tmp_path / "opencode").write_text(PROGRAM)
    (tmp_path / "opencode").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-ours")

    with (
        pytest.raises(ProviderFault, match="did nothing"),
        started(Launch(OPENCODE, [], {}, input=""), Gateway()) as it,
    ):
        ask = it.next_ask()
        tree = [psutil.Process(pid) for pid in ask.body["processes"]]
        ask.answer({})
        it.next_ask(patience=0)

    environment = ask.body["environment"]
    assert "OPENAI_API_KEY" not in environment and not os.access(environment["HOME"], os.F_OK)
    until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in tree))
