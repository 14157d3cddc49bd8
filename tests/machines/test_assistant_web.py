"""Nothing here is sent anywhere: names and connections are both made up, and real ones fail the test."""

import gzip
import socket
import ssl
import threading

import httpcore
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from machine_core import MachineError
from machines.assistant import download as downloading
from machines.assistant import tools
from machines.assistant.download import MOST_BYTES, Page, download, new_transport
from machines.assistant.page_text import text_of, without_markup
from tests.support.seeded import seeded

PUBLIC, PUBLIC_V6 = "93.184.215.14", "2606:2800:21f::1"
NOT_PUBLIC = [
    *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200"),
    *("168.63.129.16", "192.0.0.192", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
    *("::", "::1", "fe80::1", "fd00:ec2::254", "fec0::1", "ff0e::1", "::ffff:127.0.0.1", "::ffff:a9fe:a9fe"),
    *("::10.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:7f00:1::", "2001::1", "2001:db8::1"),
]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for name in ("getaddrinfo", "create_connection"):
        monkeypatch.setattr(socket, name, lambda *args, **kwargs: pytest.fail("The network was used."))


class Web(httpx.BaseTransport):
    """Gives its answers in turn, and raises those that are errors."""

    def __init__(self, *answers):
        self.answers, self.requests = iter(answers), []

    def handle_request(self, request):
        self.requests.append(request)
        if isinstance(answer := next(self.answers), Exception):
            raise answer
        return answer


def page(*chunks, status=200, headers=None):
    return httpx.Response(status, headers=headers, content=iter(chunks))


def redirect(location):
    return page(status=302, headers={"Location": location, "Set-Cookie": "a=b"})


def public(host):
    return [PUBLIC]


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_an_inside_address_is_refused_in_a_url_behind_a_name_and_after_a_redirect(address):
    url = f"http://[{address}]/" if ":" in address else f"http://{address}/"
    for start, resolve, web, sent in [
        (url, public, Web(), 0),
        ("http://a.example/", lambda host: [PUBLIC, address], Web(), 0),
        ("http://a.example/", public, Web(redirect(url)), 1),
    ]:
        with pytest.raises(MachineError, match="not on the public internet"):
            download(start, resolve, web)
        assert len(web.requests) == sent


@pytest.mark.parametrize(
    "url",
    [
        *("http://2130706433/", "http://0x7f.1/", "http://127.1/", "http://0177.0.0.1/", "http://0/"),
        *("http://127.0.0.1./", "http://[fe80::1%25eth0]/", "http://a.example@127.0.0.1/", "http://me:pw@a.example/"),
        *("file:///etc/hostname", "ftp://a.example/", "a.example", "", "http://", "http://[::1", "http://a:99999/"),
        *("http://a.example/\r\nX: y", "http://xn--/"),
    ],
)
def test_odd_spellings_and_other_schemes_are_refused(url):
    web = Web()
    with pytest.raises(MachineError):
        download(url, public, web)
    assert web.requests == []


def test_a_name_is_checked_again_on_each_redirect():
    answers, web = iter([[PUBLIC], ["10.0.0.1"]]), Web(redirect("/next"))
    with pytest.raises(MachineError, match="not on the public internet"):
        download("http://a.example/", lambda host: next(answers), web)
    assert [request.url.host for request in web.requests] == [PUBLIC]


def test_redirects_are_followed_by_name_and_carry_no_cookies():
    web = Web(redirect("//b.example:8443/x/"), redirect("y?z=1"), page(b"here"))
    assert download("https://a.example/", public, web) == Page("https://b.example:8443/x/y?z=1", "", b"here")
    last = web.requests[-1]
    assert (str(last.url), last.headers["Host"]) == (f"https://{PUBLIC}:8443/x/y?z=1", "b.example:8443")
    assert "Cookie" not in last.headers


def test_the_next_address_is_tried_when_one_cannot_be_reached():
    web = Web(httpx.ConnectError("no route"), page(b"here"))
    assert download("http://a.example/", lambda host: [PUBLIC_V6, PUBLIC], web).body == b"here"
    assert [request.url.host for request in web.requests] == [PUBLIC_V6, PUBLIC]


def test_the_real_transport_dials_the_checked_address_and_verifies_each_name(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.example:3128")
    steps, replies = [], [b"302 Found\r\nLocation: https://b.example/", b"200 OK"]

    class Stream(httpcore.MockStream):
        def start_tls(self, ssl_context, server_hostname=None, timeout=None):
            steps.append((server_hostname, ssl_context.check_hostname, ssl_context.verify_mode))
            return self

    def connect_tcp(self, host, port, **options):
        steps.append((host, port))
        return Stream([b"HTTP/1.1 " + replies.pop(0) + b"\r\nContent-Length: 2\r\n\r\nhi"])

    monkeypatch.setattr(httpcore.SyncBackend, "connect_tcp", connect_tcp)
    assert download("https://bücher.example/", public, new_transport()).body == b"hi"
    verified = (True, ssl.CERT_REQUIRED)
    assert steps == [(PUBLIC, 443), ("xn--bcher-kva.example", *verified), (PUBLIC, 443), ("b.example", *verified)]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        (lambda: [page(status=404)], "HTTP 404"),
        (lambda: [redirect("/again") for _ in range(6)], "more than 5 times"),
        (lambda: [redirect("file:///etc/hostname")], "Give an http"),
        (lambda: [httpx.Response(200, content=iter(lambda: b"x" * 100_000, None))], "larger than"),
        (lambda: [page(gzip.compress(bytes(MOST_BYTES + 1)), headers={"Content-Encoding": "gzip"})], "larger than"),
        (lambda: [page(b"not gzip", headers={"Content-Encoding": "gzip"})], "Cannot fetch"),
        (lambda: [page(b"?", headers={"Content-Encoding": "br"})], "packed as 'br'"),
        (lambda: [httpx.ReadTimeout("")], "took too long"),
    ],
)
def test_a_bad_answer_is_explained(answers, reason):
    with pytest.raises(MachineError, match=reason):
        download("http://a.example/", public, Web(*answers()))


