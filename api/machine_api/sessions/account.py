"""A session's dealings with the service: model calls, stored runs and grading, all under one budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from machine_api.client import Client
from machine_api.options import JobOptions
from machine_api.service.records import Balance, RunDetail
from machine_api.service.relay import ModelCall
from machine_api.service.runs import OutsideRun
from machine_api.service.sessions import SessionGrading, SessionRequest
from machine_core.definition.loading import Loaded
from machine_core.definition.manifest import Manifest
from machine_core.jobs.grade import GradeSpec
from machine_core.models.metered import STOPPED
from machine_core.models.prompt import OnDelta, Prompt
from machine_core.models.routing import Route
from machine_core.records.errors import BudgetSpent, MachineError
from machine_core.records.faults import BUDGET_CODES, ProviderFault
from machine_core.records.interruptions import Interruption
from machine_core.records.messages import AssistantMessage, ModelRequest
from machine_core.records.run import Run
from machine_core.records.stopwatch import Stopwatch


class SessionAccount:
    def __init__(self, client: Client, machines: Sequence[Loaded], options: JobOptions) -> None:
        self.client = client
        self.options = client.model_options(options.models)
        request = SessionRequest(
            project=client.workspace.project,
            machines=[client.upload(loaded) for loaded in machines],
            options=self.options,
            budget=client.budget(options),
        )
        self._opened = client.service.sessions.open(request)
        self.id = self._opened.session
        for route in () if client.settings.url else self._opened.routes.values():
            route.sender.download(route.model)

    def route(self, machine: Manifest) -> Route:
        return self._opened.routes[machine.name]

    def version(self, machine: Manifest) -> str:
        return self._opened.versions[machine.name]

    def balance(self) -> Balance:
        return self.client.service.sessions.balance(self.id)

    def new_run(self, machine: Manifest, text: str) -> Run:
        route = self.route(machine)
        return Run(
            machine=machine.name,
            version=self.version(machine),
            snapshot=machine.snapshot,
            harness=route.harness,
            model=route.name,
            input=text,
        )

    def store(self, run: Run) -> RunDetail:
        summary = self.client.service.runs.put(OutsideRun(project=self.client.workspace.project, run=run))
        return RunDetail(summary=summary, run=run, scorecards=[], feedback=[])

    def grade(self, machine: Manifest, run: str) -> RunDetail:
        """The run with its new scorecard first, which names any criterion that could not be graded."""
        service = self.client.service
        spec = GradeSpec(machine=machine, runs=[run])
        request = SessionGrading(project=self.client.workspace.project, spec=spec, options=self.options)
        job = service.sessions.grade(self.id, request)
        try:
            job = self.client.wait(job.job)
        finally:
            if job.status in ("running", "paused"):  # nobody would come back for it
                service.jobs.cancel(job.job)
        if job.status != "done":
            kind = BudgetSpent if job.reason_code in BUDGET_CODES else MachineError
            raise kind(f"Run {run} was not graded. {job.reason}")
        detail = service.runs.get(run)
        if not detail.scorecards:
            raise MachineError(
                f"Run {run} was not graded. {' '.join(service.jobs.result(job.job).parsed().error_causes)}"
            )
        return detail


@dataclass(frozen=True)
class RelayedModel:
    """Streams each call through the service, and keeps its requests on the run, by the run's clock."""

    account: SessionAccount
    machine: Manifest
    run: Run
    clock: Stopwatch
    on_delta: OnDelta

    def complete(self, prompt: Prompt) -> AssistantMessage:
        account, machine, started = self.account, self.machine, self.clock()
        call = ModelCall(
            machine=machine.name, model=machine.model, prompt=prompt, options=account.options, session=account.id
        )
        try:
            answer = account.client.service.relay.stream(call, self.on_delta)
        except (Interruption, KeyboardInterrupt):
            self.run.note_request(self._stopped(prompt, started))
            raise
        requests = [
            request.model_copy(update={"started": started + request.started, "ended": started + request.ended})
            for request in answer.requests
        ]
        for request in requests:
            self.run.note_request(request)
        if answer.fault:
            raise ProviderFault(answer.fault.kind, answer.fault.message)
        assert answer.reply
        return answer.reply.model_copy(update={"request": requests[-1]})

    def _stopped(self, prompt: Prompt, started: float) -> ModelRequest:
        """We hung up before the service could say what it charged, which is the call's worst case."""
        route = self.account.route(self.machine)
        with self.account.client.keys.in_use():  # an address among them may decide the wire format
            size = len(route.sender.encode(route, prompt, stream=True))
        cost = route.worst_case(size, prompt.max_output_tokens) or 0
        return ModelRequest(started=started, ended=self.clock(), cost=cost, estimated=cost > 0, error=str(STOPPED))
