"""What outside proposers owe a search, and what they have handed in."""

from sqlalchemy import select

from machine_core.improve.evolve.steps import Proposal, ProposalRequest
from machine_core.records.base import Record
from machine_core.records.errors import NotFound
from machine_core.records.text import excerpt
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.tables import jobs, proposals

_IS_ONE = jobs.c.kind == "outside_proposal"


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
