"""A connection holds a workspace, and the store or the server that goes with it."""

import atexit
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

from machine_api.client import Client
from machine_api.operations.cases import CheckCases
from machine_api.operations.doctor import Doctor
from machine_api.operations.explain import Explain
from machine_api.operations.git_cases import CasesFromGit
from machine_api.operations.grading import Agree, Regrade
from machine_api.operations.jobs import FindJobs
from machine_api.operations.labels import ImportLabels, SampleLabels
from machine_api.operations.matrix import RunMatrix
from machine_api.operations.results import DiffSuites, Results
from machine_api.operations.runs import FindRuns, Trace
from machine_api.operations.suite import RunSuite
from machine_api.operations.team import (
    AddChannel,
    AddMember,
    AddSchedule,
    CorrectCost,
    Prune,
    ReadLedger,
    ReadPrices,
    RotateToken,
    SetBudget,
    SetRateLimit,
)
from machine_api.operations.train import Finetune
from machine_api.operations.versions import Checkout, CommitVersion, NewMachine, RevertVersion
from machine_api.sdk.jobs import JobHandle
from machine_api.sdk.machine import MachineHandle, Use
from machine_api.sdk.methods import Performer, Starts, job_method, method
from machine_api.sdk.work import Work
from machine_api.service.notifications import ChannelInfo
from machine_api.service.records import Balance, Member, RateLimit, RunDetail, Version, every
from machine_api.service.team import Fleet
from machine_api.service.team_records import Schedule
from machine_api.state import State
from machine_api.workspace.approval import Review
from machine_api.workspace.scaffold import init_workspace
from machine_api.workspace.versions import Moved
from machine_core import MachineError, Person
from machine_core.definition.manifest import Manifest
from machine_core.definition.workspace import Workspace, read_keys
from machine_core.improve.train.finetune import FinetuneReport
from machine_core.jobs.check_cases import CaseCheckReport
from machine_core.jobs.grade import AgreementReport
from machine_core.jobs.matrix import MatrixReport
from machine_core.jobs.report import Report
from machine_core.models.options import ModelChoice
from machine_core.models.variables import Keys
from machine_core.sandbox.scratch import scratch_folder
from machine_core.stats.power import power_notice
from machine_workers.settings import Settings

Folder = str | os.PathLike[str]

_CHAT_ONLY = {"model", "effort", "price_as", "map", "python"}

_shared: dict[str, "Connection"] = {}
_sharing = threading.Lock()


