"""One request to an OpenAI-compatible server."""

import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from machine_core.models.catalog import PROVIDERS, without_keys
from machine_core.models.prompt import OnDelta
from machine_core.models.providers.chat.streaming import StreamAssembler, event_data, tell_whole
from machine_core.models.providers.chat.wire import Completion, Send, decode_completion, decode_json
from machine_core.models.providers.connections import Connections
from machine_core.models.providers.tinker.sampling import Sampler
from machine_core.models.refusals import refusal
from machine_core.models.routing import Route
from machine_core.records.errors import describe
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MAX_REPLY_BYTES, MIB

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "machine"}
_OPENAI_ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_READ_BYTES = 65_536


class ChatClient:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._connections = Connections(timeout)
        self._sampler = Sampler(timeout)
        self._without_chat: set[str] = set()

    def prepare(self, route: Route, url: str, request: bytes) -> Send:
        """Apart from sending, so that setting up is neither reserved for nor timed as the model's."""
        headers, pool = _headers(route), self._connections.to(url)

        def send(on_delta: OnDelta | None) -> Completion:
            if route.provider == "tinker" and route.url in self._without_chat:
                return self._sample(route, request, on_delta)
            deadline = time.monotonic() + self._timeout
            try:
                response = pool.urlopen(
                    "POST",
                    f"{url.rstrip('/')}/chat/completions",
                    body=request,
                    headers=headers,
                    redirect=False,
                    preload_content=False,
                )
                with closing(_chunks(route, response, deadline)) as chunks:
                    if on_delta and response.status == 200 and _is_stream(response):
                        return _read_stream(route, response, chunks, on_delta)
                    content = b"".join(chunks)
            except HTTPError as error:
                cause = without_keys(describe(error.__cause__ or error))
                raise ProviderFault(
                    "transient", f"{route.provider} gave no reply ({cause})", may_be_billed=True
                ) from None
            if response.status == 404 and PROVIDERS[route.provider].own_service:
                return self._sample(route, request, on_delta)
            completion = _read(route, response, content)
            if on_delta:
                tell_whole(completion.message, on_delta)
            return completion

        return send

    def _sample(self, route: Route, request: bytes, on_delta: OnDelta | None) -> Completion:
        """A Tinker-compatible server may have no chat route."""
        completion = self._sampler.send(route, request)
        self._without_chat.add(route.url)
        if on_delta:
            tell_whole(completion.message, on_delta)
        return completion

    def close(self) -> None:
        self._sampler.close()
        self._connections.close()


def _headers(route: Route) -> dict[str, str]:
    route.require_key()
    provider = PROVIDERS[route.provider]
    key = provider.key or "none"
    if not (key.isascii() and key.isprintable()):
        raise ProviderFault(
            "blocked", f"{provider.key_variable} holds a character that no key has. Paste it again.", code="key"
        )
    account = _OPENAI_ACCOUNT if route.provider == "openai" and not route.base_url else {}
    named = {header: value for header, variable in account.items() if (value := os.environ.get(variable, "").strip())}
    return {**_HEADERS, **named, "Authorization": f"Bearer {key}"}


def _chunks(route: Route, response: BaseHTTPResponse, deadline: float) -> Generator[bytes, None, None]:
    """A socket's time-out bounds only each silence, so a server that trickles could hold a call for ever."""
    size = 0
    try:
        while (seconds := deadline - time.monotonic()) > 0:
            if socket := getattr(response.connection, "sock", None):
                socket.settimeout(seconds)
            if not (chunk := response.read1(_READ_BYTES)):
                return
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                too_large = f"{route.provider} sent a reply of more than {MAX_REPLY_BYTES // MIB} MiB"
                raise ProviderFault("rejected", too_large, may_be_billed=True)
            yield chunk
        too_slow = f"{route.provider} did not finish its reply in time (MACHINE_CALL_TIMEOUT)"
        raise ProviderFault("transient", too_slow, may_be_billed=True)
    finally:
        response.close()  # of a reply that was read to its end, the connection is back in the pool already


def _read(route: Route, response: BaseHTTPResponse, content: bytes) -> Completion:
    body: Any
    try:
        body = decode_json(content)
    except (ValueError, RecursionError):
        body = content.decode(errors="replace")
    if not 200 <= response.status < 300 or (isinstance(body, dict) and body.get("error")):
        raise refusal(route, response.status, body, response.headers)
    if isinstance(body, str) and body.lstrip().startswith("<"):
        raise ProviderFault("transient", f"{route.url} answered with a web page, not a completion; check --base-url.")
    with _reading(route):
        return decode_completion(body)


def _is_stream(response: BaseHTTPResponse) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "")


def _read_stream(route: Route, response: BaseHTTPResponse, chunks: Iterator[bytes], on_delta: OnDelta) -> Completion:
    reply = StreamAssembler()
    # A reply that reached its finish reason is whole, however the line then fares.
    with suppress(HTTPError):
        for data in event_data(chunks):
            if data == b"[DONE]":
                break
            with _reading(route):
                if (chunk := decode_json(data)).get("error"):
                    fault = refusal(route, response.status, chunk, response.headers)
                    fault.may_be_billed |= reply.has_begun
                    raise fault
                deltas = reply.add(chunk)
            for delta in deltas:
                on_delta(delta)
    if not reply.finish_reason:
        raise ProviderFault("transient", f"{route.provider} broke off its reply", may_be_billed=True)
    with _reading(route):
        return decode_completion(reply.body())


@contextmanager
def _reading(route: Route) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise ProviderFault("transient", f"{route.provider} sent an unreadable reply", may_be_billed=True) from None
