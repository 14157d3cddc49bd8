"""Every improvement goes live by this job, which measures a candidate against the live version on held-out cases."""

import json
from abc import abstractmethod
from typing import ClassVar, Literal, Protocol

from pydantic import Field, field_validator

from machine_core.agents.harnesses import choose_harness
from machine_core.definition.loading import load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import MODEL_FILE
from machine_core.definition.snapshot import revised
from machine_core.improve.gate.compare import Comparison, TwoSidesSpec
from machine_core.jobs.report import Report
from machine_core.jobs.spec import JobFailed, JobInfo, StagedSpec, Stages, result_of
from machine_core.jobs.step import StepContext, step
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.options import ModelOptions
from machine_core.models.registry import is_placeholder
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.models.services import NAMED
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.errors import MachineError, describe
from machine_core.stats.gate import Decision

_CASES_KEPT = 50  # on the candidate; the job's result has them all


@step()
def revise(context: StepContext, *, machine: Manifest, files: dict[str, str | None]) -> Manifest:
    """Store the new snapshot. The paths are in the machine's own folder, and None deletes a file."""
    try:
        snapshot = revised(context.get_snapshot(machine.snapshot), files)
    except ValueError as error:
        raise JobFailed(describe(error)) from None
    manifest = load_snapshot(snapshot).manifest
    context.put_snapshot(snapshot)
    return manifest


def model_files(model: str) -> dict[str, str | None]:
    """Make the change that gives this model to a machine that uses `model_from`."""
    return {MODEL_FILE: json.dumps({"model": model}) + "\n"}


class GateEntry(Record):
    candidate: str
    attempt: int


class GateContext(StepContext, Protocol):
    def enter_candidate(
        self, job: JobInfo, candidate: Manifest, live: str, base: str, cases: str, change: str
    ) -> int: ...
    def count_attempts(self, project: str, machine: str, live: str, case_set: str, place: int | None) -> int: ...
    def keep_decision(self, candidate: str, decision: Decision, withdrawn: bool) -> None: ...


@step(wording=["change"])
def enter(context: GateContext, *, candidate: Manifest, live: str, base: str, cases: CaseSet, change: str) -> GateEntry:
    """Register a candidate before it is measured, so that no attempt escapes the count by being cancelled."""
    job = context.job
    place = context.enter_candidate(job, candidate, live, base, cases.hash, change)
    return GateEntry(
        candidate=job.id, attempt=context.count_attempts(job.project, job.machine, live, cases.hash, place)
    )


@step(wording=["decision"])
def decide(context: GateContext, *, candidate: str, decision: Decision, withdrawn: bool) -> GateEntry:
    context.keep_decision(candidate, decision, withdrawn)
    return GateEntry(candidate=candidate, attempt=decision.attempt)


class GateReport(Comparison):
    candidate_id: str
    withdrawn: bool = False


class EndsAtGate(StagedSpec):
    live_trial: SuiteSpec | None = Field(None, description="One run of the live side, to make before anything else.")

    @property
    @abstractmethod
    def challenger(self) -> Manifest | None:
        """This is the candidate, or what it will be made from. It is None if the job stops short of the gate."""

    def caution(self, routing: Routing, usual: ModelOptions) -> str | None:
        return stand_in(routing, usual, self.challenger) if self.challenger else None

    def try_live_side(self) -> Stages[None]:
        """A search first calls the live version's model at its end, too late to learn that nobody serves it."""
        if self.live_trial:
            report: Report = yield from result_of("live trial", self.live_trial)
            if cause := next(iter(report.error_causes), None):
                raise JobFailed(f"The gate cannot run the live version. {cause}")


class GateSpec(TwoSidesSpec, EndsAtGate):
    """`candidate` is `current` with some files changed, or none.

    A job that yields this should end with it. Errored trials leave the candidate undecided, and only a job's last
    children are taken up again by a resume.
    """

    Result = GateReport
    wording: ClassVar[set[str]] = {"change"}
    kind: Literal["propose"] = "propose"

    change: str = Field(min_length=1, max_length=600, description="A few words for the list of candidates.")
    withdraw_if_lower: bool = Field(False, description="It then counts as an attempt, but cannot be committed.")

    @field_validator("cases")
    @classmethod
    def _held_out(cls, cases: CaseSet) -> CaseSet:
        if not cases.held_out:
            raise ValueError("a candidate is measured on held-out cases")
        return cases

    @property
    def challenger(self) -> Manifest:
        return self.candidate

    def routes(self, routing: Routing) -> list[Route]:
        require_own_model(routing, self.live.model, self.candidate.model)
        return super().routes(routing)

    def stages(self) -> Stages[GateReport]:
        yield from self.try_live_side()
        entering = enter(
            candidate=self.candidate,
            live=self.live.snapshot,
            base=self.current.snapshot,
            cases=self.cases,
            change=self.change,
        )
        entry: GateEntry = yield from result_of("enter", entering)
        comparison = yield from self.measure(entry.attempt)
        if not comparison.is_complete:
            return GateReport(**dict(comparison), candidate_id=entry.candidate)
        decision = comparison.decision.model_copy(update={"cases": comparison.decision.cases[:_CASES_KEPT]})
        withdrawn = self.withdraw_if_lower and (decision.difference or 0) < 0
        yield from result_of("decide", decide(candidate=entry.candidate, decision=decision, withdrawn=withdrawn))
        return GateReport(**dict(comparison), candidate_id=entry.candidate, withdrawn=withdrawn)


def require_own_model(routing: Routing, live: str, candidate: str) -> None:
    """A change of model cannot be measured by calling some other model in its place."""
    if live == candidate:
        return
    if routing.options.model:
        raise MachineError(
            f"The model changes from {live} to {candidate}, but both sides would run on {routing.options.model}. "
            "Leave out --model, and `model` under [defaults] in machine.toml."
        )
    if routing.agent(candidate).name != routing.route(candidate).name:
        raise MachineError(
            f"{routing.provider} would not run {candidate}, the candidate's model. Choose another --harness."
        )


def stand_in(measured: Routing, usual: ModelOptions, machine: Manifest) -> str | None:
    """Say how a job's options make the machine run otherwise than it will once it is live, if they do.

    `usual` holds the options that apply when nobody gives any.
    """
    ran = measured.agent(machine.model)
    if is_placeholder(ran.provider) or (machine.agent and machine.agent.route):
        return None
    try:
        live = choose_harness(usual).agent(machine.model)
    except MachineError:  # Whoever runs it will have to choose a harness.
        live = Routing(provider=NAMED, options=usual).agent(machine.model)
    own = Routing(provider=NAMED).agent(machine.model).model
    if ran.model not in (live.model, own, machine.model):
        would = live.model if live.provider == NAMED else live.name
        return (
            f"It is measured on {ran.name}, but would go live on {would}. To make it live, measure it on that "
            f"model, or change its model: machine propose {machine.name} --model {ran.name}"
        )
    if option := next((name for name in ("map", "python") if getattr(measured.options, name)), None):
        setting = "models" if option == "map" else option
        return (
            f"It is measured with --{option}, which it would not have when live. To make it live, set {setting}= in "
            f"its machine.py, and measure it without --{option}."
        )
    for setting in ("effort", "temperature"):
        if (value := getattr(ran, setting)) != getattr(live, setting):
            place = "under [defaults] in machine.toml" if setting == "effort" else "in its machine.py"
            return (
                f"It is measured with {setting} {value}, which it would not have when live. To make it live, measure "
                f"it without --{setting}, or set {setting} {place}."
            )
    return None
