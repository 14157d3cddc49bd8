"""One request to an OpenAI-compatible server."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from urllib3 import BaseHTTPResponse, Timeout
from urllib3.exceptions import HTTPError

from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.provider import Completion, Provider, ProviderRequest
from machine_core.models.providers.chat.streaming import StreamAssembler, event_data
from machine_core.models.providers.chat.wire import decode_completion, decode_json, encode_json, request_body
from machine_core.models.providers.connections import CONNECT_SECONDS, Connections
from machine_core.models.refusals import refusal
from machine_core.models.registry import without_keys
from machine_core.models.routing import Route
from machine_core.records.errors import describe
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MAX_REPLY_BYTES, MIB

_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "machine"}
_READ_BYTES = 65_536


class ChatProvider(Provider):
    """For any server that speaks Chat Completions. A subclass need only give its address and its key's variable."""

    def __init__(self) -> None:
        self._connections = Connections()

    def encode(self, route: Route, prompt: Prompt, *, stream: bool) -> bytes:
        body = request_body(route.model, prompt, stream=stream, cap_name=self.cap_name(route))
        return encode_json(body | self.effort_fields(route.effort) if route.effort else body)

    def cap_name(self, route: Route) -> str:
        return "max_tokens"

    def effort_fields(self, effort: str) -> dict[str, Any]:
        return {"reasoning_effort": effort}

    def headers(self, route: Route) -> dict[str, str]:
        key = self.key or "none"
        if not (key.isascii() and key.isprintable()):
            problem = f"{self.key_variable} holds a character that no key has. Paste it again."
            raise ProviderFault("blocked", problem, code="key")
        return {**_HEADERS, "Authorization": f"Bearer {key}"}

    def send(self, request: ProviderRequest, on_delta: OnDelta | None) -> Completion:
        route, deadline = request.route, time.monotonic() + request.timeout
        try:
            response = self._connections.to(route.url).urlopen(
                "POST",
                f"{route.url.rstrip('/')}/chat/completions",
                body=request.body,
                headers=self.headers(route),
                timeout=Timeout(connect=CONNECT_SECONDS, read=request.timeout),
                redirect=False,
                preload_content=False,
            )
            with closing(_chunks(route, response, deadline)) as chunks:
                if on_delta and response.status == 200 and _is_stream(response):
                    return _read_stream(route, response, chunks, on_delta)
                content = b"".join(chunks)
        except HTTPError as error:
            cause = without_keys(describe(error.__cause__ or error))
            raise ProviderFault("transient", f"{route.provider} gave no reply ({cause})", may_be_billed=True) from None
        return _read(route, response, content)

    def close(self) -> None:
        self._connections.close()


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
