"""A rollout's token ids go in a blob for each reply, less what its prompt shares with the reply before."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from operator import eq
from typing import Self

import zstandard

from machine_core.records.messages import SampledTokens, token_data
from machine_core.records.run import Run
from machine_workers.store.database.connection import Transaction
from machine_workers.store.runs import blobs


class _Stored(SampledTokens):
    follows: str | None  # the blob of an earlier turn
    kept: int  # how many of that turn's tokens come before `prompt`


@dataclass(frozen=True)
class TokenBlob:
    run: str
    hash: str
    content: bytes
    tokens: list[int]

    @classmethod
    def of(cls, run: str, turn: SampledTokens, before: "TokenBlob | None") -> Self:
        kept = sum(takewhile(bool, map(eq, before.tokens, turn.prompt))) if before else 0
        fields = {**dict(turn), "prompt": turn.prompt[kept:]}
        stored = _Stored(**fields, follows=before.hash if before else None, kept=kept)
        content = zstandard.compress(stored.model_dump_json().encode())
        return cls(run, hashlib.sha256(content).hexdigest(), content, turn.prompt + turn.sampled)


def add(tx: Transaction, batch: Sequence[TokenBlob]) -> list[None]:
    for blob in batch:
        blobs.put(tx, blob.run, {blob.hash: blob.content})
    return [None] * len(batch)


def of_run(tx: Transaction, run: Run) -> Iterator[SampledTokens]:
    @cache
    def turn(digest: str) -> SampledTokens:
        stored = _Stored.model_validate_json(zstandard.decompress(blobs.get(tx, digest)))
        before = turn(stored.follows).prompt + turn(stored.follows).sampled if stored.follows else []
        return stored.model_copy(update={"prompt": before[: stored.kept] + stored.prompt})

    return (turn(data["blob"]) for data in map(token_data, run.replies) if data)
