"""Which snapshot of a machine is live."""

from sqlalchemy import select

from machine_core.definition.manifest import Manifest
from machine_core.record import Record
from machine_workers.store.database import AnyRow, Transaction
from machine_workers.store.tables import machines, versions


class Version(Record):
    project: str
    machine: str
    number: int
    live: bool
    manifest: Manifest
    member: str
    created_at: float


_VERSIONS = select(versions, (machines.c.live == versions.c.number).label("live")).join_from(
    versions, machines, (machines.c.project == versions.c.project) & (machines.c.name == versions.c.machine)
)


def ensure_first(tx: Transaction, project: str, manifest: Manifest, member: str) -> None:
    """A machine that has no version gets v1 from its files."""
    if tx.insert_new(machines, {"project": project, "name": manifest.name, "live": 1}):
        row = {
            "project": project,
            "machine": manifest.name,
            "number": 1,
            "snapshot": manifest.snapshot,
            "manifest": manifest.model_dump_json(),
            "member": member,
            "created_at": tx.now,
        }
        tx.insert(versions, [row])


def label(tx: Transaction, project: str, manifest: Manifest) -> str:
    """`v3` for a version's own snapshot, else the live version with `+edits`."""
    rows = tx.all(_VERSIONS.where(versions.c.project == project, versions.c.machine == manifest.name))
    if same := [(row.live, row.number) for row in rows if row.snapshot == manifest.snapshot]:
        return f"v{max(same)[1]}"
    return next((f"v{row.number}+edits" for row in rows if row.live), "")


def history(tx: Transaction, project: str | None = None, machine: str | None = None) -> list[Version]:
    """Newest first."""
    query = _VERSIONS.order_by(versions.c.project, versions.c.machine, versions.c.number.desc())
    if project:
        query = query.where(versions.c.project == project)
    if machine:
        query = query.where(versions.c.machine == machine)
    return [_version(row) for row in tx.all(query)]


def _version(row: AnyRow) -> Version:
    return Version(**{**row._mapping, "manifest": Manifest.model_validate_json(row.manifest)})
