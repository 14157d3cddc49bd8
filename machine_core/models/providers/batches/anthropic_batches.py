"""Anthropic takes a batch in one request. It keeps no name for it, so only its results show whose it is."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote

from machine_core.models.batch_service import BatchReply, BatchState, ResultsGone, Undecided
from machine_core.models.providers.batches.client import (
    CLOCKS_DIFFER_BY,
    PAGE_SIZE,
    SdkBatches,
    batched,
    never_run,
    reply_of,
)
from machine_core.models.providers.chat.wire import encode_json
from machine_core.records.faults import ProviderFault
from machine_core.records.limits import MIB

_PATH = "/v1/messages/batches"
_NEVER_RUN = {"expired": "expired", "canceled": "was cancelled"}
_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class AnthropicBatches(SdkBatches):
    @property
    def _batches(self) -> Any:
        return self._client.messages.batches

    def send(self, name: str, requests: Iterable[tuple[str, bytes]]) -> str:
        """The SDK's own `create` would hold several copies of the whole batch."""
        started = time.monotonic()
        with TemporaryFile() as whole:
            whole.write(b'{"requests": [')
            for place, (call, body) in enumerate(requests):
                whole.write(b"," * bool(place) + encode_json({"custom_id": call, "params": batched(body)}))
            whole.write(b"]}")
            options = self._options(self._seconds_left(started))
            options["headers"] |= {"Content-Type": "application/json", "Content-Length": str(whole.tell())}
            with self._asking(self._no_service(), creates=True):
                blocks = self._blocks(whole, started)
                return str(self._client.post(_PATH, content=blocks, options=options, cast_to=object)["id"])

    def _blocks(self, whole: IO[bytes], started: float) -> Iterator[bytes]:
        whole.seek(0)
        while (block := whole.read(MIB)) and self._seconds_left(started):
            yield block

    def find(self, name: str, calls: Collection[str], since: float, others: Collection[str]) -> str | None:
        alike = []
        with self._asking(self._no_service()):
            for batch in self._batches.list(limit=PAGE_SIZE, **self._keywords()):
                if batch.created_at.timestamp() < since - CLOCKS_DIFFER_BY:  # The newest come first.
                    break
                if batch.id not in others and _size(batch) == len(calls):
                    alike.append(batch)
        for batch in filter(_has_ended, alike):
            with suppress(ResultsGone):
                if next(self.replies(batch.id)).call in calls:
                    return str(batch.id)
        if not all(map(_has_ended, alike)):
            raise Undecided
        return None

    def state(self, batch: str) -> BatchState:
        with self._asking(self._unknown(batch)):
            found = self._batches.retrieve(batch, **self._keywords())
            return BatchState(_has_ended(found), found.request_counts.succeeded)

    def replies(self, batch: str) -> Iterator[BatchReply]:
        with self._asking(self._unknown(batch)):
            found = self._batches.retrieve(batch, **self._keywords())
            if not _has_ended(found):
                raise ProviderFault("transient", f"The batch {batch} has not ended.")
            if found.archived_at or not found.results_url:
                raise self._gone(batch)
            # Behind a proxy it names Anthropic's own host, and the key goes only to the route's address.
            is_here = found.results_url.startswith(f"{str(self._client.base_url).rstrip('/')}/")
            path, size = found.results_url if is_here else f"{_PATH}/{quote(batch, safe='')}/results", _size(found)
        yield from self._results(batch, path, size, _reply_in)


def _has_ended(batch: Any) -> bool:
    return bool(batch.processing_status == "ended")


def _size(batch: Any) -> int:
    counts = batch.request_counts
    return int(counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired)


def _reply_in(line: dict[str, Any]) -> BatchReply:
    call, result = line["custom_id"], line["result"]
    if result["type"] == "succeeded":
        return reply_of(call, 200, result["message"])
    if result["type"] in _NEVER_RUN:
        return never_run(call, _NEVER_RUN[result["type"]])
    error = result["error"].get("error", result["error"])
    return reply_of(call, _STATUSES.get(error.get("type"), 500), {"type": "error", "error": error})