class Connection(Performer):
    suite: Starts[Report] = job_method(RunSuite, "name")
    matrix: Starts[MatrixReport] = job_method(RunMatrix, "name")
    regrade: Starts[Report] = job_method(Regrade, "name")
    agree: Starts[AgreementReport] = job_method(Agree, "name", "criterion")
    check_cases: Starts[CaseCheckReport] = job_method(CheckCases, "name")
    finetune: Starts[FinetuneReport] = job_method(Finetune, "file")
    cases_from_git = method(CasesFromGit, "repo")
    diff = method(DiffSuites, "before", "after")
    explain = method(Explain, "job", "later")
    results = method(Results, "job")
    sample_labels = method(SampleLabels, "job")
    import_labels = method(ImportLabels, "file")
    jobs = method(FindJobs)
    runs = method(FindRuns, "name")
    trace = method(Trace, "run")
    new = method(NewMachine, "name")
    checkout = method(Checkout, "name")
    doctor = method(Doctor)
    ledger = method(ReadLedger)
    set_budget = method(SetBudget, "amount")
    correct_cost = method(CorrectCost, "entry", "dollars")
    prices = method(ReadPrices)
    add_member = method(AddMember, "name")
    rotate_token = method(RotateToken, "name")
    set_rate_limit = method(SetRateLimit, "target")
    add_schedule = method(AddSchedule, "name")
    add_channel = method(AddChannel, "url")
    prune = method(Prune)

    def __init__(self, workspace: Workspace, settings: Settings, keys: Keys | None = None) -> None:
        self._work, self._options = Work(Client(workspace, settings, keys)), {}
        self._other_projects: dict[str, Work] = {}
        scratch_folder()  # exit handlers run last first, and our work needs this folder until it has ended
        atexit.register(self.close)

    def load(
        self,
        name: str,
        *,
        version: int | str | None = None,
        project: str | None = None,
        timeout: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> MachineHandle:
        """The options hold for all that is done through the handle, unless a call gives others.

        `version` is "live" or a number, and needs no working tree. `timeout` is the seconds that a run may take.
        """
        use = Use(version, timeout, dict(metadata or {}))
        with use.deadline().for_all_calls():
            work = self._work_in(project or (self._project_of(name) if version else None))
        return MachineHandle(work, name, self._options | options, use)

    def _project_of(self, name: str) -> str | None:
        """Outside a workspace, find the one project that has such a machine."""
        client = self._work.client
        if client.workspace.config.project or client.workspace.machines.is_dir():
            return None
        found = every(lambda cursor: client.service.versions.find(machine=name, cursor=cursor))
        if len(projects := sorted({version.project for version in found})) > 1:
            raise MachineError(f"{name} is in the projects {', '.join(projects)}. Choose one with project=.")
        return next(iter(projects), None)

    def _work_in(self, project: str | None) -> Work:
        client = self._work.client
        if project is None or project == client.workspace.project:
            return self._work
        other = Client(replace(client.workspace, named_project=project), client.settings, client.keys)
        return self._other_projects.setdefault(project, Work(other))

    def job(self, id: str) -> JobHandle[Any]:
        """Give any job, by its id or the start of it."""
        return JobHandle(self._work, self._work.client.service.jobs.get(id).job)

    def run(self, id: str) -> RunDetail:
        """Give any stored run, with its scorecards."""
        return self._work.client.service.runs.get(id)

    def machines(self) -> dict[str, Manifest | MachineError]:
        """Give each machine of the workspace, or why it cannot be used."""
        workspace = self._work.client.workspace
        found = workspace.load_all(workspace.names())
        return {name: one if isinstance(one, MachineError) else one.manifest for name, one in found.items()}

    def review(self, name: str) -> Review:
        """Give code that a model wrote, for a person to read and `approve()`. None of it is imported."""
        return Review.of(self._work.client.workspace, name)

    def commit(self, name: str, candidate: str | None = None, **options: Any) -> Version:
        """Make a candidate, by default the newest, the live version. It takes the options of `machine commit`."""
        return cast(Moved, self._perform(CommitVersion, {**options, "name": name, "candidate": candidate})).version

    def revert(self, name: str, **options: Any) -> Version:
        """Go back one version, or `to` any, even if the machine's files no longer load. `force` overwrites edits."""
        return cast(Moved, self._perform(RevertVersion, {**options, "name": name})).version

    def init(self) -> list[str]:
        """Give the workspace the shipped machines and a machine.toml, where it lacks them."""
        return init_workspace(self._work.client.workspace.root)

    def budgets(self) -> list[Balance]:
        return list(every(self._work.client.service.ledger.budgets))

    def workers(self) -> Fleet:
        return self._work.client.service.team.fleet()

    def members(self) -> list[Member]:
        return list(every(self._work.client.service.team.members))

    def revoke_member(self, name: str) -> Member:
        return self._work.client.service.team.revoke_member(name)

    def rate_limits(self) -> list[RateLimit]:
        return list(every(self._work.client.service.team.rate_limits))

    def schedules(self) -> list[Schedule]:
        return list(every(self._work.client.service.schedules.find))

    def remove_schedule(self, id: str) -> Schedule:
        return self._work.client.service.schedules.remove(id)

    def channels(self) -> list[ChannelInfo]:
        return list(every(self._work.client.service.notifications.find))

    def test_channel(self, id: str) -> ChannelInfo:
        return self._work.client.service.notifications.test(id)

    def remove_channel(self, id: str) -> ChannelInfo:
        return self._work.client.service.notifications.remove(id)

    def power(self, held_out_cases: int) -> str:
        """Say what gain the gate can detect on so many cases, at the workspace's usual number of trials."""
        return power_notice(held_out_cases, self._work.client.workspace.config.defaults.trials)

    def close(self) -> None:
        """Stop the replies under way, and pause the jobs that run in this process. Leaving Python does so too."""
        atexit.unregister(self.close)
        for work in (*self._other_projects.values(), self._work):
            work.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Borrowed(Connection):
    def __init__(self, client: Client, options: dict[str, Any]) -> None:
        self._work, self._options = Work(client), options
        self._other_projects = {}

    def close(self) -> None:
        """The chat goes on using it."""


def connection_of(person: Person) -> Connection:
    """Give a tool the connection of the chat that it runs in. Jobs use the chat's harness, on their own models."""
    named = person.models.model_dump(include=ModelChoice.model_fields.keys() - _CHAT_ONLY, exclude_none=True)
    return _Borrowed(person.client, named)


def connect(url: str | None = None, token: str | None = None, *, workspace: Folder | None = None) -> Connection:
    """With no `url`, connect as the command line does: to MACHINE_URL, else a running `machine up`, else no server."""
    settings = Settings.read()
    if url and url.rstrip("/") != (settings.url or url).rstrip("/"):
        settings.token = None  # MACHINE_TOKEN is for MACHINE_URL alone
    settings.url, settings.token = url or settings.url, token or settings.token
    return Connection(_find(workspace), settings)


def load(
    name: str,
    *,
    workspace: Folder | None = None,
    version: int | str | None = None,
    project: str | None = None,
    timeout: float | None = None,
    metadata: Mapping[str, Any] | None = None,
    **options: Any,
) -> MachineHandle:
    """Load a machine of the nearest workspace, or a stored version. Its connection lasts as long as the process."""
    found, settings = _find(workspace), Settings.read()
    keys = read_keys(found)
    # A notebook loads again and again, and should get a new connection only when something has changed.
    key = repr((found.root, found.config, dict(settings), keys.values, State(found).running_up()))
    with _sharing:
        if key not in _shared:
            _shared[key] = Connection(found, settings, keys)
    return _shared[key].load(name, version=version, project=project, timeout=timeout, metadata=metadata, **options)


def _find(folder: Folder | None) -> Workspace:
    return Workspace.find(None if folder is None else Path(folder))
