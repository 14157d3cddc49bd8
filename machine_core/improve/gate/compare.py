"""A comparison runs two snapshots of a machine afresh on the same cases, and gives the gate's verdict."""

import hashlib
from collections.abc import Callable, Iterable
from operator import not_
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import Report, range_remedy
from machine_core.jobs.shared_steps import Waves, deal
from machine_core.jobs.spec import Failure, JobFailed, StagedSpec, Stages, result_of
from machine_core.jobs.suite import FamilySpec, SuiteChecks, SuiteSpec, Trials
from machine_core.jobs.tally import joined
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import Case, CaseSet
from machine_core.records.errors import MachineError
from machine_core.records.money import Nanos
from machine_core.stats.evidence import MAX_MARGIN, Evidence, Expenses
from machine_core.stats.gate import Decision, Look, decide, is_settled, looks
from machine_core.stats.paired import Threshold


def plain(text: str) -> str:
    """Remove the differences of letter case and spacing."""
    return " ".join(text.casefold().split())


def fingerprint(case: Case) -> bytes:
    """Hash what the agent is given."""
    return hashlib.sha256(ascii((plain(case.input), sorted(case.files.items()))).encode()).digest()


def identity(case: Case) -> bytes:
    """This is finer than the fingerprint. The same words after another chat, or by another image, are another case."""
    chat = [(message.role, plain(message.text), [*map(repr, message.content)]) for message in case.input_messages]
    return hashlib.sha256(ascii((fingerprint(case), chat, case.follow_ups)).encode()).digest()


def also_in(cases: Iterable[Case], others: Iterable[Case], by: Callable[[Case], bytes] = fingerprint) -> list[Case]:
    known = set(map(by, others))
    return [case for case in cases if by(case) in known]


def max_losses(*sides: Manifest) -> dict[str, float]:
    """Give each criterion's strictest limit, so that no candidate escapes the live version's by changing its own."""
    names = dict.fromkeys(name for side in sides for name in side.max_losses)
    return {name: min(side.max_losses.get(name, 1) for side in sides) for name in names}


class GateOptions(Record):
    """A person may give these options to any job that compares two sides."""

    min_z: float = Field(2.0, ge=0, description="Count a difference only if it reaches this many standard errors.")
    early_stop: bool = Field(False, description="Stop the comparison as soon as its verdict is clear.")

    @model_validator(mode="before")
    @classmethod
    def _read_stored_early_stop(cls, given: Any) -> Any:
        """Release 0.2.0 stored this choice inside the gate's set of cases."""
        if not isinstance(given, dict):
            return given
        holder = bench if isinstance(bench := given.get("bench"), dict) else given
        cases = holder.get("held_out") or holder.get("cases")
        return {**given, "early_stop": True} if isinstance(cases, dict) and cases.get("early_stop") else given

    @property
    def gate_options(self) -> dict[str, Any]:
        """A job hands these on to its gate."""
        return {name: getattr(self, name) for name in GateOptions.model_fields}


class ComparisonOptions(GateOptions):
    trials: Trials = 3
    margin: float = Field(
        0,
        ge=0,
        le=MAX_MARGIN,
        description="Accept a cheaper or faster candidate if its score is shown to fall by less than this.",
    )


class Comparison(Record):
    """The reports are without their cases, which the decision has."""

    decision: Decision
    live: Report
    candidate: Report

    @property
    def is_complete(self) -> bool:
        return self.live.is_complete and self.candidate.is_complete

    @property
    def cost_saved(self) -> Nanos | None:
        """Estimate what the cases that an early stop left out would have cost. It is None without a price."""
        sides = (self.live, self.candidate)
        if any(side.unpriced for side in sides):
            return None
        spent = sum(side.agent_cost + side.judge_cost for side in sides)
        return spent * self.decision.skipped_cases // max(self.decision.paired_cases, 1)


