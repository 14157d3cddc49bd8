"""OpenAI takes a batch as an uploaded file, and gives its replies and its errors in two more."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import quote

from machine_core.models.batch_service import BatchReply, BatchState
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

_NAME = "machine_batch"  # This key of a batch's metadata holds our name for it.
_ENDED = ("completed", "failed", "expired", "cancelled")
_NEVER_RUN = {"batch_expired": "expired", "batch_cancelled": "was cancelled"}
_UPLOAD_EXPIRY = {"anchor": "created_at", "seconds": 3 * 24 * 3600}  # A crash may leave an upload that no batch names.


class OpenAIBatches(SdkBatches):
    endpoint = "/v1/responses"

    @property
    def _batches(self) -> Any:
        return self._client.batches

    def send(self, name: str, requests: Iterable[tuple[str, bytes]]) -> str:
        started = time.monotonic()
        upload = self._upload(name, requests, started)
        try:
            keywords = self._keywords(self._seconds_left(started))
            with self._asking(self._no_service(), creates=True):
                asked = {"input_file_id": upload, "endpoint": self.endpoint, "metadata": {_NAME: name}}
                return _id_of(self._batches.create(**asked, completion_window="24h", **keywords))
        except ProviderFault as fault:
            if not fault.may_be_billed:
                self._delete(upload)
            raise

    def _upload(self, name: str, requests: Iterable[tuple[str, bytes]], started: float) -> str:
        with TemporaryFile() as lines:
            for call, body in requests:
                line = {"custom_id": call, "method": "POST", "url": self.endpoint, "body": batched(body)}
                lines.write(encode_json(line) + b"\n")
            lines.seek(0)
            with self._asking(self._no_service()):
                asked = {"file": (f"{name}.jsonl", lines), "purpose": "batch", "expires_after": _UPLOAD_EXPIRY}
                return _id_of(self._client.files.create(**asked, **self._keywords(self._seconds_left(started))))

    def _delete(self, upload: str) -> None:
        with suppress(ProviderFault), self._asking(self._no_service()):
            self._client.files.delete(upload, **self._keywords())

    def find(self, name: str, calls: Collection[str], since: float, others: Collection[str]) -> str | None:
        with self._asking(self._no_service()):
            for batch in self._batches.list(limit=PAGE_SIZE, **self._keywords()):
                if (batch.metadata or {}).get(_NAME) == name and batch.id not in others:
                    return _id_of(batch)
                if batch.created_at < since - CLOCKS_DIFFER_BY:  # The newest come first.
                    break
        return None

    def state(self, batch: str) -> BatchState:
        with self._asking(self._unknown(batch)):
            found = self._batches.retrieve(batch, **self._keywords())
            if has_ended := found.status in _ENDED:
                self._delete(found.input_file_id)
            is_turned_down = found.status == "failed" and not found.output_file_id
            return BatchState(has_ended, _completed(found), self._why_failed(found) if is_turned_down else None)

    def _why_failed(self, batch: Any) -> ProviderFault:
        errors = [error.to_dict() for error in (batch.errors and batch.errors.data) or ()]
        if not errors:
            return ProviderFault("transient", f"{self._route.provider} failed the batch {batch.id}, with no reason.")
        status = 429 if errors[0].get("code") == "token_limit_exceeded" else 400
        return self._refusal(status, {"error": errors[0]}, {})

    def replies(self, batch: str) -> Iterator[BatchReply]:
        with self._asking(self._unknown(batch)):
            found = self._batches.retrieve(batch, **self._keywords())
            if found.status not in _ENDED:
                raise ProviderFault("transient", f"The batch {batch} has not ended.")
            files = [(found.output_file_id, _completed(found)), (found.error_file_id, 0)]
        for file, at_least in files:
            if file:
                yield from self._results(batch, f"/files/{quote(file, safe='')}/content", at_least, _reply_in)
            elif at_least:
                raise self._gone(batch)


class OpenAIChatBatches(OpenAIBatches):
    endpoint = "/v1/chat/completions"


def _id_of(created: Any) -> str:
    if not isinstance(created.id, str):
        raise TypeError("it has no id")
    return created.id


def _completed(batch: Any) -> int:
    return int(batch.request_counts.completed) if batch.request_counts else 0


def _reply_in(line: dict[str, Any]) -> BatchReply:
    call, error = line["custom_id"], line.get("error") or {}
    if response := line.get("response"):
        return reply_of(call, int(response["status_code"]), response.get("body") or {"error": error})
    if (code := str(error.get("code"))) in _NEVER_RUN:
        return never_run(call, _NEVER_RUN[code])
    return reply_of(call, 400 if code.startswith("invalid") else 500, {"error": error})
