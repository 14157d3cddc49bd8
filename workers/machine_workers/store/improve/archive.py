"""Every revision of a machine's loop that any search has tried."""

import difflib
import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, func, select

from machine_core.improve.evolve.revision import Revision, RevisionDetail, with_frontier
from machine_core.records.errors import NotFound
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import revisions


def find(tx: Transaction, project: str, machine: str) -> list[Revision]:
    """Oldest first."""
    bodies = tx.run(select(revisions.c.body).where(_of(project, machine)).order_by(revisions.c.number)).scalars()
    return with_frontier([Revision.model_validate_json(body) for body in bodies])


def get(tx: Transaction, project: str, machine: str, number: int) -> Revision:
    return Revision.model_validate_json(_row(tx, project, machine, number, "body").body)


def files_of(tx: Transaction, project: str, machine: str, number: int) -> dict[str, str]:
    return dict(json.loads(_row(tx, project, machine, number, "files").files))


def scores_of(tx: Transaction, revision: Revision) -> dict[str, list[float]]:
    return dict(json.loads(_row(tx, revision.project, revision.machine, revision.number, "scores").scores))


def detail(tx: Transaction, revision: Revision) -> RevisionDetail:
    files = files_of(tx, revision.project, revision.machine, revision.number)
    before = files_of(tx, revision.project, revision.machine, revision.parent) if revision.parent else files
    return RevisionDetail(revision=revision, files=files, diff=_diff(before, files), scores=scores_of(tx, revision))


def built_by(tx: Transaction, job: str) -> Revision | None:
    body = tx.run(select(revisions.c.body).where(revisions.c.built_by == job)).scalar()
    return Revision.model_validate_json(body) if body else None


def next_number(tx: Transaction, project: str, machine: str) -> int:
    """It stays free only under the writers' lock."""
    return 1 + (tx.run(select(func.max(revisions.c.number)).where(_of(project, machine))).scalar() or 0)


def add(tx: Transaction, revision: Revision, files: Mapping[str, str], job: str) -> None:
    row = revision.model_dump(include={"project", "machine", "number"})
    row |= {"built_by": job, "body": revision.model_dump_json(), "files": json.dumps(dict(files)), "scores": "{}"}
    tx.insert(revisions, [row])


def amend(
    tx: Transaction, revision: Revision, scores: Mapping[str, list[float]] | None = None, **changes: Any
) -> Revision:
    amended = revision.model_copy(update=changes)
    values = {"body": amended.model_dump_json()} | ({} if scores is None else {"scores": json.dumps(dict(scores))})
    which = _of(revision.project, revision.machine) & (revisions.c.number == revision.number)
    tx.run(revisions.update().where(which).values(values))
    return amended


def _of(project: str, machine: str) -> ColumnElement[bool]:
    return (revisions.c.project == project) & (revisions.c.machine == machine)


def _row(tx: Transaction, project: str, machine: str, number: int, column: str) -> AnyRow:
    if row := tx.first(select(revisions.c[column]).where(_of(project, machine), revisions.c.number == number)):
        return row
    raise NotFound(f"The archive of {machine} has no r{number}. `machine archive {machine}` lists those there are.")


def _diff(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    lines: list[str] = []
    for path in sorted({*before, *after}):
        old, new = (side.get(path, "").splitlines() for side in (before, after))
        lines += difflib.unified_diff(old, new, f"a/{path}", f"b/{path}", lineterm="")
    return "".join(f"{line}\n" for line in lines)


def archives(tx: Transaction) -> list[AnyRow]:
    """Each one's `project` and `machine`, and how many `revisions` it holds."""
    whose = revisions.c["project", "machine"]
    return list(tx.all(select(*whose, func.count().label("revisions")).group_by(*whose).order_by(*whose)))
