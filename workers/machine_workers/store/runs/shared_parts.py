"""A stored run names its images and its large inputs by hash, so that all the trials of a case share one copy."""

import hashlib
import re
from collections.abc import Iterator
from itertools import takewhile

from pydantic_core import to_json

from machine_core.records.run import Run
from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import blobs

MARK = "\x01"  # JSON holds no bare control character
_NAME = re.compile(MARK + "([0-9a-f]{64})")
_IMAGE = re.compile(r'(?<=\{"type":"image","url":")data:[^"\\]*(?=")')
_LARGE = 16_384  # bytes. Less is not worth its own rows.


def split(body: str, run: Run | None = None) -> tuple[str, dict[str, bytes]]:
    """The JSON of a run, or of a step, without those parts; and the parts by hash."""
    parts: dict[str, bytes] = {}

    def name(part: bytes) -> str:
        digest = hashlib.sha256(MARK.encode() + part).hexdigest()  # never a sandbox file's, which is let go sooner
        parts[digest] = part
        return MARK + digest

    for part in _large_inputs(run) if run and len(body) >= _LARGE else ():
        if (text := part.decode()) in body:
            body = body.replace(text, name(part))
    return (_IMAGE.sub(lambda found: name(found[0].encode()), body) if '"url":"data:' in body else body), parts


def _large_inputs(run: Run) -> Iterator[bytes]:
    opening = (message.text for message in takewhile(lambda message: message.role != "assistant", run.messages))
    for value in (run.files, run.metadata, run.expected, run.input, *opening):
        if len(encoded := to_json(value, fallback=str)) >= _LARGE:
            yield encoded


def joined(tx: Transaction, body: str) -> str:
    return _NAME.sub(lambda found: blobs.get(tx, found[1]).decode(), body) if MARK in body else body
