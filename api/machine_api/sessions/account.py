"""A session's model calls, stored runs and grading go through the service, all under one budget."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from machine_api.client import Client
from machine_api.options import JobOptions
from machine_api.service.records import Balance, RunDetail
from machine_api.service.runs import OutsideRun, OutsideStep
from machine_api.service.sessions import ModelCall, SessionGrading, SessionRequest
from machine_core.definition.loading import Loaded
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.jobs.grade import GradeSpec
from machine_core.models import metered
from machine_core.models.prompt import Delta, OnDelta, Prompt, StreamingModel
from machine_core.models.route import Route
from machine_core.records.errors import BudgetSpent, MachineError, describe
from machine_core.records.faults import BUDGET_CODES, Defer, Interruption, PauseJob, ProviderFault
from machine_core.records.messages import AssistantMessage, Message, ModelRequest
from machine_core.records.run import Run, Stopwatch
from machine_core.run.recording import Entry
from machine_workers.store.scheduling.sessions import Process

STOPPED = "It was stopped before it ended."


class SessionAccount:
    def __init__(self, client: Client, machines: Sequence[Loaded], options: JobOptions) -> None:
        self.client = client
        self.speakers = [client.upload(loaded) for loaded in machines]
        self.options = client.model_options(options.models)
        request = SessionRequest(
            project=client.workspace.project,
            machines=self.speakers,
            options=self.options,
            budget=client.budget(options),
        )
        self._opened = client.service.sessions.open(request)
        self.id = self._opened.session
        self.unmapped_names: dict[str, str] = {}
        for speaker in () if client.settings.url else self._opened.routes.values():
            for route in speaker.with_mapped:
                route.sender.download(route.model)

    def route(self, machine: Manifest) -> Route:
        return self._opened.routes[machine.name]

    def version(self, machine: Manifest) -> str:
        return self._opened.versions[machine.name]

    def balance(self) -> Balance:
        return self.client.service.sessions.balance(self.id)

    def grade(self, machine: Manifest, run: str) -> RunDetail:
        """Return the run with its new scorecard first, which names any criterion that could not be graded."""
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


class SessionRecorder:
    """This is both the `Recorder` and the `Models` of a run that is made here and stored through the service."""

    blob: Callable[[str], bytes] | None = None  # Such a run is never resumed.

    def __init__(self, account: SessionAccount, on_event: Callable[[Machine, Delta | Message], None]) -> None:
        self.routes: Sequence[Route] = [account.route(speaker) for speaker in account.speakers]
        self.stored: list[RunDetail] = []  # Each side has a run of its own at the end.
        self._account = account
        self._on_event = on_event
        self._runs = account.client.service.runs
        self._project = account.client.workspace.project
        self._speaking = threading.Lock()
        self._stored_whole_at = 0  # This is the number of the entry at which that was last done.

    def model(self, speaker: Machine, route: Route, run: Run, clock: Stopwatch) -> StreamingModel:
        account, show = self._account, partial(self._on_event, speaker)
        return _RelayedModel(account, speaker, route, run, clock, show, self._speaking)

    def first_unmapped(self, speaker: Machine, name: str) -> str:
        return self._account.unmapped_names.setdefault(speaker.name, name)

    def hear(self, speaker: Machine, message: Message) -> None:
        self._on_event(speaker, message)

    @contextmanager
    def recording(self, new: Run) -> Iterator[Run]:
        new.version = self._account.version(self._account.speakers[0])
        try:
            yield new
        except BaseException as error:
            is_fault = isinstance(error, ProviderFault | PauseJob | Defer)  # No job is here to pause, or to try again.
            is_stop = isinstance(error, KeyboardInterrupt | Interruption)
            self.cut_short(new, str(error) if is_fault else STOPPED if is_stop else describe(error))
            if is_fault:
                raise MachineError(str(error)) from None
            raise
        finally:
            for side, speaker in zip(new.sides, self._account.speakers, strict=True):
                run = side.model_copy(update={"version": self._account.version(speaker), "snapshot": speaker.snapshot})
                summary = self._runs.put(OutsideRun(project=self._project, run=run))
                self.stored.append(RunDetail(summary=summary, run=run, scorecards=[], feedback=[]))

    def cut_short(self, run: Run, reason: str) -> None:
        for side in run.sides:
            side.error = reason

    def add(self, run: Run, entry: Entry) -> None:
        made_by, tier = Process.this(), self._account.options.tier
        if number := entry.number - self._stored_whole_at:
            step = OutsideStep(
                number=number, step=entry.step, made_by=made_by, is_summary_due=entry.is_summary_due, tier=tier
            )
            if self._runs.add_step(run.id, step):
                return
        self._runs.put(OutsideRun(project=self._project, run=run, made_by=made_by, tier=tier))
        self._stored_whole_at = entry.number


@dataclass(frozen=True)
class _RelayedModel:
    """This streams each call through the service, and keeps its requests on the run, by the run's clock."""

    account: SessionAccount
    machine: Machine
    route: Route
    run: Run
    clock: Stopwatch
    show: OnDelta
    speaking: threading.Lock  # Of an agent's calls in flight, only one at a time shows the person its words.

    def complete(self, prompt: Prompt, on_delta: OnDelta | None = None) -> AssistantMessage:
        started, is_shown = self.clock(), self.speaking.acquire(blocking=False)

        def hear(delta: Delta) -> None:
            if on_delta:
                on_delta(delta)
            if is_shown and delta.kind != "event":
                self.show(delta)

        try:
            answer = self.account.client.service.relay.stream(self._call(prompt), hear)
        except (Interruption, KeyboardInterrupt):
            self.run.note_request(self._stopped(prompt, started))
            raise
        finally:
            if is_shown:
                self.speaking.release()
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

    def _call(self, prompt: Prompt) -> ModelCall:
        account, machine, options = self.account, self.machine, self.account.options
        place, speaker = next((at, one) for at, one in enumerate(account.speakers) if one.name == machine.name)
        return ModelCall(
            machine=machine.name,
            model=machine.model,
            prompt=prompt,
            options=options.without_map() if place else options,
            models=speaker.models,
            asked=next((name for name, one in account.route(speaker).mapped.items() if one is self.route), None),
            session=account.id,
        )

    def _stopped(self, prompt: Prompt, started: float) -> ModelRequest:
        """We hung up before the service could say what it charged, which is the call's worst case."""
        route = self.route
        with self.account.client.keys.in_use():  # an address among them may decide the wire format
            written = prompt.written
            size = len(json.dumps(written.body) if written else route.sender.encode(route, prompt, stream=True))
        cost = route.worst_case(size, prompt.max_output_tokens) or 0
        return ModelRequest(
            model=route.name,
            started=started,
            ended=self.clock(),
            cost=cost,
            estimated=cost > 0,
            error=str(metered.STOPPED),
        )
