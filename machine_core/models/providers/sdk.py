"""This sends one request through an official SDK. OpenAI's and Anthropic's have the same shape."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from importlib import import_module
from typing import Any

from machine_core.models.bodies import Body, blocks_of
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import CONNECT_SECONDS, Completion, ProviderRequest
from machine_core.models.providers.replies import Assembler, bounded, event_data, read_stream, read_whole
from machine_core.models.registry import without_keys
from machine_core.models.route import Route
from machine_core.records.errors import describe
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MAX_CONCURRENCY


class SdkFormat(ABC):
    package: str
    client_class: str
    path: str
    decode: Callable[[dict[str, Any]], Completion]
    assembler: Callable[[], Assembler]

    def __init__(self) -> None:
        self._clients: dict[tuple[object, ...], Any] = {}
        self._pools: dict[str, Any] = {}  # A cloud's credentials are renewed, and its connections outlast them.
        self._opening = threading.Lock()

    @abstractmethod
    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]: ...

    @abstractmethod
    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        """Put the key where this format has it, and leave out what the SDK would add from the environment."""

    def sdk_url(self, url: str) -> str:
        return url

    def open(self, url: str, credentials: Mapping[str, Any], **options: Any) -> Any:
        return getattr(import_module(self.package), self.client_class)(base_url=url, **credentials, **options)

    def payload(self, body: Body) -> tuple[dict[str, Any], dict[str, str]]:
        """Give the SDK's argument for the body, and its headers.

        The SDK would encode it again. Its replies live until a collection, so they get none that they could keep.
        """
        return {"content": iter(blocks_of(body))}, {"Content-Length": str(len(body))}

    def events(self, content_type: str, chunks: Iterable[bytes]) -> Iterable[bytes] | None:
        """Give None if the reply is no stream."""
        return event_data(chunks) if "text/event-stream" in content_type else None

    def client(self, url: str, credentials: Mapping[str, Any]) -> Any:
        with self._opening:
            if url not in self._pools:
                self._pools[url] = _http_client(url)
            if (key := (url, *credentials.items())) not in self._clients:
                # A retry would be a request without a reservation.
                self._clients[key] = self.open(
                    self.sdk_url(url), credentials, max_retries=0, http_client=self._pools[url]
                )
            return self._clients[key]

    def options(self, client: Any, route: Route, headers: Mapping[str, str], seconds: float) -> dict[str, Any]:
        import httpx2

        # The SDK would send any server the headers that the environment holds for its maker's.
        ambient = os.environ.get(f"{self.package.upper()}_CUSTOM_HEADERS", "").splitlines()
        sent = {line.partition(":")[0].strip(): import_module(self.package).omit for line in ambient} | dict(headers)
        timeout = httpx2.Timeout(seconds, connect=CONNECT_SECONDS)
        return {"headers": self.own_headers(client, sent), "params": route.query, "timeout": timeout}

    def send(
        self, client: Any, request: ProviderRequest, headers: Mapping[str, str], on_delta: OnDelta | None
    ) -> Completion:
        import httpx2

        sdk, route, deadline = import_module(self.package), request.route, time.monotonic() + request.timeout
        payload, size = self.payload(request.body)
        options = self.options(client, route, {**headers, **size}, request.timeout)
        try:
            opened = client.post(
                self.path, **payload, options=options, cast_to=object, stream=True, stream_cls=sdk.Stream[object]
            )
            with closing(opened.response) as response:
                chunks = bounded(route, response.iter_bytes(), deadline)
                if on_delta and (events := self.events(response.headers.get("content-type", ""), chunks)):
                    return read_stream(request, {}, events, self.assembler(), on_delta, httpx2.HTTPError)
                return read_whole(route, response.status_code, response.headers, b"".join(chunks), self.decode)
        except sdk.APIStatusError as error:
            return read_whole(route, error.status_code, error.response.headers, error.response.content, self.decode)
        except (sdk.APIConnectionError, httpx2.HTTPError) as error:
            raise no_reply(route, error) from None

    def close(self) -> None:
        self._clients.clear()
        while self._pools:
            self._pools.popitem()[1].close()


def no_reply(route: Route, error: Exception) -> ProviderFault:
    """Only a call that failed to connect is sure to have cost nothing."""
    import httpx2

    cause = without_keys(describe(error.__cause__ or error))
    if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return ProviderFault("unreachable", f"Cannot reach {route.url} ({cause}).")
    return ProviderFault("transient", f"{route.provider} gave no reply ({cause})", may_be_billed=True)


def _http_client(url: str) -> Any:
    """It has the same proxies, authorities and keep-alive as Chat Completions, and it too follows no redirect."""
    import httpx2

    from machine_core.models.providers.connections import SOCKET_OPTIONS, bad_address, proxy_for, trust

    try:
        httpx2.URL(url)
        transport = httpx2.HTTPTransport(
            verify=trust(),
            proxy=proxy_for(url),
            limits=httpx2.Limits(max_keepalive_connections=MAX_CONCURRENCY, max_connections=None),
            socket_options=SOCKET_OPTIONS,
        )
    except (ValueError, ImportError, httpx2.InvalidURL):
        raise bad_address(url) from None
    return httpx2.Client(transport=transport, trust_env=False)
