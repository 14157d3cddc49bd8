"""One request through an official SDK. OpenAI's and Anthropic's have the same shape."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from importlib import import_module
from typing import Any, Protocol

from machine_core.models.bodies import blocks_of
from machine_core.models.prompt import Delta, OnDelta, Prompt
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.chat.streaming import event_data
from machine_core.models.providers.chat.wire import decode_json
from machine_core.models.providers.connections import CONNECT_SECONDS, SOCKET_OPTIONS, bad_address, proxy_for, trust
from machine_core.models.providers.replies import bounded, failure, read_whole, reading
from machine_core.models.registry import without_keys
from machine_core.models.routing import Route
from machine_core.records.errors import describe
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MAX_CONCURRENCY


class Assembler(Protocol):
    """Events in, and out the body that the same reply would have had unstreamed."""

    body: dict[str, Any] | None  # once the reply is whole

    def add(self, event: dict[str, Any]) -> list[Delta]: ...


class SdkFormat(ABC):
    package: str
    client_class: str
    path: str

    def __init__(self) -> None:
        self._clients: dict[tuple[str, str], Any] = {}
        self._opening = threading.Lock()

    @abstractmethod
    def body(self, route: Route, prompt: Prompt, *, stream: bool) -> dict[str, Any]: ...

    @abstractmethod
    def decode(self, body: dict[str, Any]) -> Completion: ...

    @abstractmethod
    def assembler(self) -> Assembler: ...

    @abstractmethod
    def own_headers(self, client: Any, headers: Mapping[str, Any]) -> dict[str, Any]:
        """With the key where this format has it, and without what the SDK would add from the environment."""

    def sdk_url(self, url: str) -> str:
        return url

    def client(self, url: str, key: str) -> Any:
        with self._opening:
            if (url, key) not in self._clients:
                opened = getattr(import_module(self.package), self.client_class)
                # A retry would be a request without a reservation.
                self._clients[url, key] = opened(
                    base_url=self.sdk_url(url), api_key=key, max_retries=0, http_client=_http_client(url)
                )
            return self._clients[url, key]

    def send(
        self, client: Any, request: ProviderRequest, headers: Mapping[str, str], on_delta: OnDelta | None
    ) -> Completion:
        import httpx2

        sdk, route, deadline = import_module(self.package), request.route, time.monotonic() + request.timeout
        timeout = httpx2.Timeout(request.timeout, connect=CONNECT_SECONDS)
        # The SDK would send any server the headers that the environment holds for its maker's.
        ambient = os.environ.get(f"{self.package.upper()}_CUSTOM_HEADERS", "").splitlines()
        sent = {line.partition(":")[0].strip(): sdk.omit for line in ambient} | dict(headers)
        # The SDK would encode a body again. Its replies live until a collection, so they get none that they could keep.
        body, size = iter(blocks_of(request.body)), {"Content-Length": str(len(request.body))}
        options = {"headers": self.own_headers(client, sent) | size, "params": route.query, "timeout": timeout}
        try:
            opened = client.post(
                self.path, content=body, options=options, cast_to=object, stream=True, stream_cls=sdk.Stream[object]
            )
            with closing(opened.response) as response:
                chunks = bounded(route, response.iter_bytes(), deadline)
                if on_delta and "text/event-stream" in response.headers.get("content-type", ""):
                    return self._read_stream(route, chunks, on_delta)
                return read_whole(route, response.status_code, response.headers, b"".join(chunks), self.decode)
        except sdk.APIStatusError as error:
            return read_whole(route, error.status_code, error.response.headers, error.response.content, self.decode)
        except (sdk.APIConnectionError, httpx2.HTTPError) as error:
            cause = without_keys(describe(error.__cause__ or error))
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise ProviderFault("unreachable", f"Cannot reach {route.url} ({cause}).") from None
            raise ProviderFault("transient", f"{route.provider} gave no reply ({cause})", may_be_billed=True) from None

    def _read_stream(self, route: Route, chunks: Iterator[bytes], on_delta: OnDelta) -> Completion:
        import httpx2

        reply, has_begun = self.assembler(), False
        with suppress(httpx2.HTTPError):  # a reply that reached its last event is whole, however the line then fares
            for data in event_data(chunks):
                if data == b"[DONE]":
                    break
                with reading(route):
                    event = decode_json(data)
                    failed = event.get("response") or event
                    if failed.get("error") or event.get("type") == "error":
                        raise failure(route, 200, failed, {}, has_begun=has_begun)
                    deltas, has_begun = reply.add(event), True
                for delta in deltas:
                    on_delta(delta)
        if reply.body is None:
            raise ProviderFault("transient", f"{route.provider} broke off its reply", may_be_billed=True)
        with reading(route):
            return self.decode(reply.body)

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()


def _http_client(url: str) -> Any:
    """With the same proxies, authorities and keep-alive as Chat Completions, and like it following no redirect."""
    import httpx2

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
