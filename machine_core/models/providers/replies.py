"""This reads a server's reply in any wire format, and passes on its words as they come."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from itertools import takewhile
from typing import Any, Protocol

from machine_core.models.flex import TurnedAway
from machine_core.models.inline_reasoning import ReasoningSplitter, split_reasoning
from machine_core.models.prompt import Delta, OnDelta, deltas_of
from machine_core.models.provider import Completion, ProviderRequest
from machine_core.models.providers.chat.wire import (
    REASONING_FIELDS,
    decode_completion,
    decode_json,
    decode_usage,
    extras_of,
    reasoning_in,
    reported_cost,
    split_chunks,
)
from machine_core.models.refusals import refusal
from machine_core.models.route import Route
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MAX_REPLY_BYTES, MIB

_CHUNKED_THOUGHT = "content.thinking"  # This stands for reasoning that came among the chunks of `content`.
_THOUGHTS = (*REASONING_FIELDS, _CHUNKED_THOUGHT)


def lines_in(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """They are split as bytes, since JSON may hold Unicode line breaks."""
    line = bytearray()
    for chunk in chunks:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            line += piece
            yield bytes(line)
            line.clear()
        line += rest


def event_data(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the data lines of server-sent events."""
    return (data for line in lines_in(chunks) if line.startswith(b"data:") and (data := line[5:].strip()))


