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

from machine_core.limits import MAX_REQUEST_BYTES
from machine_core.providers.wire import decode_json

_Response = tuple[int, str, str]


@dataclass(eq=False)
class Ask:
    """One request of the program's. Only its first answer counts."""

    path: str
    body: dict[str, Any]
    responses: queue.SimpleQueue[_Response] = field(default_factory=queue.SimpleQueue)

    def answer(self, body: Any, status: int = HTTPStatus.OK) -> None:
        self.responses.put((status, "application/json", json.dumps(body)))

    def answer_with_events(self, *events: Any) -> None:
        lines = [*map(json.dumps, events), "[DONE]"]
        self.responses.put((HTTPStatus.OK, "text/event-stream", "".join(f"data: {line}\n\n" for line in lines)))

    def refuse(self, message: str) -> None:
        self.answer({"error": {"message": message}}, HTTPStatus.BAD_REQUEST)


class Bridge(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.token = secrets.token_urlsafe(32)
        self.asks: queue.SimpleQueue[Ask] = queue.SimpleQueue()
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], name="bridge", daemon=True).start()

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()

    def response_to(self, ask: Ask) -> _Response:
        self.asks.put(ask)
        while not self.closed.is_set():
            with suppress(queue.Empty):
                return ask.responses.get(timeout=0.5)
        raise ConnectionAbortedError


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
            status, content_type, text = self.server.response_to(Ask(self.path, body))
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(text)))  # JSON as we write it is ASCII
            self.end_headers()
            self.wfile.write(text.encode())

    def _body(self) -> dict[str, Any] | None:
        with suppress(ValueError, RecursionError):
            if 0 <= (length := int(self.headers.get("Content-Length", ""))) <= MAX_REQUEST_BYTES:
                body = decode_json(self.rfile.read(length))
                return body if isinstance(body, dict) else None
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass
