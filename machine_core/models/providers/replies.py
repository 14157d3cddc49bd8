"""This reads a server's reply, in any wire format."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from machine_core.models.prompt import Delta, OnDelta
from machine_core.models.provider import Completion
from machine_core.models.providers.chat.streaming import event_data
from machine_core.models.providers.chat.wire import decode_json, decode_usage, reported_cost
from machine_core.models.refusals import refusal
from machine_core.models.routing import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MAX_REPLY_BYTES, MIB


def bounded(route: Route, chunks: Iterable[bytes], deadline: float) -> Iterator[bytes]:
    """A socket's time-out bounds only each silence, so a server that trickles could hold a call for ever."""
    size = 0
    for chunk in chunks:
        if (size := size + len(chunk)) > MAX_REPLY_BYTES:
            too_large = f"{route.provider} sent a reply of more than {MAX_REPLY_BYTES // MIB} MiB"
            raise ProviderFault("rejected", too_large, may_be_billed=True)
        yield chunk
        if time.monotonic() >= deadline:
            too_slow = f"{route.provider} did not finish its reply in time (MACHINE_CALL_TIMEOUT)"
            raise ProviderFault("transient", too_slow, may_be_billed=True)


class Assembler(Protocol):
    """It puts a streamed reply together from its events."""

    @property
    def has_begun(self) -> bool: ...

    def add(self, event: dict[str, Any]) -> list[Delta]: ...

    def completion(self) -> Completion | None:
        """Give None unless the reply is whole."""


def read_stream(
    route: Route,
    headers: Mapping[str, str],
    chunks: Iterable[bytes],
    reply: Assembler,
    on_delta: OnDelta,
    line_error: type[Exception],
) -> Completion:
    with suppress(line_error):  # A reply that reached its end is whole, however the line then fares.
        for data in event_data(chunks):
            if data == b"[DONE]":
                break
            with reading(route):
                event = decode_json(data)
                failed = event["response"] if isinstance(event.get("response"), dict) else event
                if failed.get("error") or event.get("type") == "error":
                    raise failure(route, 200, failed, headers, has_begun=reply.has_begun)
                deltas = reply.add(event)
            for delta in deltas:
                on_delta(delta)
    with reading(route):
        if completion := reply.completion():
            return completion
    raise ProviderFault("transient", f"{route.provider} broke off its reply", may_be_billed=True)


def json_or_text(content: bytes) -> Any:
    try:
        return decode_json(content)
    except (ValueError, RecursionError):
        return content.decode(errors="replace")


def read_whole(
    route: Route, status: int, headers: Mapping[str, str], content: bytes, decode: Callable[[Any], Completion]
) -> Completion:
    body = json_or_text(content)
    if not 200 <= status < 300 or (isinstance(body, dict) and body.get("error")):
        raise failure(route, status, body, headers)
    if isinstance(body, str) and body.lstrip().startswith("<"):
        raise ProviderFault("transient", f"{route.url} answered with a web page, not a completion; check --base-url.")
    with reading(route):
        return decode(body)


def failure(
    route: Route, status: int, body: Any, headers: Mapping[str, str], *, has_begun: bool = False
) -> ProviderFault:
    """Make the fault, with any usage that came with it."""
    fault = refusal(route, status, body, headers)
    fault.may_be_billed |= has_begun
    if isinstance(body, dict) and isinstance(usage := body.get("usage"), dict) and (counted := decode_usage(usage)):
        fault.usage, fault.reported_cost = counted, reported_cost(usage)
    return fault


@contextmanager
def reading(route: Route) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise ProviderFault("transient", f"{route.provider} sent an unreadable reply", may_be_billed=True) from None
