"""A workspace and the service it uses. The command line and the SDK are both written on this."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

from machine_api.service import Service
from machine_api.service.backend import Backend
from machine_api.service.endpoints import Caller
from machine_api.service.jobs import JobRequest, Priority, ResumeRequest
from machine_api.service.machines import Cases
from machine_api.state import Address, State
from machine_core.agents.harnesses import choose_harness
from machine_core.cases.columns import Reading
from machine_core.cases.reading import Notify, parse_cases, preview
from machine_core.cases.selection import select
from machine_core.definition.keys import read_keys
from machine_core.definition.loading import Loaded, load_snapshot
from machine_core.definition.machine import Machine
from machine_core.definition.manifest import Manifest
from machine_core.definition.packages import imported_packages
from machine_core.definition.workspace import Workspace
from machine_core.grading.expected import require_gradable
from machine_core.jobs.suite import SuiteSpec
from machine_core.kinds import AnySpec
from machine_core.models.routing import ModelOptions
from machine_core.models.variables import Keys
from machine_core.records.case import Case
from machine_core.records.case_set import CaseLocation, CaseSet, CorrectedSets
from machine_core.records.errors import MachineError
from machine_core.records.ids import new_id
from machine_core.records.money import Nanos, parse_budget
from machine_core.records.notices import Caution
from machine_workers.settings import Settings
from machine_workers.store.database.connection import Database
from machine_workers.store.scheduling.progress import Job
from machine_workers.store.team.members import OWNER, Member

_FIRST_POLL, _LONGEST_POLL = 0.02, 0.2
_VERSIONS_KEPT = 16


@dataclass(frozen=True)
class JobOptions:
    """What the caller said. The environment, then machine.toml, fill in the rest."""

    models: ModelOptions = field(default_factory=ModelOptions)
    budget: str | None = None
    concurrency: int | None = None
    priority: Priority | None = field(default=None, kw_only=True)
    label: str | None = None


@dataclass(frozen=True)
class CaseChoice:
    file: Path | None = None
    held_out: bool = False
    limit: int | None = None
    input_field: str | None = None
    expected_field: str | None = None
    encoding: str | None = None
    input_template: str | None = None
    columns: str | Sequence[str] | None = None
    choices_from: int | str | None = None
    ids: Sequence[str] | None = None
    where: Sequence[str] | None = None
    sample: int | None = None
    failed_in: str | None = None
    rows: Iterable[object] | None = None  # in place of a file

    @property
    def is_held_out(self) -> bool:
        return self.held_out or (self.file is not None and self.file.name.lower().partition(".")[0] == "holdout")

    def location(self, root: Path) -> CaseLocation:
        file, root = self.file and self.file.resolve(), root.resolve()
        given = {name: getattr(self, name) for name in ("encoding", *Reading.__annotations__)}
        return CaseLocation(
            file=str(file.relative_to(root) if file.is_relative_to(root) else file) if file else None,
            reading={name: value for name, value in given.items() if value is not None},
            is_in_memory=self.rows is not None,
        )


def default_options(workspace: Workspace, settings: Settings) -> ModelOptions:
    from_environment = ModelOptions(harness=settings.harness, default_judge_model=settings.judge_model)
    return from_environment.over(workspace.config.model_options())


def open_backend(workspace: Workspace, settings: Settings, *, embedded: bool, keys: Keys | None = None) -> Backend:
    keys, usual = keys or read_keys(workspace), default_options(workspace, settings)
    return Backend(Database.open(State(workspace).database_url(settings)), settings, usual, keys, embedded=embedded)


class Client:
    """Uses the server at MACHINE_URL if that is set, else the workspace's running `machine up`, else no server."""

    def __init__(self, workspace: Workspace, settings: Settings, keys: Keys | None = None) -> None:
        self.workspace = workspace
        self.settings = settings
        self.keys = keys or read_keys(workspace)
        self._stored = lru_cache(_VERSIONS_KEPT)(lambda hash: load_snapshot(self.service.machines.get_snapshot(hash)))

    @cached_property
    def notify(self) -> Notify:
        """Where to say what a person should know of their cases before paying for them."""
        log = logging.getLogger("machine")
        return lambda notice: (log.warning if isinstance(notice, Caution) else log.info)(notice)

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
        """From the working tree, or else a stored version: "live", as it is at this moment, or a number."""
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
        return self.service.machines.put_cases(Cases(cases=list(cases))).model_copy(update={"held_out": held_out})

    def read_cases(self, name: str, choice: CaseChoice) -> list[Case]:
        reading = Reading(
            input_field=choice.input_field,
            expected_field=choice.expected_field,
            input_template=choice.input_template,
            columns=choice.columns,
            choices_from=choice.choices_from,
        )
        reading = self.workspace.with_own_template(name, reading)
        if choice.rows is None:
            cases = self.workspace.cases(
                name, choice.file, held_out=choice.held_out, encoding=choice.encoding, notify=self.notify, **reading
            )
        else:
            cases = parse_cases(choice.rows, notify=self.notify, **reading)
        if choice.failed_in:
            failed = self.service.experiments.outcome(choice.failed_in).failed
            if not (cases := [case for case in cases if case.id in failed]):
                raise MachineError(f"None of these cases failed in job {choice.failed_in}, so there is nothing to run.")
        cases = select(cases, choice.ids or (), choice.where or (), choice.sample)[: choice.limit]
        if (choice.file or choice.rows is not None or reading["input_template"]) and not choice.is_held_out:
            self.notify(preview(cases[0]))
        return cases

    def suite_spec(self, name: str, choice: CaseChoice, trials: int | None = None) -> SuiteSpec:
        return self.suite_of(self.workspace.load(name), choice, trials)

    def suite_of(
        self, loaded: Loaded, choice: CaseChoice, trials: int | None, cases: Sequence[Case] | None = None
    ) -> SuiteSpec:
        """`cases` are those of `choice`, if the caller has read them already."""
        cases = cases or self.read_cases(loaded.machine.name, choice)
        return SuiteSpec(
            machine=self.upload(loaded),
            cases=self.upload_cases(cases, held_out=choice.is_held_out, graded_by=loaded.machine),
            trials=trials or self.workspace.config.defaults.trials,
            packages=imported_packages(loaded.snapshot),
            location=choice.location(self.workspace.root),
        )

    def model_options(self, given: ModelOptions) -> ModelOptions:
        options = given.over(default_options(self.workspace, self.settings))
        if options.model and options.model.endswith(".gguf") and Path(options.model).is_file() and not options.base_url:
            return options.model_copy(update={"model": str(Path(options.model).resolve())})  # workers run elsewhere
        return options

    def budget(self, options: JobOptions) -> Nanos | None:
        return parse_budget(self.workspace.config.defaults.budget if options.budget is None else options.budget)

    def request(self, spec: AnySpec, options: JobOptions) -> JobRequest:
        defaults = self.workspace.config.defaults
        return JobRequest(
            project=self.workspace.project,
            spec=spec,
            options=self.model_options(options.models),
            budget=self.budget(options),
            concurrency=options.concurrency or defaults.concurrency,
            label=options.label,
            idempotency_key=new_id(),
            priority=options.priority,
        )

    def submit(self, spec: AnySpec, options: JobOptions) -> Job:
        request = self.request(spec, options)
        if not self.settings.url:
            with self.keys.in_use():  # they decide the default harness
                _download_models(request)
        return self.service.jobs.submit(request)

    def resume(self, job: str, options: JobOptions, *, regrade: CorrectedSets | None = None) -> Job:
        """With `regrade`, even an empty one, the runs are graded again by the working tree's rubric."""
        budget = None if options.budget is None else parse_budget(options.budget)
        config = self.workspace.config
        request = ResumeRequest(
            budget="none" if options.budget is not None and budget is None else budget,
            concurrency=options.concurrency,
            priority=options.priority,
            options=options.models.model_copy(update={"prices": config.prices, "providers": config.providers}),
            rubric=None if regrade is None else self.upload(self.workspace.load(self.service.jobs.get(job).machine)),
            corrected=regrade or {},
        )
        return self.service.jobs.resume(job, request)

    def wait(self, job: str, on_progress: Callable[[Job], None] = lambda job: None) -> Job:
        pause = _FIRST_POLL
        while True:
            on_progress(latest := self.service.jobs.get(job))
            if latest.at_rest:
                return latest
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL)


def _download_models(request: JobRequest) -> None:
    """Here, where a person can see the progress bar, rather than in the first trial."""
    try:
        routes = request.spec.routes(choose_harness(request.options, request.spec.routes))
    except MachineError:
        return  # the service has the last word on the harness
    for route in {route.name: route for route in routes}.values():
        route.sender.download(route.model)
