"""A loopback server that only one program can use. It does no work: each request waits for the thread that owns it.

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
from socketserver import ThreadingTCPServer
from typing import Any

from machine_core.models.providers.chat.wire import decode_json
from machine_core.records.limits import MAX_REQUEST_BYTES


@dataclass(eq=False)
class BridgeRequest:
    """One request of the program's, and the way back to it."""

    path: str
    body: dict[str, Any]
    outbox: queue.SimpleQueue[str | None] = field(default_factory=queue.SimpleQueue)
    has_begun: bool = False
    was_abandoned: bool = False

    def answer(self, body: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(status, "application/json", json.dumps(body))
        self.outbox.put(None)

    def refuse(self, message: str) -> None:
        error = {"error": {"message": message}}
        if self.body.get("stream"):
            self.send_event(error)
            self.end_events()
        else:
            self.answer(error, HTTPStatus.BAD_REQUEST)

    def send_event(self, event: Any) -> None:
        self._send(HTTPStatus.OK, "text/event-stream", f"data: {json.dumps(event)}\n\n")

    def end_events(self) -> None:
        self.outbox.put("data: [DONE]\n\n")
        self.outbox.put(None)

    def _send(self, status: HTTPStatus, content_type: str, text: str) -> None:
        if not self.has_begun:
            self.has_begun = True
            self.outbox.put(f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n\r\n")
        self.outbox.put(text)


class Bridge(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.token = secrets.token_urlsafe(32)
        self.asks: queue.SimpleQueue[BridgeRequest] = queue.SimpleQueue()
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], name="bridge", daemon=True).start()

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Bridge
    connection: socket.socket
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self.send_error(HTTPStatus.METHOD_NOT_ALLOWED)  # how MCP says that there is no stream to listen to

    def do_POST(self) -> None:
        given = self.headers.get("Authorization", "").encode()
        if not hmac.compare_digest(given, f"Bearer {self.server.token}".encode()):
            self.send_error(HTTPStatus.UNAUTHORIZED)
        elif (body := self._body()) is None:
            self.send_error(HTTPStatus.BAD_REQUEST)
        else:
            ask = BridgeRequest(self.path, body)
            self.server.asks.put(ask)
            try:
                self._pass_back(ask)
            except ConnectionError:
                ask.was_abandoned = True

    def _pass_back(self, ask: BridgeRequest) -> None:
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
