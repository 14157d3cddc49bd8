"""Model calls made for a member, on the server's keys and its ledger."""

from pydantic import Field

from machine_api.service.endpoints import Resource, endpoint
from machine_api.service.pricing import choose_routing
from machine_api.service.sessions import require_payable
from machine_core.definition.snapshot import MachineName
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.routing import ModelOptions, Name
from machine_core.records.base import Record
from machine_core.records.errors import BudgetSpent
from machine_core.records.faults import FaultKind, ProviderFault
from machine_core.records.interruptions import Defer, OutOfBudget, PauseJob
from machine_core.records.messages import AssistantMessage, ModelRequest
from machine_core.records.stopwatch import Stopwatch
from machine_workers.runtime.meter import LedgerMeter, Payer

_SECONDS_TO_SETTLE = 60


class ModelCall(Record):
    machine: MachineName = Field(description="Which machine the ledger books it to.")
    model: Name
    prompt: Prompt
    options: ModelOptions = Field(default_factory=ModelOptions)
    session: str | None = Field(None, max_length=64, description="Whose budget it counts against too.")


class Fault(Record):
    kind: FaultKind
    message: str


class ModelAnswer(Record):
    """This holds a reply, or else the provider's fault."""

    harness: str
    model: str
    reply: AssistantMessage | None = None
    fault: Fault | None = None
    requests: list[ModelRequest] = Field(description="Every request made, with retries, timed from the call's start.")


class Relay(Resource):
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
        route = choose_routing(self, call.options, lambda routing: [routing.agent(call.model)]).agent(call.model)
        with self.backend.database.read() as tx:
            require_payable(self, tx, [route], call.session)

        host = self.backend.host
        seconds = host.settings.call_timeout + _SECONDS_TO_SETTLE
        meter = LedgerMeter(host.batches, Payer(self.member.name, call.machine, call.session or ""), seconds=seconds)
        requests: list[ModelRequest] = []
        reply = fault = None
        try:
            reply = host.model(route, meter, Stopwatch(), requests.append).complete(call.prompt, on_delta)
        except OutOfBudget as refusal:
            raise BudgetSpent(str(refusal)) from None
        except ProviderFault as error:
            fault = Fault(kind=error.kind, message=str(error))
        except (PauseJob, Defer) as error:
            fault = Fault(kind="busy" if isinstance(error, Defer) else "blocked", message=str(error))
        return ModelAnswer(harness=route.provider, model=route.name, reply=reply, fault=fault, requests=requests)
