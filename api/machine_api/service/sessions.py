"""Sessions: runs made on a member's own computer, under one budget here."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import EMBEDDED_CONCURRENCY
from machine_api.service.pricing import choose_routing, require_callable
from machine_core.definition.config import ProjectName
from machine_core.definition.manifest import Manifest
from machine_core.jobs.grade import GradeSpec
from machine_core.models.routing import ModelOptions, Route, Routing
from machine_core.records.base import Record
from machine_core.records.money import NANOS_PER_DOLLAR, Amount
from machine_workers.store.database.connection import Transaction
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Balance
from machine_workers.store.scheduling import progress, sessions
from machine_workers.store.scheduling.jobs import JobSettings
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.versions import snapshots, versions


class SessionRequest(Record):
    project: ProjectName
    machines: list[Manifest] = Field(min_length=1, max_length=2, description="One, or both sides of a conversation.")
    options: ModelOptions = Field(default_factory=ModelOptions)
    budget: Amount | None = Field(NANOS_PER_DOLLAR, description="In nanodollars. Null lifts the session's own limit.")


class OpenedSession(Record):
    session: str
    versions: dict[str, str] = Field(description="The label for each machine's runs.")
    routes: dict[str, Route] = Field(description="Where each machine's calls will go.")


class SessionGrading(Record):
    project: ProjectName
    spec: GradeSpec
    options: ModelOptions = Field(default_factory=ModelOptions)


class Sessions(Resource):
    @endpoint("POST", "/sessions", "member")
    def open(self, request: SessionRequest) -> OpenedSession:
        """Open an account for model calls to name. Upload the snapshots first."""

        def routes(routing: Routing) -> list[Route]:
            return [routing.agent(machine.model) for machine in request.machines]

        chosen = routes(choose_routing(self, request.options, routes))
        with self.backend.database.write() as tx:
            session = sessions.begin(tx, request.budget)
            require_payable(self, tx, chosen, session)
            for machine in request.machines:
                snapshots.get_snapshot(tx, machine.snapshot)
            labels = {machine.name: versions.label(tx, request.project, machine) for machine in request.machines}
        by_name = {machine.name: route for machine, route in zip(request.machines, chosen, strict=True)}
        return OpenedSession(session=session, versions=labels, routes=by_name)

    @endpoint("GET", "/sessions/{session}", "viewer")
    def balance(self, session: str) -> Balance:
        """Say what its model calls and its grading have cost, and what is left."""
        with self.backend.database.read() as tx:
            return sessions.account(tx, session).balance("total")

    @endpoint("POST", "/sessions/{session}/grade-jobs", "member", repeatable=False)
    def grade(self, session: str, request: SessionGrading) -> Job:
        """Start a grade job that the session pays for."""
        spec = request.spec
        routing = choose_routing(self, request.options, spec.routes)
        job_settings = JobSettings(
            request.project, self.member.name, routing, EMBEDDED_CONCURRENCY, self.backend.runner()
        )
        with self.backend.database.write() as tx:
            snapshots.require_uploaded(tx, spec)
            require_payable(self, tx, spec.routes(routing), session)
            return progress.get(tx, sessions.submit(tx, session, spec, job_settings))


def require_payable(resource: Resource, tx: Transaction, routes: list[Route], session: str | None) -> None:
    above = [*accounts.load(tx, accounts.scopes_above(resource.member.name, "")).values()]
    if session is not None:
        above.append(sessions.account(tx, session))
    require_callable(resource, routes, above)
