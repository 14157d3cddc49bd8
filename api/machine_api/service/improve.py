"""These operations serve training and searches: what there is to learn from, the archive, and outside proposals."""

from typing import Annotated

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import JobRequest
from machine_api.service.pricing import choose_routing, require_callable
from machine_core.improve.evolve.revision import Revision, RevisionDetail
from machine_core.improve.evolve.steps import Proposal
from machine_core.improve.train.examples import ScoredRun
from machine_core.improve.train.finetune import FinetuneSpec, TrainPlan
from machine_core.records.base import Digest, Record, new_id
from machine_core.records.errors import BudgetSpent, Conflict, MachineError
from machine_core.records.money import Amount
from machine_workers.store.database.connection import Transaction
from machine_workers.store.database.lookup import Cursor, Page, PageSize, offset_page
from machine_workers.store.improve import archive, checkpoints, good_runs
from machine_workers.store.improve.archive import WantedProposal
from machine_workers.store.improve.archive_folder import ArchiveFile, ArchiveFolder
from machine_workers.store.ledger import accounts, ledger
from machine_workers.store.ledger.accounts import tightest_of
from machine_workers.store.ledger.ledger import Call, Reservation, Settlement
from machine_workers.store.scheduling import progress, results

Number = Annotated[int, Field(ge=1, lt=2**31)]

MAX_PROPOSER_SECONDS = 86_400
_SECONDS_TO_SETTLE = 120


class Archive(Resource):
    @endpoint("GET", "/archive", "viewer")
    def find(
        self, project: str, machine: str, job: str | None = None, cursor: Cursor | None = None, limit: PageSize = 200
    ) -> Page[Revision]:
        """List the revisions of a machine's loop, or those of one search, oldest first."""
        with self.backend.database.read() as tx:
            found = archive.find(tx, project, machine)
        return offset_page([revision for revision in found if job in (None, revision.job)], cursor, limit)

    @endpoint("GET", "/archive-files", "viewer")
    def files(
        self,
        project: str,
        machine: str,
        held_out: Digest | None = None,
        cursor: Cursor | None = None,
        limit: PageSize = 100,
    ) -> Page[ArchiveFile]:
        """List the archive as a proposer reads it, less the revisions that were tried on any case of `held_out`."""
        with self.backend.database.read() as tx:
            return ArchiveFolder(tx, project, machine, held_out).page(cursor or 0, limit)

    @endpoint("GET", "/archive/{number}", "viewer")
    def get(self, number: Number, project: str, machine: str) -> RevisionDetail:
        """Give one revision with its files, its diff and its scores on each case."""
        with self.backend.database.read() as tx:
            marked = (revision for revision in archive.find(tx, project, machine) if revision.number == number)
            return archive.detail(tx, next(marked, None) or archive.get(tx, project, machine, number))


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
        """Say what a search is waiting for."""
        with self.backend.database.read() as tx:
            return Page(items=archive.wanted_proposals(tx, progress.find_row(tx, job).id))

    @endpoint("POST", "/proposals/{job}/start", "member", repeatable=False)
    def start(self, job: str, request: Start) -> Started:
        """Reserve a proposer's whole budget against the search's, the member's and the team's."""
        with self.backend.database.write() as tx:
            budget = archive.proposal_request(tx, job).most_cost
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
            budget = archive.proposal_request(tx, job).most_cost
            call = self._call(tx, job, request.reservation)
            cost = budget if request.cost is None else request.cost
            ledger.settle(tx, [Settlement(call, cost, estimated=request.cost is None)])
            if request.proposal:
                archive.put_proposal(tx, job, request.proposal)
        return Started(reservation=call.call)

    def _call(self, tx: Transaction, job: str, call: str) -> Call:
        info = results.job_info(tx, job)
        self.member.require_own(info.member, "propose for a job")
        return Call(call, info.member, info.lineage, info.machine, "outside/proposer", "proposer")


class Training(Resource):
    @endpoint("GET", "/good-runs", "viewer")
    def good_runs(
        self,
        project: str,
        machine: str,
        min_score: Annotated[float, Field(ge=0, le=1)] = 1,
        since: Annotated[float, Field(ge=0, le=2**35, description="In seconds since the epoch.")] = 0,
        cursor: Cursor | None = None,
    ) -> Page[ScoredRun]:
        """List runs that scored well or were marked good, newest first. None is held out, an echo, or marked bad."""
        with self.backend.database.read() as tx:
            return good_runs.find_good_runs(tx, good_runs.GoodRunFilter(project, machine, min_score, since), cursor)

    @endpoint("POST", "/training-plans", "member")
    def plan(self, request: JobRequest) -> TrainPlan:
        """Refuse a `train` or `finetune` job that could not be finished. Nothing is started."""
        from machine_core.improve.train.job import TrainSpec  # Every command imports the service, and few train.
        from machine_workers.store.improve import training_plan

        spec = request.spec
        if not isinstance(spec, TrainSpec | FinetuneSpec):
            raise MachineError("Only a train or finetune job has a training plan.")
        routing = choose_routing(self, request.options, spec.routes)
        routes = spec.routes(routing)
        with self.backend.database.read() as tx:
            base = checkpoints.trainable_base(tx, routes[0])
            above = accounts.above_a_new_job(tx, self.member.name, request.budget)
            require_callable(self, routes, above)
            if isinstance(spec, TrainSpec):
                return training_plan.plan(tx, request.project, spec, routing, above)
        training_plan.require_training_price(routes[0], base, tightest_of(above))
        # A file's tokens are counted by the worker, which has the tokenizer.
        return TrainPlan(base_model=base, based_on=0, sampling_cost=0, training_cost=None, gate_cost=0)
