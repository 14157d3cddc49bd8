"""A client joins a workspace to the service that it uses. The command line and the SDK are both written on this."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Protocol, TypeVar, cast

from machine_api.options import JobOptions, Options, QueueOptions
from machine_api.service import Service
from machine_api.service.backend import Backend
from machine_api.service.endpoints import Caller, seconds_allowed
from machine_api.service.jobs import JobRequest
from machine_api.service.machines import Cases
from machine_api.state import Address, State
from machine_core.agents.harnesses import choose_harness
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.definition.workspace import Workspace, read_keys
from machine_core.grading.expected import require_gradable
from machine_core.kinds import AnySpec
from machine_core.models.options import ModelOptions
from machine_core.models.variables import Keys
from machine_core.records.base import new_id
from machine_core.records.case import Case, CaseSet
from machine_core.records.errors import Caution, MachineError
from machine_core.records.money import Nanos, parse_budget
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.team.members import OWNER, Member

_SECONDS_BETWEEN_LOOKS, _SECONDS_WHILE_ENDING = 0.4, 0.05
_VERSIONS_KEPT = 16

T = TypeVar("T", covariant=True)

log = logging.getLogger("machine")


class Operation(Protocol[T]):
    """An operation is a request model, together with what it does."""

    def perform(self, client: "Client") -> T: ...


class Unfinished(MachineError):
    """A job came to rest paused, cancelled or failed."""

    def __init__(self, job: Job) -> None:
        state = "has errors" if job.status == "done" else "failed" if job.status == "failed" else f"is {job.status}"
        super().__init__(f"Job {job.job} {state}. {job.reason or ''}".strip())
        self.job = job


def default_options(workspace: Workspace, settings: Settings) -> ModelOptions:
    from_environment = ModelOptions(harness=settings.harness, default_judge_model=settings.judge_model)
    return from_environment.over(workspace.config.model_options())


def open_backend(workspace: Workspace, settings: Settings, *, embedded: bool, keys: Keys | None = None) -> Backend:
    keys, usual = keys or read_keys(workspace), default_options(workspace, settings)
    return Backend(Database.open(State(workspace).database_url(settings)), settings, usual, keys, embedded=embedded)


class Client:
    """It uses the server at MACHINE_URL if that is set, else the workspace's running `machine up`, else no server."""

    def __init__(self, workspace: Workspace, settings: Settings, keys: Keys | None = None) -> None:
        self.workspace = workspace
        self.settings = settings
        self.keys = keys or read_keys(workspace)
        self._stored = lru_cache(_VERSIONS_KEPT)(lambda hash: load_snapshot(self.service.machines.get_snapshot(hash)))

    def notify(self, notice: str) -> None:
        """Tell the person what they should know before they pay. The command line overrides this and the next two."""
        (log.warning if isinstance(notice, Caution) else log.info)(notice)

    def ask(self, question: str) -> bool:
        return False

    def follow(self, job: Job) -> Job:
        """Wait for a job that an operation cannot go on without."""
        return self.wait(job.job)

    def perform(self, request: Operation[T]) -> T:
        """machine.toml fills in those of the request's options that it can, where the caller left them out."""
        assert isinstance(request, Options)
        fields = type(request).model_fields  # One whose default is None has a rule of its own.
        unset = {name for name in fields.keys() - request.model_fields_set if fields[name].default is not None}
        usual = self.workspace.config.defaults.model_dump(include=unset & {"trials", "early_stop"})
        return cast(Operation[T], request.model_copy(update=usual)).perform(self)

    @cached_property
    def address(self) -> Address | None:
        if self.settings.url:
            return Address(url=self.settings.url, token=self.settings.token or "")
        return State(self.workspace).running_up()

    @cached_property
    def service(self) -> Service:
        if self.address:
            from machine_api.http.remote import HttpRemote

            return Service(HttpRemote(self.address.url, self.address.token))
        backend = open_backend(self.workspace, self.settings, embedded=True, keys=self.keys)
        return Service(Caller(backend, Member(name=OWNER, role="admin")))

    def close(self) -> None:
        if "service" in vars(self):
            vars(self).pop("service").close()

    def load(self, name: str, version: int | str | None = None) -> Loaded:
        """Load from the working tree, or else a stored version: "live", as it is at this moment, or a number."""
        if version is None:
            return self.workspace.load(name)
        stored = self.service.versions.chosen(self.workspace.project, name, version)
        return self._stored(stored.manifest.snapshot)

    def upload(self, loaded: Loaded) -> Manifest:
        self.service.machines.put_snapshot(loaded.snapshot)
        return loaded.manifest

    def upload_cases(
        self, cases: Sequence[Case], *, held_out: bool = False, graded_by: Machine | None = None
    ) -> CaseSet:
        """Refuse any case that the machine `graded_by` could not grade."""
        for unused in require_gradable(graded_by, cases) if graded_by else ():
            self.notify(Caution(f"{unused} applies to none of these {len(cases):,} cases, so it is not measured."))
        return self.service.machines.put_cases(Cases.unread(cases)).model_copy(update={"held_out": held_out})

    def model_options(self, given: ModelOptions) -> ModelOptions:
        options = given.over(default_options(self.workspace, self.settings))
        if options.model and options.model.endswith(".gguf") and Path(options.model).is_file() and not options.base_url:
            return options.model_copy(update={"model": str(Path(options.model).resolve())})  # workers run elsewhere
        return options

    def budget(self, options: JobOptions) -> Nanos | None:
        return parse_budget(str(self.workspace.config.defaults.budget if options.budget is None else options.budget))

    def request(self, spec: AnySpec, options: JobOptions, models: ModelOptions | None = None) -> JobRequest:
        """An operation that gives its own meaning to the options about models passes `models` in their place."""
        return JobRequest(
            project=self.workspace.project,
            spec=spec,
            options=self.model_options(models or options.models),
            budget=self.budget(options),
            idempotency_key=new_id(),
            **{"concurrency": self.workspace.config.defaults.concurrency} | options.given(QueueOptions),
        )

    def submit(self, spec: AnySpec, options: JobOptions, models: ModelOptions | None = None) -> Job:
        return self.send(self.request(spec, options, models))

    def send(self, request: JobRequest) -> Job:
        if not self.settings.url:
            with self.keys.in_use():  # they decide the default harness
                _download_models(request)
        return self.service.jobs.submit(request)

    def is_ours(self, job: Job) -> bool:
        """Only a member's own job, in its own project, may name files on this computer."""
        return job.project == self.workspace.project and job.member == self.service.team.me().name

    def wait(self, job: str, on_progress: Callable[[Job], None] = lambda job: None) -> Job:
        latest = self.service.jobs.get(job)
        while True:
            on_progress(latest)
            if latest.at_rest:
                return latest
            if latest.status == "running":
                latest = self.service.jobs.get(latest.job, min(_SECONDS_BETWEEN_LOOKS, seconds_allowed() / 2))
            else:  # Its last calls are ending.
                time.sleep(_SECONDS_WHILE_ENDING)
                latest = self.service.jobs.get(latest.job)


def _download_models(request: JobRequest) -> None:
    """Download here, where a person can see the progress bar, rather than in the first trial."""
    try:
        routes = request.spec.routes(choose_harness(request.options, request.spec.routes))
    except MachineError:
        return  # the service has the last word on the harness
    for route in {route.name: route for route in routes}.values():
        route.sender.download(route.model)
