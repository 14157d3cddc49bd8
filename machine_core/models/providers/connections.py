"""All threads share these kept-alive connections to model servers.

They use urllib3, which takes under half the CPU of the `openai` SDK for a call, and a tenth of its time to import.
"""

import os
import socket
import ssl
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from queue import LifoQueue
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, Timeout
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from machine_core.models.bodies import blocks_of
from machine_core.models.provider import CONNECT_SECONDS, ProviderRequest
from machine_core.models.providers.replies import bounded, json_or_text
from machine_core.models.registry import without_keys
from machine_core.models.route import Route
from machine_core.records.errors import describe
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MAX_CONCURRENCY

_READ_BYTES = 65_536
_LOOK_UP_SECONDS = 5
_AS_ADDRESSED: dict[str, Any] = {"redirect": False, "assert_same_host": False}  # The pool may be a proxy's.

# Routers forget a connection that is silent for minutes, as ours are between jobs and while a model thinks.
_IDLE_OPTION = getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]  # the second is macOS's name
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, _IDLE_OPTION, 30),
]


class _Destination(NamedTuple):
    pool: urllib3.HTTPConnectionPool
    target: str  # This stands in the request's first line.


class Connections:
    Broken = HTTPError

    def __init__(self) -> None:
        self._destinations: dict[str, _Destination] = {}
        self._opening = threading.Lock()

    @contextmanager
    def posted(
        self, request: ProviderRequest, url: str, headers: dict[str, str]
    ) -> Iterator[tuple[BaseHTTPResponse, Iterator[bytes]]]:
        route, deadline = request.route, time.monotonic() + request.timeout
        pool, target = self._to(url)
        try:
            response = pool.urlopen(
                "POST",
                target,
                body=blocks_of(request.body),
                headers=headers | {"Content-Length": str(len(request.body))},
                timeout=Timeout(connect=CONNECT_SECONDS, read=request.timeout),
                preload_content=False,
                **_AS_ADDRESSED,
            )
            with closing(_chunks(response, deadline)) as received:
                yield response, bounded(route, received, deadline)
        except HTTPError as error:
            cause = without_keys(describe(error.__cause__ or error))
            raise ProviderFault("transient", f"{route.provider} gave no reply ({cause})", may_be_billed=True) from None

    def looked_up(self, route: Route, url: str, headers: dict[str, str]) -> dict[str, Any]:
        """Ask for facts that cost nothing. A server that does not tell them at once is taken to have none."""
        with suppress(HTTPError, ProviderFault):
            pool, target = self._to(url)
            response = pool.request(
                "GET", target, fields=route.query, headers=headers, timeout=_LOOK_UP_SECONDS, **_AS_ADDRESSED
            )
            if response.status == 200 and isinstance(facts := json_or_text(response.data), dict):
                return facts
        return {}

    def _to(self, url: str) -> _Destination:
        with self._opening:
            if url not in self._destinations:
                self._destinations[url] = _destination_of(url)
            return self._destinations[url]

    def close(self) -> None:
        while self._destinations:
            self._destinations.popitem()[1].pool.close()


def _destination_of(url: str) -> _Destination:
    settings: dict[str, Any] = {
        "maxsize": MAX_CONCURRENCY,
        "retries": False,  # a retry behind the ledger's back would be a call without a reservation
        "socket_options": SOCKET_OPTIONS,
    }
    try:
        address = urllib3.util.parse_url(url)
        settings["ssl_context"] = trust() if (is_secure := address.scheme == "https") else None
        pools = _through(proxy, settings) if (proxy := proxy_for(url)) else urllib3.PoolManager(**settings)
        pools.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
        # Without TLS there is no tunnel, so a proxy is told the whole address.
        return _Destination(pools.connection_from_url(url), url if proxy and not is_secure else address.request_uri)
    except ValueError:
        raise bad_address(url.partition("?")[0]) from None


def _chunks(response: BaseHTTPResponse, deadline: float) -> Generator[bytes, None, None]:
    try:
        while True:
            if socket := getattr(response.connection, "sock", None):
                socket.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (chunk := response.read1(_READ_BYTES)):
                return
            yield chunk
    finally:
        response.close()  # of a reply that was read to its end, the connection is back in the pool already


def bad_address(url: str) -> ProviderFault:
    """This stands in for a library's own message, which may quote a proxy's password."""
    remedy = "Check it, and that HTTPS_PROXY and HTTP_PROXY, if set, are http:// or https:// URLs."
    return ProviderFault("blocked", f"Cannot call {url}. {remedy}")


def proxy_for(url: str) -> str | None:
    parts, proxies = urlsplit(url), getproxies()
    if parts.hostname == "127.0.0.1" or proxy_bypass(parts.netloc):
        return None
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _through(proxy: str, settings: dict[str, Any]) -> urllib3.ProxyManager:
    address = urllib3.util.parse_url(proxy)
    return urllib3.ProxyManager(
        address._replace(auth=None).url,
        proxy_headers=urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth)),
        proxy_ssl_context=trust() if address.scheme == "https" else None,
        **settings,
    )


@cache
def trust() -> ssl.SSLContext:
    """Trust the system's authorities, and certifi's if Python finds none, unless the environment names its own."""
    import certifi

    context = ssl.create_default_context()
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        context.load_verify_locations(certifi.where())
    return context


class _Connection(HTTPConnection):
    _unsent: list[bytes] | None = None

    def request(self, *args: Any, **options: Any) -> None:
        """A write hands the interpreter to another thread twice, so a body in one piece goes with its headers."""
        pieces: list[bytes] = []
        self._unsent = pieces
        try:
            super().request(*args, **options)
        finally:
            self._unsent = None
        for piece in [b"".join(pieces)] if len(pieces) == 2 else pieces:
            self.send(piece)

    def send(self, data: Any) -> None:
        if self._unsent is None:
            super().send(data)
        else:
            self._unsent.append(data)

    def connect(self) -> None:
        """Only here is a failure sure to have sent nothing, and so to cost nothing."""
        try:
            super().connect()
        except (OSError, HTTPError) as error:
            cause = without_keys(describe(error.__cause__ or error))
            raise ProviderFault("unreachable", f"Cannot reach {self.host}:{self.port} ({cause}).") from None


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Idle(LifoQueue[Any]):
    """urllib3 would fill a pool with a placeholder for each connection that it might ever hold."""

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if item:
            super().put(item, block, timeout)


class _Pool(urllib3.HTTPConnectionPool):
    QueueCls = _Idle
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    QueueCls = _Idle
    ConnectionCls = _SecureConnection
