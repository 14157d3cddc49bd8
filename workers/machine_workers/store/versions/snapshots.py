"""Each snapshot and case set is stored once, under its hash."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from sqlalchemy import select

from machine_core.definition.snapshot import Snapshot
from machine_core.jobs.spec import JobSpec
from machine_core.records.case import Case, CaseSet
from machine_core.records.errors import MachineError, NotFound, TooLarge
from machine_core.records.limits import MAX_CASE_BYTES, MAX_CASE_SET_BYTES, MIB
from machine_workers.store.database.columns import one_of
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import case_sets, cases, snapshots

_BYTES_AT_A_TIME = 2 * MIB
_CASES_AT_A_TIME = 500
_ROW_BYTES = 500  # what a row takes in memory, besides its body


def put_snapshot(tx: Transaction, snapshot: Snapshot) -> None:
    tx.insert_new(snapshots, {"hash": snapshot.hash, "body": snapshot.model_dump_json()})


def get_snapshot(tx: Transaction, hash: str) -> Snapshot:
    row = tx.first(select(snapshots.c.body).where(snapshots.c.hash == hash))
    if row is None:
        raise NotFound(f"There is no snapshot {hash}.")
    return Snapshot.model_validate_json(row.body)


def case_set_of(given: Sequence[Case], held_out: bool = False) -> CaseSet:
    digest, ids, largest, size = hashlib.sha256(), set[str](), 0, 0
    for case in given:  # Each body is made again when it is stored, since keeping them would fill the memory.
        digest.update((body := _stored(case)).encode())
        ids.add(case.id)
        largest, size = max(largest, len(body)), size + len(body)
    if len(ids) < len(given):
        raise MachineError("Two cases have the same id. Give each its own.")
    if largest > MAX_CASE_BYTES or size > MAX_CASE_SET_BYTES:
        raise TooLarge(f"A case holds at most {MAX_CASE_BYTES // MIB} MiB, and a set {MAX_CASE_SET_BYTES // MIB} MiB.")
    return CaseSet(hash=digest.hexdigest(), size=len(given), held_out=held_out)


def put_single_cases(tx: Transaction, by_hash: Mapping[str, Case]) -> None:
    """Store many sets of one case each."""
    tx.upsert(case_sets, [{"hash": hash, "size": 1} for hash in by_hash], "hash")
    tx.upsert(cases, [_row(hash, 0, case) for hash, case in by_hash.items()], "case_set", "position")


def put_cases(tx: Transaction, given: Sequence[Case], held_out: bool = False) -> CaseSet:
    case_set = case_set_of(given, held_out)
    if tx.insert_new(case_sets, {"hash": case_set.hash, "size": case_set.size}):
        for rows in _in_batches(case_set.hash, given):
            tx.insert(cases, rows)
    return case_set


def _in_batches(case_set: str, given: Sequence[Case]) -> Iterator[list[dict[str, object]]]:
    rows, size = list[dict[str, object]](), 0
    for position, case in enumerate(given):
        rows.append(row := _row(case_set, position, case))
        if (size := size + len(row["body"]) + _ROW_BYTES) >= _BYTES_AT_A_TIME:
            yield rows
            rows, size = [], 0
    yield rows


def _row(case_set: str, position: int, case: Case) -> dict[str, Any]:
    return {"case_set": case_set, "position": position, "id": case.id, "body": _stored(case)}


def _stored(case: Case) -> str:
    return case.model_dump_json(exclude_defaults=True)


def get_cases(tx: Transaction, hash: str) -> list[Case]:
    return list(each_case(tx, hash))


def each_case(tx: Transaction, hash: str) -> Iterator[Case]:
    """Read a few at a time, since a set may be hundreds of megabytes."""
    of_set = select(cases.c.body).where(cases.c.case_set == hash).order_by(cases.c.position)
    for start in count(step=_CASES_AT_A_TIME):
        bodies = tx.run(of_set.where(cases.c.position >= start).limit(_CASES_AT_A_TIME)).scalars().all()
        yield from map(Case.model_validate_json, bodies)
        if len(bodies) < _CASES_AT_A_TIME:
            return


def cases_at(tx: Transaction, hash: str, positions: Sequence[int]) -> list[Case]:
    """They come in the order given."""
    wanted = select(*cases.c["position", "body"]).where(cases.c.case_set == hash, one_of(cases.c.position, "places"))
    bodies = {row.position: row.body for row in tx.all(wanted, places=list(positions))}
    return [Case.model_validate_json(bodies[position]) for position in positions]


def require_snapshot(tx: Transaction, hash: str) -> None:
    if not tx.first(select(snapshots.c.hash).where(snapshots.c.hash == hash)):
        raise NotFound(f"There is no snapshot {hash}. Upload it first.")


def require_uploaded(tx: Transaction, spec: JobSpec) -> None:
    for manifest in spec.manifests:
        require_snapshot(tx, manifest.snapshot)
    require_cases(tx, spec)


def require_cases(tx: Transaction, spec: JobSpec) -> None:
    for case_set in spec.case_sets:
        if not tx.first(select(case_sets).where(case_sets.c.hash == case_set.hash, case_sets.c.size == case_set.size)):
            raise NotFound(f"There is no set {case_set.hash} of {case_set.size} cases. Upload it before the job.")
