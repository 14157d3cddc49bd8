"""The archive holds every revision of a machine's loop that a search has tried, and what outside proposers hand in."""

import difflib
import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, func, select

from machine_core.improve.evolve.revision import Revision, RevisionDetail, RevisionProblem, with_frontier
from machine_core.improve.evolve.steps import Proposal, ProposalRequest
from machine_core.jobs.spec import JobInfo
from machine_core.records.base import Record
from machine_core.records.errors import NotFound
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import AnyRow, Transaction
from machine_workers.store.database.tables import jobs, proposals, revisions

_IS_ONE = jobs.c.kind == "outside_proposal"


def find(tx: Transaction, project: str, machine: str) -> list[Revision]:
    """The oldest comes first."""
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


def register(tx: Transaction, job: JobInfo, revision: Revision, files: Mapping[str, str]) -> Revision:
    """Give a revision the next number, which needs the writers' lock. A job that asks twice adds it once."""
    if body := tx.run(select(revisions.c.body).where(revisions.c.built_by == job.id)).scalar():
        return Revision.model_validate_json(body)
    earlier = find(tx, job.project, job.machine)
    changes: dict[str, Any] = {"number": earlier[-1].number + 1 if earlier else 1, "created_at": tx.now}
    if twin := {one.snapshot: one for one in earlier if one.snapshot and one.job == job.root}.get(
        revision.snapshot or ""
    ):
        problem = RevisionProblem(kind="duplicate", text=f"It is the same as {twin.name}.")
        changes |= {"snapshot": None, "problem": problem}
    add(tx, revision := revision.model_copy(update=changes), files, job.id)
    return revision


def add(tx: Transaction, revision: Revision, files: Mapping[str, str], job: str) -> None:
    row = revision.model_dump(include={"project", "machine", "number"})
    row |= {"built_by": job, "body": revision.model_dump_json(), "files": json.dumps(dict(files)), "scores": "{}"}
    tx.insert(revisions, [row])


def amend(tx: Transaction, /, job: JobInfo, number: int, **changes: Any) -> Revision:
    """Change some of a revision's fields, or its `scores` on each case."""
    scores = {"scores": json.dumps(changes.pop("scores"))} if "scores" in changes else {}
    amended = get(tx, job.project, job.machine, number).model_copy(update=changes)
    which = _of(job.project, job.machine), revisions.c.number == number
    tx.run(revisions.update().where(*which).values(body=amended.model_dump_json(), **scores))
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
    """Give each one's `project` and `machine`, and how many `revisions` it holds."""
    whose = revisions.c["project", "machine"]
    return list(tx.all(select(*whose, func.count().label("revisions")).group_by(*whose).order_by(*whose)))


class WantedProposal(Record):
    job: str
    spec: ProposalRequest


def wanted_proposals(tx: Transaction, search: str) -> list[WantedProposal]:
    open_ones = select(*jobs.c["id", "spec"]).where(_IS_ONE, jobs.c.root == search).order_by(jobs.c.key)
    rows = tx.all(open_ones.where(jobs.c.id.not_in(select(proposals.c.job))))
    return [WantedProposal(job=row.id, spec=ProposalRequest.model_validate_json(row.spec)) for row in rows]


def proposal_request(tx: Transaction, job: str) -> ProposalRequest:
    if row := tx.first(select(jobs.c.spec).where(_IS_ONE, jobs.c.id == job)):
        return ProposalRequest.model_validate_json(row.spec)
    raise NotFound(f"No search waits for a proposal {excerpt(job)!r}.")


def put_proposal(tx: Transaction, job: str, proposal: Proposal) -> None:
    """The first one stands."""
    tx.insert_new(proposals, {"job": job, "body": proposal.model_dump_json()})


def get_proposal(tx: Transaction, job: str) -> Proposal | None:
    body = tx.run(select(proposals.c.body).where(proposals.c.job == job)).scalar()
    return Proposal.model_validate_json(body) if body else None
