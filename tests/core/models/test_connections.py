"""The way to a model's server: TLS, proxies, and which failures can have cost money."""

import base64
import threading
import time
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from machine_core.models.prompt import Prompt
from machine_core.models.provider import ProviderRequest
from machine_core.models.providers import connections
from machine_core.models.registry import PROVIDERS
from machine_core.models.route import Route
from machine_core.models.services import ProviderEntry
from machine_core.records.faults import ProviderFault
from machine_core.records.messages import SystemMessage, UserMessage
from tests.support.model_server import Reply
from tests.support.proxy import proxy_to, trusted_as

PROMPT = Prompt(messages=[SystemMessage(text="Repeat."), UserMessage(text="Hello.")])


@pytest.fixture
def call(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with closing(PROVIDERS.new("openai")) as client:

        def call(url=None, api=None):
            entry = api and ProviderEntry(base_url=url, api=api)
            route = Route(provider="openai", model="m", base_url=url, entry=entry)
            request = ProviderRequest(route, PROMPT, client.encode(route, PROMPT, stream=False), 30, time.sleep)
            return client.send(request, None).message.text

        yield call


def fault_of(call, url):
    with pytest.raises(ProviderFault) as raised:
        call(url)
    return raised.value


@pytest.fixture
def secure(tmp_path, monkeypatch):
    """A server that is trusted under the name localhost alone."""
    with trusted_as(["localhost"], tmp_path, monkeypatch, "localhost") as server:
        yield server


@pytest.fixture
def proxy(call, secure, monkeypatch):
    with proxy_to(secure) as server:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{server.server_address[1]}")
        yield server


def test_threads_share_one_secure_connection(call, secure):
    for _ in range(3):
        (thread := threading.Thread(target=call, args=[secure.url])).start()
        thread.join()
    assert len(secure.requests) == 3 and len({request.port for request in secure.requests}) == 1


def test_a_certificate_for_another_name_or_by_a_stranger_gets_no_request(call, secure, monkeypatch):
    misnamed = fault_of(call, secure.url.replace("localhost", "127.0.0.1"))
    monkeypatch.delenv("SSL_CERT_FILE")
    connections.trust.cache_clear()
    for fault in (misnamed, fault_of(call, secure.url)):
        assert (fault.kind, fault.may_be_billed) == ("unreachable", False) and "CERTIFICATE_VERIFY" in str(fault)
    assert not secure.requests


def test_a_proxy_gets_its_password_and_never_the_key(call, secure, proxy, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-1234567890")
    assert call(secure.url) == "Hello."
    (heard,) = proxy.heard
    assert base64.b64encode(b"me:p@ss").decode() in heard and "sk-123" not in heard
    assert secure.requests[0].headers["authorization"] == "Bearer sk-1234567890"
    assert "proxy-authorization" not in secure.requests[0].headers


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_the_sdks_take_the_same_way(call, secure, proxy, api):
    proxy.status = 407
    refused = fault_of(partial(call, api=api), secure.url)
    assert (refused.kind, refused.may_be_billed) == ("unreachable", False)
    proxy.status, secure.script = 200, lambda request: Reply("", 307, {"Location": f"{secure.url}/elsewhere"})
    assert (fault_of(partial(call, api=api), secure.url).kind, len(secure.requests)) == ("blocked", 1)
    assert base64.b64encode(b"me:p@ss").decode() in proxy.heard[-1]


def test_no_proxy_is_heeded(call, secure, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "localhost")
    assert (call(secure.url), proxy.heard) == ("Hello.", [])


def test_a_proxy_that_refuses_costs_nothing(call, secure, proxy):
    proxy.status = 407
    fault = fault_of(call, secure.url)
    assert (fault.kind, fault.may_be_billed) == ("unreachable", False) and "407" in str(fault)


@pytest.mark.parametrize(
    ("variable", "value"), [("HTTPS_PROXY", "socks5://me:secret@127.0.0.1:1"), ("OPENAI_API_KEY", "secret\nkey")]
)
def test_a_bad_setting_is_named_and_not_quoted(call, secure, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    fault = fault_of(call, secure.url)
    assert fault.kind == "blocked" and variable in str(fault) and "secret" not in str(fault)


def test_a_redirect_is_not_followed(call, model):
    model.script = lambda request: Reply("", 307, {"Location": f"{model.url}/elsewhere"})
    assert (fault_of(call, model.url).kind, len(model.requests)) == ("blocked", 1)


def test_an_openai_account_is_named_to_openai_alone(call, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj_1")
    call()
    call(model.url)
    assert [request.headers.get("openai-project") for request in model.requests] == ["proj_1", None]


def test_a_proxy_without_a_tunnel_is_told_the_whole_address(call, model, monkeypatch):
    heard = []

    class Forwarding(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append((self.path, self.headers["Host"], self.headers["Proxy-Authorization"]))
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(407)

    with HTTPServer(("127.0.0.1", 0), Forwarding) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@127.0.0.1:{proxy.server_port}")
        fault_of(call, url := model.url.replace("127.0.0.1", "localhost"))
    password = f"Basic {base64.b64encode(b'me:secret').decode()}"
    assert (heard, model.requests) == ([(f"{url}/chat/completions", urlsplit(url).netloc, password)], [])
