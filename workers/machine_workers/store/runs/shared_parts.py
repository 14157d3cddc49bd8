"""A stored run names its images by hash, so that all the trials of a case share one copy."""

import hashlib
import re

from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import blobs

# Quotes inside a JSON string are escaped, so these match parts and never a message's text.
_URL = r'(?<=\{"type":"image","url":")'
_INLINE = re.compile(_URL + r'data:[^"\\]*(?=")')
_NAMED = re.compile(_URL + r'stored-image:([0-9a-f]{64})(?=")')


def split(body: str) -> tuple[str, dict[str, bytes]]:
    """A run's JSON without its images, and those by hash."""
    images: dict[str, bytes] = {}

    def name(found: re.Match[str]) -> str:
        digest = hashlib.sha256(url := found[0].encode()).hexdigest()
        images[digest] = url
        return f"stored-image:{digest}"

    return (_INLINE.sub(name, body) if '"url":"data:' in body else body), images


def joined(tx: Transaction, body: str) -> str:
    if '"url":"stored-image:' not in body:
        return body
    return _NAMED.sub(lambda found: blobs.get(tx, found[1]).decode(), body)
