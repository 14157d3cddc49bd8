"""Proposals made on a member's own computer, for a search that waits for them."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_core.improve.evolve.steps import Proposal
from machine_core.records.base import Record
from machine_core.records.errors import BudgetSpent, Conflict, MachineError
from machine_core.records.ids import new_id
from machine_core.records.money import Amount
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.pages import Page
from machine_workers.store.improve import proposals
from machine_workers.store.improve.proposals import WantedProposal
from machine_workers.store.ledger import ledger
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement
from machine_workers.store.scheduling import progress, results

MAX_PROPOSER_SECONDS = 86_400
_SECONDS_TO_SETTLE = 120


class Start(Record):
    seconds: float = Field(gt=0, le=MAX_PROPOSER_SECONDS, description="If nothing is handed in, it is then charged.")


class Started(Record):
    reservation: str


class HandIn(Record):
    reservation: str = Field(max_length=200)
    cost: Amount | None = Field(description="Null if the proposer reported none. All of its budget is then charged.")
    proposal: Proposal | None = Field(description="Null leaves it wanted.")


class Proposals(Resource):
    @endpoint("GET", "/jobs/{job}/wanted-proposals", "viewer")
    def wanted(self, job: str) -> Page[WantedProposal]:
        """What a search is waiting for."""
        with self.backend.database.read() as tx:
            return Page(items=proposals.wanted_proposals(tx, progress.find_row(tx, job).id))

    @endpoint("POST", "/proposals/{job}/start", "member", repeatable=False)
    def start(self, job: str, request: Start) -> Started:
        """Reserve a proposer's whole budget against the search's, the member's and the team's."""
        with self.backend.database.write() as tx:
            budget = proposals.proposal_request(tx, job).most_cost
            call = self._call(tx, job, f"{job}-{new_id()}")
            wanted = Reservation(call, budget, seconds=request.seconds + _SECONDS_TO_SETTLE)
            (refusal,) = ledger.reserve(tx, [wanted])
        if refusal and refusal.kind == "out_of_budget":
            raise BudgetSpent(refusal.reason)
        if refusal:
            raise Conflict("Calls in flight hold the budget that the proposer needs. Try again when they have ended.")
        return Started(reservation=call.call)

    @endpoint("PUT", "/proposals/{job}", "member")
    def hand_in(self, job: str, request: HandIn) -> Started:
        """Settle at the cost that the proposer reported, and store what it made. Then resume the search."""
        if not request.reservation.startswith(f"{job}-"):
            raise MachineError("That reservation was made for another proposal.")
        with self.backend.database.write() as tx:
            budget = proposals.proposal_request(tx, job).most_cost
            call = self._call(tx, job, request.reservation)
            cost = budget if request.cost is None else request.cost
            ledger.settle(tx, [Settlement(call, cost, estimated=request.cost is None)])
            if request.proposal:
                proposals.put_proposal(tx, job, request.proposal)
        return Started(reservation=call.call)

    def _call(self, tx: Transaction, job: str, call: str) -> Call:
        info = results.job_info(tx, job)
        if info.member != self.member.name:
            self.member.require("admin", f"propose for a job of {info.member}'s")
        return Call(call, info.member, info.lineage, info.machine, "outside/proposer", "proposer")
