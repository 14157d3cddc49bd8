"""Rewriting a machine's instructions from its failures."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.definition.side_files import INSTRUCTIONS_FILE
from machine_core.improve.gate.compare import CompareSpec, Comparison, MinZ, Trials
from machine_core.improve.gate.propose import GateReport, GateSpec
from machine_core.improve.gate.revise import ReviseSpec
from machine_core.improve.optimize.leaks import leak_in
from machine_core.improve.optimize.lessons import Lesson, LessonsSpec
from machine_core.improve.optimize.rewriting import Round, read_rewrite, rewrite_prompt
from machine_core.jobs.ask import AskSpec, asked_route
from machine_core.jobs.report import Report
from machine_core.jobs.spec import JobFailed, StagedSpec, Stages, result_of
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import Name, Route, Routing
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet
from machine_core.stats.gate import Decision

MAX_ROUNDS = 50


class Optimized(Record):
    conclusion: str
    kept: bool = Field(False, description="Whether the rewrite belongs in the working tree.")
    base: str = Field(description="The snapshot that it started from.")
    baseline: float
    rounds: list[Round]
    rewrite: Manifest | None = Field(None, description="The best, if any scored above the baseline.")
    training: Decision | None = None
    gate: GateReport | None = None


@dataclass(frozen=True)
class _Measured:
    key: str
    machine: Manifest
    instructions: str
    mean: float


class OptimizeSpec(StagedSpec):
    Result = Optimized
    kind: Literal["optimize"] = "optimize"

    machine: Manifest
    instructions: str = Field(description="What its own instructions.md holds.")
    live: Manifest
    cases: CaseSet
    held_out: CaseSet | None = Field(None, description="Without these there is no candidate.")
    rounds: int = Field(3, ge=1, le=MAX_ROUNDS)
    trials: Trials = 3
    min_z: MinZ = 2.0
    optimizer_model: Name | None = None

    @property
    def manifests(self) -> list[Manifest]:
        return [self.machine, self.live]

    @property
    def case_sets(self) -> list[CaseSet]:
        return [self.cases, *([self.held_out] if self.held_out else [])]

    def routes(self, routing: Routing) -> list[Route]:
        ending = self._gate(self.machine, self.held_out).routes(routing) if self.held_out else []
        optimizer = asked_route(routing, self.machine, self.optimizer_model)
        return [*self._confirmation(self.machine).routes(routing), *ending, optimizer]

    def stages(self) -> Stages[Optimized]:
        baseline = best = yield from self._measure("baseline", self.machine, self.instructions)
        rounds: list[Round] = []
        shown: list[Lesson] = []
        while len(rounds) < self.rounds and best.mean < 1:
            name = f"round {len(rounds) + 1}"
            reading = LessonsSpec(suite=best.key, cases=self.cases, held_out=self.held_out)
            lessons = (yield from result_of(f"{name} lessons", reading)).lessons
            shown += lessons
            prompt = rewrite_prompt(best.machine, best.instructions, lessons, rounds)
            asking = AskSpec(machine=self.machine, model=self.optimizer_model, prompt=prompt)
            tried = self._screened(read_rewrite((yield from result_of(f"{name} rewrite", asking))), rounds, shown)
            if not tried.problem:
                revising = ReviseSpec(machine=self.machine, files={INSTRUCTIONS_FILE: tried.instructions + "\n"})
                revision = yield from result_of(f"{name} snapshot", revising)
                measured = yield from self._measure(name, revision, tried.instructions)
                tried = Round(instructions=tried.instructions, mean=measured.mean)
                best = measured if measured.mean > best.mean else best
            rounds.append(tried)

        so_far = Optimized(conclusion="", base=self.machine.snapshot, baseline=baseline.mean, rounds=rounds)
        ending = {"conclusion": _why_none(rounds)} if best is baseline else (yield from self._prove(best.machine))
        return so_far.model_copy(update=ending)

    def _measure(self, key: str, machine: Manifest, instructions: str) -> Stages[_Measured]:
        suite = SuiteSpec(machine=machine, cases=self.cases, trials=self.trials, rubric=self.machine)
        report: Report = yield from result_of(key, suite)
        _require_complete(key, report)
        return _Measured(key, machine, instructions, report.mean or 0)

    def _screened(self, tried: Round, earlier: list[Round], shown: list[Lesson]) -> Round:
        if tried.problem:
            return tried
        problem = leak_in(tried.instructions, self.machine.instructions, shown)
        if not problem and tried.instructions in (self.instructions, *(other.instructions for other in earlier)):
            problem = "it has been tried already"
        return Round(instructions=tried.instructions, problem=problem)

    def _prove(self, rewrite: Manifest) -> Stages[dict[str, object]]:
        """The best of several owes some of its score to luck, so only fresh runs count."""
        again: Comparison = yield from result_of("confirmation", self._confirmation(rewrite))
        _require_complete("confirmation", again.live, again.candidate)
        found = {"rewrite": rewrite, "training": again.decision}
        gain, stderr = again.decision.difference or 0, again.decision.stderr
        if gain <= 0 or gain < self.min_z * (stderr or 0) or (stderr is None and self.min_z):
            lost = f"Measured afresh, the best rewrite does not win by {self.min_z:g} standard errors."
            return {**found, "conclusion": lost}
        won = "The rewrite wins on the training cases"
        if not self.held_out:
            return {**found, "kept": True, "conclusion": f"{won}. With no held-out cases, it is no candidate."}
        gate: GateReport = yield from result_of("gate", self._gate(rewrite, self.held_out))
        if not gate.is_complete:
            return {**found, "gate": gate, "conclusion": f"{won}. Some held-out runs are not graded yet."}
        outcome = "but is lower" if gate.withdrawn else "and is no lower"
        conclusion = f"{won}, {outcome} on the held-out ones."
        return {**found, "gate": gate, "kept": not gate.withdrawn, "conclusion": conclusion}

    def _confirmation(self, rewrite: Manifest) -> CompareSpec:
        return CompareSpec(
            live=self.machine,
            candidate=rewrite,
            current=self.machine,
            cases=self.cases,
            trials=self.trials,
            min_z=self.min_z,
        )

    def _gate(self, rewrite: Manifest, held_out: CaseSet) -> GateSpec:
        return GateSpec(
            live=self.live,
            candidate=rewrite,
            current=self.machine,
            cases=held_out,
            trials=self.trials,
            min_z=self.min_z,
            change="optimized instructions",
            withdraw_if_lower=True,
        )


def _require_complete(key: str, *reports: Report) -> None:
    """A resume retries only a job's last children, so going on now would build on the gap for good."""
    for report in reports:
        if not report.is_complete:
            cause = next(iter(report.error_causes), "")
            raise JobFailed(f"{key}: {report.errors:,} of {report.planned:,} trials ended without a score. {cause}")


def _why_none(rounds: list[Round]) -> str:
    if not rounds:
        return "Every training run passes already, so there is nothing to learn from. Add harder cases."
    if all(tried.problem for tried in rounds):
        problems = "; ".join(dict.fromkeys(tried.problem or "" for tried in rounds))
        return f"Every rewrite was unusable: {problems}. Try another --optimizer-model."
    return "No rewrite scored above the present instructions."