class TwoSidesSpec(ComparisonOptions, StagedSpec):
    subject = "current"
    seeks_loss: ClassVar[bool] = False  # whether `worse` is worth more cases, once passing is hopeless

    live: Manifest
    candidate: Manifest
    current: Manifest = Field(description="The machine as its author has it now. Its rubric grades both sides.")
    cases: CaseSet
    checks: SuiteChecks | None = Field(None, exclude_if=not_, description="Only `out` applies.")

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if not self.live.name == self.candidate.name == self.current.name:
            raise ValueError("both sides must be of one machine")
        tasks = [(side.agent, side.models) for side in (self.live, self.candidate, self.current)]
        if any(side.is_inspect_task for side in (self.live, self.current)) and tasks.count(tasks[0]) < len(tasks):
            raise ValueError(
                "an Inspect task scores its own runs, so both sides must have the same task, files, arguments and "
                "`models`. To see what your edit does, run a suite with --baseline. To make it live: machine commit "
                f"{self.current.name} --edits --force"
            )
        FamilySpec(suites=list(self.sides.values()))  # checks the size of the two together
        return self

    @property
    def sides(self) -> dict[str, SuiteSpec]:
        return {
            side: SuiteSpec(machine=machine, cases=self.cases, trials=self.trials, rubric=self.current)
            for side, machine in {"candidate": self.candidate, "live": self.live}.items()
        }

    def routes(self, routing: Routing) -> list[Route]:
        """The candidate's model comes first, and so is the one that --price-as stands for."""
        if self.margin and routing.options.tier:
            raise MachineError(
                "--margin weighs each side's cost and latency, and a cheaper tier measures neither as it will be "
                "once live. Leave out --tier or --margin."
            )
        return [route for suite in self.sides.values() for route in suite.routes(routing)]

    @property
    def looks(self) -> list[Look]:
        return looks(self.cases.size) if self.early_stop else [Look(self.cases.size, 1)]

    @property
    def waves(self) -> list[dict[str, str]]:
        """Give the key of each side's suite in each wave. Stored jobs are read by these, so they may never change."""
        count = len(self.looks)
        return [{side: f"{side} wave {n}" if count > 1 else side for side in self.sides} for n in range(1, count + 1)]

    def measure(self, attempt: int) -> Stages[Comparison]:
        """It ends with any wave that is incomplete, since a resume takes up only a job's last children."""
        size, bar, dealt = self.cases.size, Threshold.at(attempt, self.min_z), Waves(waves=[self.cases])
        if len(ends := [look.cases for look in self.looks]) > 1:
            seed = f"{self.candidate.snapshot} {attempt}"  # Each attempt has its own order, so none can suit wave 1.
            dealt = yield from result_of("deal", deal(cases=self.cases, ends=ends, seed=seed))
        reports: dict[str, list[Report]] = {side: [] for side in self.sides}
        limits = max_losses(self.live, self.current, self.candidate)
        for look, keys, cases in zip(self.looks, self.waves, dealt.waves, strict=True):
            # Both sides go at once, so that the dispatcher interleaves them and a provider's bad hour falls on both.
            ran = yield {keys[side]: suite.model_copy(update={"cases": cases}) for side, suite in self.sides.items()}
            for side, key in keys.items():
                if isinstance(ran[key], Failure):
                    raise JobFailed(f"The {side} side failed: {ran[key].reason}")
                if unscaled := ran[key].unscaled:
                    raise JobFailed(range_remedy(unscaled))
                reports[side].append(ran[key])
            live, candidate = joined(reports["live"]), joined(reports["candidate"])
            expenses = _expenses(live, candidate) if self.margin else None
            evidence = Evidence(live, candidate, self.margin, expenses, limits)
            is_complete = live.is_complete and candidate.is_complete
            if look.cases == size or not is_complete or is_settled(evidence, bar, look, size, self.seeks_loss):
                break
        return Comparison(
            decision=decide(evidence, attempt, self.min_z, look.share, size - look.cases if is_complete else 0),
            live=live.model_copy(update={"cases": []}),
            candidate=candidate.model_copy(update={"cases": []}),
        )


def _expenses(live: Report, candidate: Report) -> Expenses:
    """Pair the agent's own expenses, without its judges'. A cost that is unknown is no saving."""
    before = {case.id: case for case in live.cases if case.scores}
    pairs = [(before[case.id], case) for case in candidate.cases if case.scores and case.id in before]
    times = [(old.seconds / len(old.scores), new.seconds / len(new.scores)) for old, new in pairs]
    expenses = {} if live.untimed or candidate.untimed else {"faster": times}
    if any(side.model in side.unpriced for side in (live, candidate)):
        return expenses
    return {"cheaper": [(old.cost / len(old.scores), new.cost / len(new.scores)) for old, new in pairs], **expenses}


class CompareSpec(TwoSidesSpec):
    """It makes no candidate, and counts as no attempt."""

    Result = Comparison
    seeks_loss: ClassVar[bool] = True
    kind: Literal["compare"] = "compare"

    def stages(self) -> Stages[Comparison]:
        return self.measure(attempt=1)
