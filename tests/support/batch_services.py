"""A model server with OpenAI's files and batches and Anthropic's message batches, as their SDKs describe them.

Its `script` answers each request of a batch as it would a direct call.
"""

import json
import random
import re
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from tests.support.all_formats import KEY, cost_of
from tests.support.model_server import HANG_UP, ModelHandler, ModelServer, Reply, Request, error

OTHER_KEY = "sk-other-0123456789"  # This is another account's, which sees none of the first one's batches.
STAGES = ("upload", "before_create", "after_create", "list", "poll", "results", "cancel")
ENDPOINTS = ("/v1/responses", "/v1/chat/completions")
DAY = 24 * 3600

_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 402: "billing_error"}
_ERROR_TYPES |= {404: "not_found_error", 429: "rate_limit_error", 504: "timeout_error", 529: "overloaded_error"}


@dataclass
class SentBatch:
    id: str
    key: str
    endpoint: str
    requests: dict  # This gives each body by its custom_id.
    upload: str | None = None
    metadata: dict | None = None
    created_at: float = field(default_factory=time.time)
    problem: tuple | None = None  # This is the code and the message with which it failed validation.
    outcomes: dict | None = None  # Once it has ended, each is a `Reply`, "expired" or "canceled".
    is_cancelled: bool = False
    is_gone: bool = False  # Set it, and its results have expired.
    polls: int = 0

    @property
    def has_ended(self):
        return self.outcomes is not None

    @property
    def tokens(self):
        return len(json.dumps([*self.requests.values()])) // 4

    def count(self, kind):
        return sum(_kind(outcome) == kind for outcome in (self.outcomes or {}).values())


@dataclass
class Hold:
    """A request has `reached` its stage, and goes on once it is `released`."""

    reply: Reply | None = None  # It is then answered with this instead.
    reached: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class _Cut(Exception):
    """It carries the reply with which a test ends a request early."""