def test_an_unknown_host_is_explained():
    def unknown(host):
        raise socket.gaierror

    with pytest.raises(MachineError, match="Cannot find the host"):
        download("http://a.example/", unknown, Web())


def test_a_server_that_never_finishes_is_hung_up_on(monkeypatch):
    monkeypatch.setattr(downloading, "MOST_SECONDS", 0.05)
    hung_up = threading.Event()

    class Stalling(httpx.BaseTransport):
        close = hung_up.set

        def handle_request(self, request):
            hung_up.wait()
            raise httpx.ReadError("closed")

    with pytest.raises(MachineError, match="took too long"):
        download("http://a.example/", public, Stalling())
    assert hung_up.is_set()


def test_a_long_page_comes_in_pieces(monkeypatch):
    body = gzip.compress(b"a" * 20_000 + b"b" * 5)
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
    monkeypatch.setattr(tools, "download", lambda url: download(url, public, Web(page(body, headers=headers))))
    url = "http://a.example/"
    assert tools.web_fetch(url) == f"{url}\n\n{'a' * 20_000}\n\n[5 more characters. Go on with start=20000.]"
    assert tools.web_fetch(url, start=20_000) == f"{url}\n\nbbbbb"
    with pytest.raises(MachineError, match="from 0 to 20004"):
        tools.web_fetch(url, start=20_005)


def test_html_becomes_text_with_its_links():
    source = """<!DOCTYPE html><meta charset="latin-1"><title>Caf\xe9</title><script>if (a<b) x("<p>")</script>
        <!-- <p>unseen --><p title="a > b">Tea &amp;
        cake, 1 < 2: <a href='../menu?a=1&amp;b=2'>menu</a></p><pre>if x:\n    y</pre><tr><td>1</td><td>2</td></tr>"""
    assert text_of(Page("https://a.example/x/y", "text/html", source.encode("latin-1"))).splitlines() == [
        "Café",
        "Tea & cake, 1 < 2: menu <https://a.example/menu?a=1&b=2>",
        "if x:",
        "    y",
        "| 1 | 2",
    ]


def test_what_is_not_text_is_refused():
    with pytest.raises(MachineError, match="application/pdf, not text"):
        text_of(Page("https://a.example/", "application/pdf", b"%PDF"))


@seeded
@given(st.lists(st.sampled_from(["<", ">", "<a href=", "</a>", "<script>", "<!--", '"', "'", "//[", "&#", "x", " "])))
def test_text_before_broken_markup_survives(pieces):
    assert without_markup("<p>kept</p>" + "".join(pieces), "https://a.example/").startswith("kept")
