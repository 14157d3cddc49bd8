"""A scripted OpenAI-compatible server on loopback: the one stand-in, for a paid model. It keeps its own bill."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
CACHED = {"prompt_tokens": 100, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 90}}


@dataclass
class Reply:
    body: dict | str | bytes | Iterator
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    body: dict
    headers: dict
    path: str
    port: int  # the caller's
    content: bytes = b""
    at: float = field(default_factory=time.monotonic)

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def system(self):
        return self.messages[0]["content"]

    @property
    def input(self):
        return next(message["content"] for message in self.messages if message["role"] == "user")

    @property
    def tool_results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def is_judge(self):
        return self.system.startswith("You grade one run")


def say(text="", *, calls=(), reasoning=None, finish=None, usage=USAGE):
    """`calls` holds (name, arguments), the arguments as a dict or as raw text."""
    message = {"role": "assistant", "content": text}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{number}",
                "type": "function",
                "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
            }
            for number, (name, given) in enumerate(calls)
        ]
    choice = {"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    return Reply({"model": "m", "choices": [choice], **({"usage": usage} if usage else {})})


def verdict(score, reason="Because."):
    return say(json.dumps({"reason": reason, "score": score}))


def refuse(status, message="No.", **headers):
    return Reply({"error": {"message": message}}, status, {k.replace("_", "-"): str(v) for k, v in headers.items()})


def error(status, message, **fields):
    return Reply({"error": {"message": message, **fields}}, status)


def within_window(window, script):
    """Refuses as vLLM does. Its tokens are four bytes each."""

    def answer(request):
        prompt, cap = len(json.dumps(request.messages)) // 4, request.body["max_tokens"]
        limit = f"This model's maximum context length is {window} tokens"
        if prompt >= window:
            return refuse(400, f"{limit}. However, your request has {prompt} input tokens. Please reduce the length.")
        if prompt + cap > window:
            counts = f"{limit} and your request has {prompt} input tokens ({cap} > {window} - {prompt})."
            return refuse(400, f"'max_tokens' or 'max_completion_tokens' is too large: {cap}. {counts}")
        return script(request)

    return answer


def counting_only_so_far(window, script):
    """Refuses as many of vLLM's releases do, which stop counting at the first token too many."""

    def answer(request):
        prompt, cap = len(json.dumps(request.messages)) // 4, request.body["max_tokens"]
        if prompt + cap <= window:
            return script(request)
        if cap > window:
            return refuse(400, f"max_tokens={cap} cannot be greater than max_model_len={window}.")
        counts = f"you requested {cap} output tokens and your prompt contains at least {window + 1 - cap} input tokens"
        return refuse(400, f"This model's maximum context length is {window} tokens. However, {counts}.")

    return answer


HANG_UP = Reply(b"", status=0)


def agreeable(request):
    return verdict(1) if request.is_judge else say(request.input)


class ModelServer(ThreadingHTTPServer):
    """Set `script` to a function from a `Request` to a `Reply` or a text, and `latency` to seconds."""

    daemon_threads = True
    request_queue_size = 2048

    def __init__(self, host="127.0.0.1", tls=None, handler=None):
        super().__init__((host, 0), handler or ModelHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}/v1"
        self.script = agreeable
        self.latency = 0
        self.pages = {}  # what a GET is answered with, by its path
        self.requests = []
        self.billed = []  # (request, usage) of each reply that carried usage
        self.in_flight = self.most_in_flight = 0
        self.open = threading.Event()  # clear it to hold every call until it is set again
        self.open.set()
        self._counting = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def answer(self, request):
        with self._counting:
            self.requests.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            self.open.wait()
            time.sleep(self.latency)
            reply = self.script(request)
            reply = say(reply) if isinstance(reply, str) else reply
            if isinstance(reply.body, dict) and "usage" in reply.body:
                self.billed.append((request, reply.body["usage"]))
            return reply
        finally:
            with self._counting:
                self.in_flight -= 1

    @property
    def agent_requests(self):
        return [request for request in self.requests if not request.is_judge]

    def __exit__(self, *exception):
        self.open.set()
        self.shutdown()
        self.server_close()


class ModelHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError("the caller died while sending")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = {} if "urlencoded" in headers.get("content-type", "") else json.loads(content)
        self._send(self.server.answer(Request(body, headers, self.path, self.client_address[1], content)))

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self._send(refuse(404) if page is None else Reply(json.dumps(page)))

    def _send(self, reply):
        if reply is HANG_UP:
            self.close_connection = True
            return
        if isinstance(reply.body, Iterator):
            self._trickle(reply)
            return
        body = json.dumps(reply.body) if isinstance(reply.body, dict) else reply.body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _trickle(self, reply):
        self.send_response(reply.status)
        for name, value in {"Connection": "close", **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply.body:
            self.wfile.write(chunk)

    def log_message(self, *arguments):
        pass