class BatchServer(ModelServer):
    """A batch ends at its poll number `ends_at_poll`. Set that to None, and end each with `end`."""

    def __init__(self):
        super().__init__(handler=_BatchHandler)
        self.batches, self.files = [], {}
        self.ends_at_poll = 1
        self.ending = lambda batch: {}  # It gives the arguments of `end` for a batch that ends by itself.
        self.most_queued_tokens = self.most_requests = self.most_bytes = None  # By default they are the service's own.
        self.page_size = 2
        self._holds, self._all_holds = defaultdict(list), []
        self._numbers = count(1)
        self._changing = threading.RLock()

    @property
    def env(self):
        """These variables point both providers here."""
        addresses = {"OPENAI_BASE_URL": self.url, "ANTHROPIC_BASE_URL": self.url.removesuffix("/v1")}
        return addresses | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}

    def bill(self):
        """Give the nanodollars of all calls, with those at a cheaper tier at half of all_formats.RATES."""
        return sum(cost_of(request, usage) for request, usage in self.billed)

    def hold(self, stage, reply=None):
        """Hold the next request that reaches the stage. "results" is halfway through them."""
        assert stage in STAGES
        self._holds[stage].append(hold := Hold(reply))
        self._all_holds.append(hold)
        return hold

    def drop(self, stage, reply=HANG_UP):
        """Hang up on the next request that reaches the stage, or answer it with `reply`."""
        self.hold(stage, reply).released.set()

    def end(self, batch, *, expired=0, failed=0, cancelled=0):
        """Run and bill all but so many of its requests."""
        with self._changing:
            if batch.has_ended:
                return
            calls = random.Random(batch.id).sample(list(batch.requests), len(batch.requests))
            fates = ["expired"] * expired + [error(500, "The server had an error.")] * failed + ["canceled"] * cancelled
            fated = dict(zip(calls, fates, strict=False))
            batch.outcomes = {call: fated.get(call) or self._run(batch, batch.requests[call]) for call in calls}

    def _run(self, batch, body):
        if body.get("stream"):
            return error(400, "Streaming is not supported in a batch.")
        if body.get("service_tier") in ("flex", "priority", "default"):
            return error(400, "service_tier is not supported in a batch.")
        headers = {"authorization": f"Bearer {KEY}", "x-api-key": KEY, "batch": batch.id}
        return self.answer(Request(body, headers, batch.endpoint, 0))

    def _pass(self, stage):
        with self._changing:
            hold = self._holds[stage].pop(0) if self._holds[stage] else None
        if hold:
            hold.reached.set()
            hold.released.wait()
            if hold.reply:
                raise _Cut(hold.reply)

    def __exit__(self, *exception):
        for hold in self._all_holds:
            hold.released.set()
        super().__exit__(*exception)

    def serve(self, method, target, headers, content):
        path, query = urlsplit(target).path, dict(parse_qsl(urlsplit(target).query))
        is_anthropic = path.startswith("/v1/messages/")
        key = headers.get("x-api-key") if is_anthropic else headers.get("authorization", "").removeprefix("Bearer ")
        if key not in (KEY, OTHER_KEY):
            return error(401, f"Incorrect API key provided: {key}", type="authentication_error")
        if is_anthropic and "anthropic-version" not in headers:
            return error(400, "anthropic-version: header is required")
        own = {one.id: one for one in self.batches if one.key == key and (one.upload is None) == is_anthropic}
        try:
            match method, *path.removeprefix("/v1/messages").removeprefix("/v1").strip("/").split("/"):
                case "POST", "files":
                    return self._upload(key, headers, content)
                case "DELETE", "files", file if self.files.get(file, [None])[0] == key:
                    del self.files[file]
                    return Reply({"id": file, "object": "file", "deleted": True})
                case "GET", "files", file, "content" if (batch := own.get(file.partition("-")[2])) and batch.has_ended:
                    return self._download(batch, _openai_lines(batch, are_errors=file.startswith("errors")))
                case "POST", "batches":
                    self._pass("before_create")
                    with self._changing:
                        reply = (self._create_at_anthropic if is_anthropic else self._create_at_openai)(key, content)
                    self._pass("after_create")
                    return reply
                case "GET", "batches":
                    return self._list([*reversed(own)], own, query)
                case "GET", "batches", id if id in own:
                    self._pass("poll")
                    return Reply(self._polled(own[id]))
                case "POST", "batches", id, "cancel" if id in own:
                    return self._cancel(own[id])
                case "GET", "batches", id, "results" if id in own and is_anthropic:
                    if not own[id].has_ended:
                        return error(400, "The batch has no results yet.", type="invalid_request_error")
                    return self._download(own[id], _anthropic_lines(own[id]))
        except _Cut as cut:
            return cut.args[0]
        return error(404, f"Not found: {path}", type="not_found_error")

    def _upload(self, key, headers, content):
        self._pass("upload")
        form = message_from_bytes(f"Content-Type: {headers['content-type']}\r\n\r\n".encode() + content)
        parts = {part.get_param("name", header="content-disposition"): part for part in form.get_payload()}
        name, lines = parts["file"].get_filename(), parts["file"].get_payload(decode=True)
        if parts["purpose"].get_payload() != "batch" or not name.endswith(".jsonl"):
            return error(400, "Invalid file format for Batch API. Must be .jsonl")
        if len(lines) > (self.most_bytes or 200_000_000):
            return error(413, "The file is too large.")
        self.files[file := f"file-{next(self._numbers)}"] = key, lines
        facts = {"bytes": len(lines), "created_at": int(time.time()), "filename": name, "status": "processed"}
        return Reply({"id": file, "object": "file", "purpose": "batch", **facts})

    def _create_at_openai(self, key, content):
        asked = json.loads(content)
        owner, text = self.files.get(asked["input_file_id"], (None, b""))
        if owner != key or asked["endpoint"] not in ENDPOINTS or asked["completion_window"] != "24h":
            return error(400, "Invalid input_file_id, endpoint or completion_window.")
        lines = [json.loads(line) for line in text.splitlines()]
        batch = SentBatch(f"batch_{next(self._numbers)}", key, asked["endpoint"], {}, asked["input_file_id"])
        batch.requests, batch.metadata = {line["custom_id"]: line["body"] for line in lines}, asked.get("metadata")
        problems = {
            "empty_file": not lines,
            "too_many_requests": len(lines) > (self.most_requests or 50_000),
            "invalid_custom_id": not all(isinstance(call, str) and call for call in batch.requests),
            "duplicate_custom_id": len(batch.requests) < len(lines),
            "mismatched_endpoint": any((line["method"], line["url"]) != ("POST", batch.endpoint) for line in lines),
            "mismatched_model": len({line["body"]["model"] for line in lines}) > 1,
            "token_limit_exceeded": self._is_full_with(batch),
        }
        batch.problem = next(((code, f"Validation failed: {code}.") for code in problems if problems[code]), None)
        self.batches.append(batch)
        reply = Reply(_at_openai(batch) | {"status": "validating"})
        batch.outcomes = {} if batch.problem else None
        return reply

    def _create_at_anthropic(self, key, content):
        listed = json.loads(content)["requests"]
        requests = {one["custom_id"]: one["params"] for one in listed}
        batch = SentBatch(f"msgbatch_{next(self._numbers)}", key, "/v1/messages", requests)
        if len(content) > (self.most_bytes or 256_000_000):
            return error(413, "Request exceeds the maximum allowed number of bytes.", type="request_too_large")
        if not 0 < len(listed) <= (self.most_requests or 100_000):
            return error(400, "requests: List has too few or too many items.", type="invalid_request_error")
        if len(requests) < len(listed) or not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", call) for call in requests):
            return error(400, "Each custom_id must be unique, and match its pattern.", type="invalid_request_error")
        if self._is_full_with(batch):
            return error(429, "Too many batch requests are in the processing queue.", type="rate_limit_error")
        self.batches.append(batch)
        return Reply(self._shown(batch))

    def _is_full_with(self, batch):
        queued = (one.tokens for one in (*self.batches, batch) if not one.has_ended)
        return self.most_queued_tokens is not None and sum(queued) > self.most_queued_tokens

    def _list(self, ids, own, query):
        self._pass("list")
        after = query.get("after") or query.get("after_id")
        rest = ids[ids.index(after) + 1 :] if after else ids
        page = rest[: min(int(query.get("limit", 20)), self.page_size)]
        ends = {"first_id": page[0], "last_id": page[-1]} if page else {}
        data = [self._polled(own[id]) for id in page]
        return Reply({"object": "list", "data": data, "has_more": len(rest) > len(page), **ends})

    def _polled(self, batch):
        batch.polls += 1
        if self.ends_at_poll and batch.polls >= self.ends_at_poll and not batch.has_ended:
            self.end(batch, **{"cancelled": len(batch.requests)} if batch.is_cancelled else self.ending(batch))
        return self._shown(batch)

    def _shown(self, batch):
        return _at_openai(batch) if batch.upload else _at_anthropic(batch, self.url)

    def _cancel(self, batch):
        self._pass("cancel")
        if batch.has_ended:
            return error(409 if batch.upload else 400, "Cannot cancel a batch that has ended.")
        batch.is_cancelled = True
        return Reply(self._shown(batch))

    def _download(self, batch, lines):
        def halves():
            yield from encoded[: len(encoded) // 2]
            try:
                self._pass("results")
            except _Cut:
                return
            yield from encoded[len(encoded) // 2 :]

        encoded = [json.dumps(line).encode() + b"\n" for line in lines]
        if batch.is_gone:
            return error(404, "No such file.", type="not_found_error")
        return Reply(halves(), headers={"Content-Type": "application/binary"})


def _kind(outcome):
    return outcome if isinstance(outcome, str) else "succeeded" if outcome.status == 200 else "errored"


def _at_openai(batch):
    from openai.types import Batch

    done, ended = batch.count("succeeded"), batch.has_ended
    status = "cancelling" if batch.is_cancelled else "in_progress"
    if ended:
        status = "cancelled" if batch.is_cancelled else "expired" if batch.count("expired") else "completed"
    failed = len(batch.outcomes or ()) - done
    shown = {"id": batch.id, "object": "batch", "endpoint": batch.endpoint, "completion_window": "24h"}
    shown |= {"created_at": int(batch.created_at), "input_file_id": batch.upload, "metadata": batch.metadata}
    shown |= {"status": status, "request_counts": {"total": len(batch.requests), "completed": done, "failed": failed}}
    shown |= {"output_file_id": f"output-{batch.id}" if done else None}
    shown |= {"error_file_id": f"errors-{batch.id}" if failed else None}
    if batch.problem:
        errors = [{"code": batch.problem[0], "message": batch.problem[1], "line": None, "param": None}]
        shown |= {"status": "failed", "errors": {"object": "list", "data": errors}}
    return Batch.model_validate(shown).to_dict(mode="json")


def _openai_lines(batch, *, are_errors):
    for number, (call, outcome) in enumerate(batch.outcomes.items()):
        line = {"id": f"batch_req_{number}", "custom_id": call, "response": None, "error": None}
        if isinstance(outcome, str):
            code = {"expired": "batch_expired", "canceled": "batch_cancelled"}[outcome]
            line["error"] = {"code": code, "message": "This request could not be executed."}
        else:
            line["response"] = {"status_code": outcome.status, "request_id": f"req_{number}", "body": outcome.body}
        if are_errors == (_kind(outcome) != "succeeded"):
            yield line


def _at_anthropic(batch, url):
    from anthropic.types.messages import MessageBatch

    created, expires, now = (
        datetime.fromtimestamp(at, UTC) for at in (batch.created_at, batch.created_at + DAY, time.time())
    )
    counts = {kind: batch.count(kind) for kind in ("succeeded", "errored", "canceled", "expired")}
    shown = {"id": batch.id, "type": "message_batch", "created_at": created, "expires_at": expires}
    shown |= {"request_counts": counts | {"processing": len(batch.requests) - sum(counts.values())}}
    shown |= {"processing_status": "canceling" if batch.is_cancelled else "in_progress"}
    if batch.has_ended:
        shown |= {"processing_status": "ended", "ended_at": now, "archived_at": now if batch.is_gone else None}
        shown |= {"results_url": f"{url}/messages/batches/{batch.id}/results"}
    return MessageBatch.model_validate(shown).model_dump(mode="json")


def _anthropic_lines(batch):
    for call, outcome in batch.outcomes.items():
        result = {"type": _kind(outcome)}
        if result["type"] == "succeeded":
            result["message"] = outcome.body | {"usage": outcome.body["usage"] | {"service_tier": "batch"}}
        elif result["type"] == "errored":
            said = {"type": _ERROR_TYPES.get(outcome.status, "api_error"), "message": outcome.body["error"]["message"]}
            result["error"] = {"type": "error", "error": said, "request_id": None}
        yield {"custom_id": call, "result": result}


class _BatchHandler(ModelHandler):
    def do_POST(self):
        self._serve(super().do_POST)

    def do_GET(self):
        self._serve(super().do_GET)

    def do_DELETE(self):
        self._serve(super().do_GET)

    def _serve(self, otherwise):
        if not re.match(r"/v1/(files|batches|messages/batches)", self.path):
            return otherwise()
        length = int(self.headers.get("Content-Length", 0))
        if len(content := self.rfile.read(length)) < length:
            raise ConnectionError("the caller died while sending")
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self._send(self.server.serve(self.command, self.path, headers, content))
