"""Only one agent can use this loopback server. It does no work: each request waits for the thread that owns it."""

import hmac
import json
import queue
import secrets
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, TypeVar

from machine_core.models.providers.chat.wire import decode_json
from machine_core.models.registry import without_keys
from machine_core.records.limits import MAX_AGENT_REQUEST_BYTES, MAX_REQUEST_BYTES, MIB
from machine_core.records.threads import in_a_thread

T = TypeVar("T")


@dataclass(eq=False)
class GatewayRequest:
    """This holds one request of the agent's, and the way back to it."""

    path: str
    body: dict[str, Any]  # It is empty unless it came as plain JSON.
    method: str = "POST"
    headers: Mapping[str, str] = field(default_factory=dict)
    connection: socket.socket | None = None
    outbox: queue.SimpleQueue[str | None] = field(default_factory=queue.SimpleQueue)
    has_begun: bool = False
    arrived_at: float = field(default_factory=time.monotonic)
    abandoned_at: float | None = None

    @property
    def is_for_a_provider(self) -> bool:
        return self.path.startswith("/v1/")

    @property
    def was_abandoned(self) -> bool:
        """Look whether the agent has hung up."""
        try:
            if self.connection and not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                self.abandon()
        except BlockingIOError:
            pass
        except OSError:
            self.abandon()
        return self.abandoned_at is not None

    def abandon(self) -> None:
        self.abandoned_at = self.abandoned_at or time.monotonic()

    def answer(self, body: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(status, "application/json", json.dumps(body))
        self.outbox.put(None)

    def answer_in_events(self, events: str) -> None:
        self.send_events(events)
        self.outbox.put(None)

    def refuse(self, message: str, code: str | None = None, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        """Refuse in a form that OpenAI's clients and Anthropic's both read, and that neither tries again."""
        error = {"type": "error", "error": {"type": "invalid_request_error", "code": code, "message": message}}
        if self.has_begun:
            self.answer_in_events(f"event: error\ndata: {json.dumps(error)}\n\ndata: [DONE]\n\n")
        else:
            self.answer(error, status)

    def send_event(self, event: Any) -> None:
        self.send_events(f"data: {json.dumps(event)}\n\n")

    def send_events(self, events: str) -> None:
        self._send(HTTPStatus.OK, "text/event-stream", events)

    def _send(self, status: HTTPStatus, content_type: str, text: str) -> None:
        if not self.has_begun:
            self.has_begun = True
            text = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n\r\n{text}"
        self.outbox.put(text)


class Gateway:
    def __init__(self, sandbox_port: int | None = None) -> None:
        """With a port, it waits for `listen` to be given a socket that listens there, inside a sandbox."""
        self.token = secrets.token_hex(24)
        self.asks: queue.SimpleQueue[GatewayRequest | None] = queue.SimpleQueue()  # None only wakes the reader
        self.closed = threading.Event()
        self._listening: socket.socket | None = None
        if not (port := sandbox_port):
            self.listen(own := socket.create_server(("127.0.0.1", 0), backlog=1024))
            port = own.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"

    @property
    def open_url(self) -> str:
        """This address holds the token, so it serves a client whatever key that sends."""
        return f"{self.url}/{self.token}"

    @property
    def variables(self) -> dict[str, str]:
        """These variables lead the usual clients here."""
        return {
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{self.open_url}/v1"),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), self.open_url),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), self.token),
            "OPENAI_AGENTS_DISABLE_TRACING": "1",  # it would post each trace to OpenAI, with this token
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def take_requests(self) -> list[GatewayRequest]:
        """Empty the queue, in which a wake-up may still lie."""
        return [ask for _ in range(self.asks.qsize()) if (ask := self.asks.get())]

    def masked(self, text: str) -> str:
        return without_keys(text).replace(self.token, "[token]")

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        """Do the work on a thread of its own, and wake whoever reads the requests when it is done."""
        outcome = in_a_thread(partial(copy_context().run, work), "agent")
        outcome.add_done_callback(lambda _: self.asks.put(None))
        return outcome

    def listen(self, listening: socket.socket) -> None:
        self._listening = listening
        threading.Thread(target=self._accept, args=[listening], name="gateway", daemon=True).start()

    def _accept(self, listening: socket.socket) -> None:
        while not self.closed.is_set():
            try:
                threading.Thread(target=self._handle, args=listening.accept(), daemon=True).start()
            except OSError:  # it was closed, or we are short of descriptors for now
                self.closed.wait(0.05)

    def _handle(self, connection: socket.socket, address: Any) -> None:
        with connection, suppress(ConnectionError):
            _Handler(connection, address, self)  # type: ignore[arg-type]

    def close(self) -> None:
        self.closed.set()
        if self._listening:
            with suppress(OSError):
                self._listening.shutdown(socket.SHUT_RDWR)
            self._listening.close()


class _Handler(BaseHTTPRequestHandler):
    server: Gateway  # type: ignore[assignment]
    connection: socket.socket
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        first, _, rest = path.removeprefix("/").partition("/")
        given = first, self.headers.get("Authorization", "").removeprefix("Bearer "), self.headers.get("X-Api-Key", "")
        is_token = [hmac.compare_digest(token.encode(), self.server.token.encode()) for token in given]
        headers = {name.lower(): value for name, value in self.headers.items()}
        ask = GatewayRequest(f"/{rest}" if is_token[0] else path, {}, self.command, headers, self.connection)
        if self.command != "POST" and not ask.is_for_a_provider:
            self.send_error(HTTPStatus.METHOD_NOT_ALLOWED)  # how MCP says that there is no stream to listen to
        elif not any(is_token):
            self.send_error(HTTPStatus.UNAUTHORIZED)
        else:
            self._hand_over(ask)
            self._pass_back(ask)

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

    def _hand_over(self, ask: GatewayRequest) -> None:
        """A provider's path with any other body than JSON is handed over too, so that it can be refused by name."""
        size = int(length) if (length := ask.headers.get("content-length", "")).isdecimal() else 0
        most = MAX_AGENT_REQUEST_BYTES if ask.is_for_a_provider else MAX_REQUEST_BYTES
        if size > most and not ask.headers.get("content-type", "").startswith("multipart/"):
            return ask.refuse(f"A request holds at most {most // MIB} MiB.", status=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        body = self._body(size) if size <= most else None
        if body is None and not ask.is_for_a_provider:
            return ask.refuse("The body must be a JSON object.")
        ask.body = body or {}
        return self.server.asks.put(ask)

    def _body(self, size: int) -> dict[str, Any] | None:
        """A key that one of the agent's tools has read must reach no model."""
        if len(sent := self.rfile.read(size)) < size:
            raise ConnectionError("The agent died while it was sending.")
        with suppress(ValueError, RecursionError):
            body = decode_json(self.server.masked(sent.decode(errors="replace")).encode())
            return body if isinstance(body, dict) else None
        return None

    def _pass_back(self, ask: GatewayRequest) -> None:
        while not self.server.closed.is_set():
            try:
                text = ask.outbox.get(timeout=0.2)
            except queue.Empty:
                if ask.was_abandoned:
                    return
                continue
            if text is None:
                return
            self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
