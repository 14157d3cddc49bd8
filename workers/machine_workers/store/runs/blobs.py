"""Bytes, each stored once under its hash, for as long as some run names them."""

from collections.abc import Collection, Mapping

from sqlalchemy import exists, select

from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import blobs, run_blobs

_STORED = select(blobs.c.hash).where(one_of(blobs.c.hash, "hashes"))
_DROP_UNUSED = blobs.delete().where(one_of(blobs.c.hash, "hashes"), ~exists().where(run_blobs.c.hash == blobs.c.hash))


def put(tx: Transaction, run: str, contents: Mapping[str, bytes]) -> None:
    """Under the writers' lock, as is `release`, so that none is dropped between being found and being named."""
    if not contents:
        return
    for digest in contents.keys() - set(tx.run(_STORED, hashes=list(contents)).scalars()):
        tx.run(blobs.insert(), hash=digest, content=contents[digest])
    named = set(tx.run(select(run_blobs.c.hash).where(run_blobs.c.run == run)).scalars())
    tx.insert(run_blobs, [{"run": run, "hash": digest} for digest in contents.keys() - named])


def get(tx: Transaction, digest: str) -> bytes:
    return bytes(tx.run(select(blobs.c.content).where(blobs.c.hash == digest)).scalar_one())


def release(tx: Transaction, run: str, hashes: Collection[str]) -> None:
    if hashes:
        tx.run(
            run_blobs.delete().where(run_blobs.c.run == run, one_of(run_blobs.c.hash, "hashes")), hashes=list(hashes)
        )
        tx.run(_DROP_UNUSED, hashes=list(hashes))


def release_all(tx: Transaction, runs: Collection[str]) -> None:
    named = tx.run(run_blobs.delete().where(run_blobs.c.run.in_(runs)).returning(run_blobs.c.hash)).scalars().all()
    tx.run(_DROP_UNUSED, hashes=list(named))
