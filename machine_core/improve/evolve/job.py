"""A search measures the baseline, proposes and evaluates in rounds, and puts one finalist through the gate."""

from typing import Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.manifest import Manifest
from machine_core.improve.evolve.proposer import proposer
from machine_core.improve.evolve.proposer_tools import assignment
from machine_core.improve.evolve.revision import Revision, frontier
from machine_core.improve.evolve.steps import (
    BuildResult,
    Built,
    Proposal,
    Proposed,
    SearchSetup,
    evaluate_revision,
    outside_proposal,
)
from machine_core.improve.evolve.validation import build_revision
from machine_core.improve.gate.compare import GateOptions
from machine_core.improve.gate.propose import EndsAtGate, GateReport, GateSpec
from machine_core.jobs.shared_steps import asked_route
from machine_core.jobs.spec import Failure, JobFailed, JobSpec, Stages, result_of
from machine_core.models.options import Name
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.errors import MachineError
from machine_core.records.money import Amount
from machine_core.records.text import excerpt

MAX_ITERATIONS, MAX_CANDIDATES, MAX_PROPOSER_TURNS = 100, 16, 100


class Evolved(Record):
    baseline: Revision
    frontier: list[Revision] = Field(description="Best score first.")
    finalist: Revision | None = Field(description="Null if nothing scored above the baseline.")
    gate: GateReport | None
    setbacks: list[str] = Field(description="Why a proposer gave no revision.")


class EvolveOptions(GateOptions):
    iterations: int = Field(3, ge=1, le=MAX_ITERATIONS, description="Run this many rounds of proposals.")
    candidates: int = Field(2, ge=1, le=MAX_CANDIDATES, description="Propose this many revisions in each round.")
    patience: int = Field(2, ge=1, description="Stop a proposer after this many revisions without a gain.")
    proposer_model: Name | None = Field(
        None, description="Have this model propose the revisions. The default is the judge's model."
    )
    proposer_turns: int = Field(
        30, ge=1, le=MAX_PROPOSER_TURNS, description="Give a proposer this many turns for each revision."
    )


class EvolveSpec(EvolveOptions, EndsAtGate):
    Result = Evolved
    subject = "bench"
    kind: Literal["evolve"] = "evolve"

    bench: SearchSetup
    live: Manifest
    outside_budget: Amount | None = Field(None, description="For each proposal, if an outside proposer makes them.")

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        """Each of these checks its own size."""
        self.bench.suite(self.bench.machine)
        self._gate(self.bench.machine, "none")
        return self

    @property
    def challenger(self) -> Manifest:
        return self.bench.machine

    def routes(self, routing: Routing) -> list[Route]:
        if routing.program:
            raise MachineError(f"{routing.program} would replace the loop that is to evolve. Use another --harness.")
        machine = self.bench.machine
        proposer = [asked_route(routing, machine, self.proposer_model)] if self.outside_budget is None else []
        return [*self._gate(machine, "none").routes(routing), *proposer]

    def stages(self) -> Stages[Evolved]:
        yield from self.try_live_side()
        baseline = best = yield from self._baseline()
        tried = {baseline.number: Built(revision=baseline, machine=self.bench.machine)}
        setbacks: list[str] = []
        for iteration in range(1, self.iterations + 1):
            if best.measure and best.measure.score == 1:
                break
            if self.outside_budget is None:
                outcomes = yield from self._propose(iteration, best, baseline)
            else:
                outcomes = yield from self._take_proposals(iteration, best)
            for key, outcome in outcomes.items():
                if isinstance(outcome, Built):
                    tried[outcome.revision.number] = outcome
                else:
                    setbacks.append(f"{key}: {outcome}")
            best = frontier(built.revision for built in tried.values())[0]

        assert best.measure and baseline.measure
        finalist = best if best.measure.score > baseline.measure.score else None
        gate: GateReport | None = None
        if finalist and (machine := tried[finalist.number].machine):
            change = f"evolved {finalist.name}: {excerpt(finalist.hypothesis, 200)}"
            gate = yield from result_of("gate", self._gate(machine, change))
        leaders = frontier(built.revision for built in tried.values())
        return Evolved(baseline=baseline, frontier=leaders, finalist=finalist, gate=gate, setbacks=setbacks)

    def _baseline(self) -> Stages[Revision]:
        bench = self.bench
        start: BuildResult = yield from result_of("start", build_revision(bench=bench, iteration=0, draft=None))
        assert start.built
        measuring = evaluate_revision(
            bench=bench, revision=start.built.revision.number, machine=bench.machine, is_baseline=True
        )
        baseline: Revision = yield from result_of("baseline", measuring)
        return baseline

    def _assignments(self, iteration: int, parent: Revision) -> dict[str, str]:
        return {
            f"iteration {iteration} candidate {place}": assignment(iteration, place, self.candidates, parent.name)
            for place in range(1, self.candidates + 1)
        }

    def _propose(self, iteration: int, parent: Revision, baseline: Revision) -> Stages[dict[str, Built | str]]:
        results = yield {
            key: proposer(
                bench=self.bench,
                iteration=iteration,
                assignment=text,
                parent=parent,
                baseline=baseline,
                patience=self.patience,
                turns=self.proposer_turns,
                model=self.proposer_model,
            )
            for key, text in self._assignments(iteration, parent).items()
        }
        if all(isinstance(result, Failure) for result in results.values()):  # a resume then tries them again
            raise JobFailed(f"Every proposer of iteration {iteration} failed. {next(iter(results.values())).reason}")
        return {key: _outcome(result) for key, result in results.items()}

    def _take_proposals(self, iteration: int, parent: Revision) -> Stages[dict[str, Built | str]]:
        proposals = yield {
            key: outside_proposal(
                bench=self.bench, parent=parent.number, assignment=text, most_cost=self.outside_budget or 0
            )
            for key, text in self._assignments(iteration, parent).items()
        }
        outcomes: dict[str, Built | str] = {}
        evaluations: dict[str, JobSpec] = {}
        machines: dict[str, Manifest] = {}
        for key, result in proposals.items():
            if isinstance(result, Proposal) and result.draft:
                building = build_revision(bench=self.bench, iteration=iteration, draft=result.draft, submitted=True)
                result = yield from result_of(f"{key} build", building)
            outcome = _outcome(result)
            if isinstance(outcome, Built) and outcome.machine:
                evaluation = evaluate_revision(
                    bench=self.bench, revision=outcome.revision.number, machine=outcome.machine
                )
                evaluations[f"{key} evaluation"], machines[f"{key} evaluation"] = evaluation, outcome.machine
            else:
                outcomes[key] = outcome
        for key, result in ((yield evaluations) if evaluations else {}).items():
            is_failure = isinstance(result, Failure)
            outcomes[key] = result.reason if is_failure else Built(revision=result, machine=machines[key])
        return outcomes

    def _gate(self, candidate: Manifest, change: str) -> GateSpec:
        return GateSpec(
            live=self.live,
            candidate=candidate,
            current=self.bench.machine,
            cases=self.bench.held_out,
            trials=self.bench.trials,
            change=change,
            **self.gate_options,
        )


def _outcome(result: Proposed | BuildResult | Proposal | Failure) -> Built | str:
    """Give the revision, or say why there is none."""
    if isinstance(result, Proposed):
        return result.built or f"It built nothing valid. See: machine show {result.run}"
    if isinstance(result, BuildResult):
        return result.built or ": ".join(result.refusal or ())
    return result.reason if isinstance(result, Failure) else result.failure or "It proposed nothing."
