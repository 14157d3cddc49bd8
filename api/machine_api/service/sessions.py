"""A session makes runs on a member's own computer. Its model calls are made here, on the server's keys and ledger."""

from contextlib import suppress

from pydantic import Field

from machine_api.service.batching import require_no_batches
from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.jobs import EMBEDDED_CONCURRENCY
from machine_api.service.pricing import choose_routing, require_callable
from machine_core.agents.harnesses import missing_for
from machine_core.definition.config import ProjectName
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MachineName
from machine_core.jobs.grade import GradeSpec
from machine_core.models.flex import seconds_for_a_call
from machine_core.models.options import ModelOptions, Name
from machine_core.models.prices import Price
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.errors import BudgetSpent
from machine_core.records.faults import Defer, FaultKind, OutOfBudget, PauseJob, ProviderFault, ReasonCode
from machine_core.records.messages import AssistantMessage, ModelRequest
from machine_core.records.money import NANOS_PER_DOLLAR, Amount
from machine_core.records.run import Stopwatch
from machine_workers.runtime.meter import LedgerMeter, Payer
from machine_workers.store.database.connection import Transaction
from machine_workers.store.ledger import accounts
from machine_workers.store.ledger.accounts import Balance
from machine_workers.store.scheduling import progress, sessions
from machine_workers.store.scheduling.jobs import JobSettings
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.versions import snapshots, versions

_SECONDS_TO_SETTLE = 60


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

        def speakers(routing: Routing) -> list[Route]:
            first, *others = request.machines
            return [first.route(routing), *(other.route(routing.without_map()) for other in others)]

        def routes(routing: Routing) -> list[Route]:
            return [route for speaker in speakers(routing) for route in speaker.with_mapped]

        chosen = speakers(routing := choose_routing(self, request.options, routes))
        with self.backend.database.write() as tx:
            session = sessions.begin(tx, request.budget)
            require_payable(self, tx, routes(routing), session)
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
        with self.backend.handing_over() as runner, self.backend.database.write() as tx:
            job_settings = JobSettings(request.project, self.member.name, routing, EMBEDDED_CONCURRENCY, runner)
            snapshots.require_uploaded(tx, spec)
            require_payable(self, tx, spec.routes(routing), session)
            return progress.get(tx, sessions.submit(tx, session, spec, job_settings))


def require_payable(resource: Resource, tx: Transaction, routes: list[Route], session: str | None) -> None:
    require_no_batches(routes)
    above = [*accounts.load(tx, accounts.scopes_above(resource.member.name, "")).values()]
    if session is not None:
        above.append(sessions.account(tx, session))
    require_callable(resource, routes, above)


class ModelCall(Record):
    machine: MachineName = Field(description="Which machine the ledger books it to.")
    model: Name
    prompt: Prompt
    options: ModelOptions = Field(default_factory=ModelOptions)
    models: dict[Name, Name] = Field(default_factory=dict, max_length=1000, description="The machine's own map.")
    asked: Name | None = Field(None, description="The mapped name to call, in place of `model`.")
    session: str | None = Field(None, max_length=64, description="Whose budget it counts against too.")


class Fault(Record):
    kind: FaultKind
    message: str
    code: ReasonCode | None = Field(None, description="Why a job would pause for it.")


class ModelAnswer(Record):
    """This holds a reply, or else the provider's fault."""

    harness: str
    model: str
    reply: AssistantMessage | None = None
    fault: Fault | None = None
    requests: list[ModelRequest] = Field(description="Every request made, with retries, timed from the call's start.")


class NamedModel(Record):
    model: Name
    options: ModelOptions = Field(default_factory=ModelOptions)


class ModelFacts(Record):
    model: str
    format: str = Field(description="The name of its wire format.")
    price: Price | None
    shutdown_date: str | None = Field(description="As YYYY-MM-DD, if its provider has announced one.")


class Relay(Resource):
    @endpoint("POST", "/model-facts", "member")
    def facts(self, named: NamedModel) -> ModelFacts:
        """Say how a model would be called and priced, and ask its provider when it shuts down. This costs nothing."""
        route = choose_routing(self, named.options, lambda one: [one.agent(named.model)]).agent(named.model)
        provider, shutdown_date = self.backend.host.provider_of(route), None
        if not missing_for(route):
            with suppress(ProviderFault):
                shutdown_date = provider.shutdown_date(route)
        return ModelFacts(
            model=route.name, format=provider.format_name(route), price=route.price, shutdown_date=shutdown_date
        )

    @endpoint("POST", "/model-calls", "member", repeatable=False)
    def complete(self, call: ModelCall) -> ModelAnswer:
        """Make one metered call, within the member's and the team's budgets and the rate limits."""
        return self._relay(call, None)

    @endpoint("POST", "/model-calls/stream", "member", repeatable=False)
    def stream(self, call: ModelCall, on_delta: OnDelta) -> ModelAnswer:
        """Do the same in server-sent events: each `delta`, then the `result`, or an error's `status` and `detail`.

        Hanging up stops the reply, which is then charged as an estimate.
        """
        return self._relay(call, on_delta)

    def _relay(self, call: ModelCall, on_delta: OnDelta | None) -> ModelAnswer:
        routing = choose_routing(self, call.options, lambda one: one.speaker(call.model, call.models).with_mapped)
        route = routing.speaker(call.model, call.models)
        route = route.mapped.get(call.asked or "", route)
        with self.backend.database.read() as tx:
            require_payable(self, tx, [route], call.session)

        host = self.backend.host
        seconds = seconds_for_a_call(route.tier, host.settings.call_timeout) + _SECONDS_TO_SETTLE
        meter = LedgerMeter(host, Payer(self.member.name, call.machine, call.session or ""), seconds=seconds)
        requests: list[ModelRequest] = []
        reply = fault = None
        try:
            reply = host.model(route, meter, Stopwatch(), requests.append).complete(call.prompt, on_delta)
        except OutOfBudget as refusal:
            raise BudgetSpent(str(refusal)) from None
        except ProviderFault as error:
            fault = Fault(kind=error.kind, message=str(error))
        except PauseJob as error:
            fault = Fault(kind="blocked", message=str(error), code=error.code)
        except Defer as error:
            fault = Fault(kind="busy", message=str(error))
        return ModelAnswer(harness=route.provider, model=route.name, reply=reply, fault=fault, requests=requests)
