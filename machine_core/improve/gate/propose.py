"""A candidate against the live version on held-out cases: the way by which every improvement goes live."""

from typing import ClassVar, Literal

from pydantic import Field, field_validator

from machine_core.definition.manifest import Manifest
from machine_core.improve.gate.compare import Comparison, TwoSidesSpec
from machine_core.jobs.spec import JobSpec, Stages, result_of
from machine_core.models.routing import Route, Routing
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet
from machine_core.records.errors import MachineError
from machine_core.records.ids import Digest
from machine_core.stats.gate import Decision

_CASES_KEPT = 50  # on the candidate; the job's result has them all


class GateEntry(Record):
    candidate: str
    attempt: int


class EnterSpec(JobSpec):
    """Registers a candidate before it is measured, so that no attempt escapes the count by being cancelled."""

    Result = GateEntry
    wording: ClassVar[set[str]] = {"change"}
    kind: Literal["enter"] = "enter"

    candidate: Manifest
    live: Digest
    base: Digest
    cases: CaseSet
    change: str

    @property
    def manifests(self) -> list[Manifest]:
        return [self.candidate]


class DecideSpec(JobSpec):
    """Stores the gate's decision on a candidate."""

    Result = GateEntry
    wording: ClassVar[set[str]] = {"decision"}
    kind: Literal["decide"] = "decide"

    candidate: str
    decision: Decision
    withdrawn: bool


class GateReport(Comparison):
    candidate_id: str
    withdrawn: bool = False


class GateSpec(TwoSidesSpec):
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

    def routes(self, routing: Routing) -> list[Route]:
        require_own_model(routing, self.live.model, self.candidate.model)
        return super().routes(routing)

    def stages(self) -> Stages[GateReport]:
        entering = EnterSpec(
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
        yield from result_of("decide", DecideSpec(candidate=entry.candidate, decision=decision, withdrawn=withdrawn))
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
            f"The {routing.harness} harness would not run {candidate}, the candidate's model. Choose another --harness."
        )
