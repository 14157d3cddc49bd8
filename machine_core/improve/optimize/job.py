"""This job rewrites a machine's instructions from its failures."""

from typing import Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.gate.compare import CompareSpec, Comparison, GateOptions
from machine_core.improve.gate.propose import EndsAtGate, GateReport, GateSpec
from machine_core.improve.optimize.gepa_search import gepa_search
from machine_core.improve.optimize.lessons import Focus
from machine_core.improve.optimize.rewriting import Round
from machine_core.improve.optimize.search import Found, Search, Variant, greedy, require_complete
from machine_core.jobs.shared_steps import asked_route
from machine_core.jobs.spec import Stages, result_of
from machine_core.jobs.suite import Trials
from machine_core.models.options import Name
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.limits import MAX_TRIALS_PER_JOB
from machine_core.stats.gate import Decision

Strategy = Literal["greedy", "gepa"]

MAX_ROUNDS = 50


class Optimized(Record):
    conclusion: str
    kept: bool = Field(False, description="Whether the rewrite belongs in the working tree.")
    base: str = Field(description="The snapshot that it started from.")
    baseline: float
    rounds: list[Round]
    rollouts: int = Field(0, description="Runs that the search took, without the fresh ones after it.")
    rewrite: Manifest | None = Field(None, description="The best, if any scored above the baseline.")
    training: Decision | None = None
    gate: GateReport | None = None


class OptimizeOptions(GateOptions):
    rounds: int = Field(3, ge=1, le=MAX_ROUNDS, description="Try this many rewrites.")
    strategy: Strategy = Field(
        "greedy", description="Choose greedy to rewrite the best instructions so far, or gepa to search as GEPA does."
    )
    rollouts: int | None = Field(
        None,
        ge=1,
        le=MAX_TRIALS_PER_JOB,
        description="With gepa, stop after this many runs. By default, the number of rounds sets the limit.",
    )
    trials: Trials = 3
    optimizer_model: Name | None = Field(
        None, description="Have this model write the rewrites. The default is the judge's model."
    )


class OptimizeSpec(OptimizeOptions, EndsAtGate):
    Result = Optimized
    kind: Literal["optimize"] = "optimize"

    machine: Manifest
    instructions: str = Field(description="What its own instructions.md holds.")
    live: Manifest
    cases: CaseSet
    held_out: CaseSet | None = Field(None, description="Without these there is no candidate.")
    focus: Focus | None = None

    @property
    def challenger(self) -> Manifest | None:
        return self.machine if self.held_out else None

    def routes(self, routing: Routing) -> list[Route]:
        ending = self._gate(self.machine, self.held_out).routes(routing) if self.held_out else []
        optimizer = asked_route(routing, self.machine, self.optimizer_model)
        return [*self._confirmation(self.machine).routes(routing), *ending, optimizer]

    def stages(self) -> Stages[Optimized]:
        yield from self.try_live_side()
        start = Variant(self.machine, self.instructions)
        search = Search(start, self.cases, self.held_out, self.optimizer_model, self.focus)
        if self.strategy == "gepa":
            as_greedy = (1 + self.rounds) * self.cases.size * self.trials
            found = yield from gepa_search(search, self.rollouts or as_greedy, self.trials)
        else:
            found = yield from greedy(search, self.rounds, self.trials)
        ending = (yield from self._prove(found.best)) if found.best else {"conclusion": _why_none(search, found)}
        searched = {"baseline": found.baseline, "rounds": search.rounds, "rollouts": search.rollouts}
        return Optimized.model_validate({"base": self.machine.snapshot, **searched, **ending})

    def _prove(self, rewrite: Manifest) -> Stages[dict[str, object]]:
        """The best of several owes some of its score to luck, so only fresh runs count."""
        again: Comparison = yield from result_of("confirmation", self._confirmation(rewrite))
        require_complete("confirmation", again.live, again.candidate)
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
        outcome = "and also wins" if gate.decision.verdict == "better" else outcome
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
            change="optimized instructions",
            withdraw_if_lower=True,
            **self.gate_options,
        )


def _why_none(search: Search, found: Found) -> str:
    if found.baseline >= 1:
        return "Every training run passes already, so there is nothing to learn from. Add harder cases."
    if not (rounds := search.rounds):
        return f"The {search.rollouts:,} rollouts were spent before any rewrite. Give more --rollouts."
    if all(tried.problem for tried in rounds):
        problems = "; ".join(dict.fromkeys(tried.problem or "" for tried in rounds))
        return f"Every rewrite was unusable: {problems}. Try another --optimizer-model."
    return "No rewrite scored above the present instructions."