class StreamAssembler:
    """This takes chunks, and gives the body that the same reply would have had unstreamed."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._usage: Any = None
        self._head: dict[str, Any] = {}
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._calls: list[dict[str, Any]] = []
        self._call_at: dict[object, dict[str, Any]] = {}
        self._details: list[dict[str, Any]] = []
        self._extras: dict[str, Any] = {}
        self._thinking = ReasoningSplitter()
        self._passed_on: list[Delta] = []

    @property
    def has_begun(self) -> bool:
        return bool(self._texts or self._calls)

    def add(self, chunk: dict[str, Any]) -> list[Delta]:
        """It raises LookupError, TypeError, AttributeError or ValueError if it is no chunk."""
        self._usage = chunk.get("usage") or self._usage
        self._head |= {
            name: chunk[name]
            for name in ("id", "created", "model", "service_tier", "system_fingerprint")
            if chunk.get(name)
        }
        if not chunk.get("choices"):
            return []
        choice = chunk["choices"][0]
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        delta = choice.get("delta") or {}
        if isinstance(delta.get("content"), list):
            delta = delta | dict(zip(("content", _CHUNKED_THOUGHT), split_chunks(delta["content"]), strict=True))
        for name, piece in delta.items():
            if name not in ("role", "tool_calls", "reasoning_details") and piece not in (None, []):
                self._add_field(name, piece)
        for call in delta.get("tool_calls") or ():
            self._add_call(call)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        thought = Delta(kind="reasoning", text=reasoning_in(delta, _THOUGHTS))
        said = self._thinking.split(delta.get("content") or delta.get("refusal") or "")
        if self.finish_reason:
            said.append(self._thinking.flush())
        self._passed_on += said
        deltas = [piece for piece in (thought, *said) if piece.text]
        return deltas + self._correction() if choice.get("finish_reason") else deltas

    def _add_field(self, name: str, piece: Any) -> None:
        """Whatever a server calls a field, its text and its lists come in pieces."""
        earlier = self._extras.get(name)
        if isinstance(piece, str) and piece:
            self._texts[name].append(piece)
        elif isinstance(earlier, list):
            earlier += piece
        else:
            self._extras[name] = earlier | piece if isinstance(earlier, dict) else copy(piece)

    def _add_call(self, piece: dict[str, Any]) -> None:
        call = self._call_at.get(piece.get("index"))
        # Some servers give every call the same index, or none, and tell them apart by id.
        if call is None or (piece.get("id") and call["id"] and piece["id"] != call["id"]):
            call = self._call_at[piece.get("index")] = {"id": None, "name": "", "arguments": [], "extras": {}}
            self._calls.append(call)
        function = piece.get("function") or {}
        call["extras"] |= extras_of(piece)
        call["id"] = call["id"] or piece.get("id")
        call["name"] = call["name"] or function.get("name")
        call["arguments"].append(function.get("arguments") or "")

    def _add_detail(self, piece: dict[str, Any]) -> None:
        last = self._details[-1] if self._details else {}
        field = next((name for name in ("text", "summary") if name in last), None)
        if field and all(last.get(name) == piece.get(name) for name in ("type", "index")):
            joined = (last[field] or "") + (piece.get(field) or "")
            last |= {name: value for name, value in piece.items() if value} | {field: joined}
        else:
            self._details.append(dict(piece))

    def _correction(self) -> list[Delta]:
        """Only the whole reply shows some reasoning for what it is, as when the template opened the block."""
        content = "".join(self._texts.get("content", ()))
        is_split = any(name in self._texts for name in _THOUGHTS)
        text, reasoning = (
            "".join(delta.text for delta in self._passed_on if delta.kind == kind) for kind in ("text", "reasoning")
        )
        if not content or split_reasoning(content, is_split=is_split) == (text, reasoning.strip()):
            return []
        return [Delta(kind="restart"), *deltas_of(decode_completion(self.body()).message)]

    def completion(self) -> Completion | None:
        return replace(decode_completion(body := self.body()), body=body) if self.finish_reason else None

    def body(self) -> dict[str, Any]:
        message = self._extras | {name: "".join(pieces) for name, pieces in self._texts.items()}
        if thought := message.pop(_CHUNKED_THOUGHT, None):
            said = [{"type": "text", "text": message["content"]}] if message.get("content") else []
            message["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}, *said]
        calls = [
            {"id": call["id"], "type": "function"}
            | {"function": {"name": call["name"], "arguments": _joined(call["arguments"])}}
            | call["extras"]
            for call in self._calls
        ]
        message |= {name: some for name, some in (("reasoning_details", self._details), ("tool_calls", calls)) if some}
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": self.finish_reason}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage}


def _joined(arguments: list[Any]) -> Any:
    return arguments[-1] if isinstance(arguments[-1], dict) else "".join(arguments)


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
    request: ProviderRequest,
    headers: Mapping[str, str],
    events: Iterable[bytes],
    reply: Assembler,
    on_delta: OnDelta,
    line_error: type[Exception],
) -> Completion:
    route = request.route
    with suppress(line_error):  # A reply that reached its end is whole, however the line then fares.
        for data in events:
            if data == b"[DONE]":
                break
            with reading(route):
                event = decode_json(data)
                failed = event["response"] if isinstance(event.get("response"), dict) else event
                if failed.get("error") or event.get("type") == "error":
                    raise failure(route, 200, failed, headers, has_begun=reply.has_begun)
                deltas = reply.add(event)
            if request.prompt.written:
                # To the agent's stream, a restart means that the call is being tried again.
                words = takewhile(lambda delta: delta.kind != "restart", deltas)
                deltas = [Delta(kind="event", text=data.decode(errors="replace")), *words]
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
        return replace(decode(body), body=body)


def failure(
    route: Route, status: int, body: Any, headers: Mapping[str, str], *, has_begun: bool = False
) -> ProviderFault:
    """Make the fault, with any usage that came with it."""
    fault = refusal(route, status, body, headers)
    fault.status = status
    fault.may_be_billed |= has_begun and not isinstance(fault, TurnedAway)
    if isinstance(body, dict) and isinstance(usage := body.get("usage"), dict) and (counted := decode_usage(usage)):
        fault.usage, fault.reported_cost = counted, reported_cost(usage)
    return fault


@contextmanager
def reading(route: Route) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise ProviderFault("transient", f"{route.provider} sent an unreadable reply", may_be_billed=True) from None
