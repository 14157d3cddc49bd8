"""These operations store the snapshots and the cases that jobs name by their hashes."""

from collections.abc import Sequence
from typing import Any, cast

from pydantic import Field, SerializerFunctionWrapHandler, field_serializer

from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.snapshot import Snapshot
from machine_core.records.base import Digest, Record
from machine_core.records.case import Case, CaseSet
from machine_core.records.limits import MAX_CASES
from machine_workers.store.versions import snapshots


class Cases(Record):
    cases: list[Case] = Field(min_length=1, max_length=MAX_CASES)

    @classmethod
    def unread(cls, cases: Sequence[Case]) -> "Cases":
        """Validating them again would bring them all into memory, which a backend in this process need not do."""
        return (
            cls.model_construct(cases=cast(list[Case], cases))
            if 1 <= len(cases) <= MAX_CASES
            else cls(cases=list(cases))
        )

    @field_serializer("cases", mode="wrap")
    def _as_list(self, cases: Sequence[Case], write: SerializerFunctionWrapHandler) -> Any:
        return write(list(cases))


class Stored(Record):
    hash: Digest


class Machines(Resource):
    @endpoint("POST", "/snapshots", "member")
    def put_snapshot(self, snapshot: Snapshot) -> Stored:
        """Store a machine's files. The server never imports them."""
        with self.backend.database.write(locked=False) as tx:
            snapshots.put_snapshot(tx, snapshot)
        return Stored(hash=snapshot.hash)

    @endpoint("GET", "/snapshots/{hash}", "viewer")
    def get_snapshot(self, hash: str) -> Snapshot:
        """Give a machine's files."""
        with self.backend.database.read() as tx:
            return snapshots.get_snapshot(tx, hash)

    @endpoint("POST", "/case-sets", "member")
    def put_cases(self, cases: Cases) -> CaseSet:
        """Store cases, for jobs to name by their hash."""
        with self.backend.database.write(locked=False) as tx:
            return snapshots.put_cases(tx, cases.cases)
