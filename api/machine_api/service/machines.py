"""Snapshots and cases."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.definition.snapshot import Snapshot
from machine_core.records.base import Record
from machine_core.records.case import Case
from machine_core.records.case_set import CaseSet
from machine_core.records.ids import Digest
from machine_core.records.limits import MAX_CASES
from machine_workers.store.versions import snapshots


class Cases(Record):
    cases: list[Case] = Field(min_length=1, max_length=MAX_CASES)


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
        """A machine's files."""
        with self.backend.database.read() as tx:
            return snapshots.get_snapshot(tx, hash)

    @endpoint("POST", "/case-sets", "member")
    def put_cases(self, cases: Cases) -> CaseSet:
        """Store cases, for jobs to name by their hash."""
        with self.backend.database.write(locked=False) as tx:
            return snapshots.put_cases(tx, cases.cases)
