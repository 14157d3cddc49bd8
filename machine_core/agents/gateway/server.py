"""Only one agent can use this loopback server. It does no work: each request waits for the thread that owns it.

So models and tools are called in the thread that was handed them, and whatever they raise is raised there.
"""

import hmac
import json
import queue
import secrets
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from machine_core.models.providers.chat.wire import decode_json
from machine_core.records.limits import MAX_REQUEST_BYTES


@dataclass(eq=False)
class GatewayRequest:
    """This holds one request of the agent's, and the way back to it."""

    path: str
    body: dict[str, Any]
    outbox: queue.SimpleQueue[str | None] = field(default_factory=queue.SimpleQueue)
    has_begun: bool = False
    was_abandoned: bool = False

    def answer(self, body: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(status, "application/json", json.dumps(body))
        self.outbox.put(None)

    def answer_in_events(self, events: str) -> None:
        self._send(HTTPStatus.OK, "text/event-stream", events)
        self.outbox.put(None)

    def refuse(self, message: str, code: str | None = None) -> None:
        """Refuse in a form that OpenAI's clients and Anthropic's both read, and that neither tries again."""
        error = {"type": "error", "error": {"type": "invalid_request_error", "code": code, "message": message}}
        if self.has_begun:
            self.send_event(error)
            self.answer_in_events("data: [DONE]\n\n")
        else:
            self.answer(error, HTTPStatus.BAD_REQUEST)

    def send_event(self, event: Any) -> None:
        self._send(HTTPStatus.OK, "text/event-stream", f"data: {json.dumps(event)}\n\n")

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
            self.listen(own := socket.create_server(("127.0.0.1", 0), backlog=128))
            port = own.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"

    @property
    def variables(self) -> dict[str, str]:
        """These variables lead the usual clients here."""
        return {
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{self.url}/v1"),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), self.url),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), self.token),
            "OPENAI_AGENTS_DISABLE_TRACING": "1",  # it would post each trace to OpenAI, with this token
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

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

    def do_GET(self) -> None:
        self.send_error(HTTPStatus.METHOD_NOT_ALLOWED)  # how MCP says that there is no stream to listen to

    def do_POST(self) -> None:
        given = self.headers.get("Authorization", "").removeprefix("Bearer "), self.headers.get("X-Api-Key", "")
        if not any(hmac.compare_digest(token.encode(), self.server.token.encode()) for token in given):
            self.send_error(HTTPStatus.UNAUTHORIZED)
        elif (body := self._body()) is None:
            self.send_error(HTTPStatus.BAD_REQUEST)
        else:
            ask = GatewayRequest(self.path.partition("?")[0], body)
            self.server.asks.put(ask)
            try:
                self._pass_back(ask)
            except ConnectionError:
                ask.was_abandoned = True

    def _pass_back(self, ask: GatewayRequest) -> None:
        while not self.server.closed.is_set():
            try:
                text = ask.outbox.get(timeout=0.2)
            except queue.Empty:
                self._require_listener()
                continue
            if text is None:
                return
            self.wfile.write(text.encode())

    def _require_listener(self) -> None:
        with suppress(BlockingIOError):
            if not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                raise ConnectionAbortedError

    def _body(self) -> dict[str, Any] | None:
        with suppress(ValueError, RecursionError):
            if 0 <= (length := int(self.headers.get("Content-Length", ""))) <= MAX_REQUEST_BYTES:
                body = decode_json(self.rfile.read(length))
                return body if isinstance(body, dict) else None
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass
