"""Bytes are stored once under their hash, for as long as some run names them. So a case's trials share their images."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile

from pydantic_core import to_json
from sqlalchemy import exists, select

from machine_core.records.run import Run
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import blobs, run_blobs

_STORED = select(blobs.c.hash).where(one_of(blobs.c.hash, "hashes"))
_DROP_UNUSED = blobs.delete().where(one_of(blobs.c.hash, "hashes"), ~exists().where(run_blobs.c.hash == blobs.c.hash))


PART_MARK = "\x01"  # JSON holds no bare control character
_NAME = re.compile(PART_MARK + "([0-9a-f]{64})")
_IMAGE = re.compile(r'(?<=\{"type":"image","url":")data:[^"\\]*(?=")')
_LARGE = 16_384  # bytes. Less is not worth its own rows.


def put(tx: Transaction, run: str, contents: Mapping[str, bytes]) -> None:
    """This and `release` need the writers' lock, so that no blob is dropped between being found and being named."""
    if not contents:
        return
    for digest in contents.keys() - set(tx.run(_STORED, hashes=list(contents)).scalars()):
        tx.run(blobs.insert(), hash=digest, content=contents[digest])
    named = set(tx.run(select(run_blobs.c.hash).where(run_blobs.c.run == run)).scalars())
    tx.insert(run_blobs, [{"run": run, "hash": digest} for digest in contents.keys() - named])


def get(tx: Transaction, digest: str) -> bytes:
    return bytes(tx.run(select(blobs.c.content).where(blobs.c.hash == digest)).scalar_one())


def of_run(tx: Transaction, run: str) -> dict[str, bytes]:
    named = select(blobs).join(run_blobs, run_blobs.c.hash == blobs.c.hash).where(run_blobs.c.run == run)
    return {row.hash: bytes(row.content) for row in tx.all(named)}


def release(tx: Transaction, run: str, hashes: Collection[str]) -> None:
    if hashes:
        tx.run(
            run_blobs.delete().where(run_blobs.c.run == run, one_of(run_blobs.c.hash, "hashes")), hashes=list(hashes)
        )
        tx.run(_DROP_UNUSED, hashes=list(hashes))


def release_all(tx: Transaction, runs: Collection[str]) -> None:
    named = tx.run(run_blobs.delete().where(run_blobs.c.run.in_(runs)).returning(run_blobs.c.hash)).scalars().all()
    tx.run(_DROP_UNUSED, hashes=list(named))


def split_off(body: str, run: Run | None = None) -> tuple[str, dict[str, bytes]]:
    """Give the JSON of a run or a step without its large parts, and those parts by hash."""
    parts: dict[str, bytes] = {}

    def name(part: bytes) -> str:
        digest = hashlib.sha256(PART_MARK.encode() + part).hexdigest()  # never a sandbox file's, which is let go sooner
        parts[digest] = part
        return PART_MARK + digest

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
    return _NAME.sub(lambda found: get(tx, found[1]).decode(), body) if PART_MARK in body else body
