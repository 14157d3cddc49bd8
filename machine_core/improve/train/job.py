"""Training a machine's model by either method, and putting the checkpoint through the gate."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.loading import load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MachineName, Snapshot
from machine_core.improve.gate.compare import GateOptions, Trials
from machine_core.improve.gate.propose import EndsAtGate, GateReport, GateSpec, require_own_model
from machine_core.improve.gate.revise import ReviseSpec, model_files, revised
from machine_core.improve.train.finetune import FinetuneReport, FinetuneSpec, Hyperparameters
from machine_core.improve.train.rl.job import RlProgress, RlSpec
from machine_core.improve.train.rl.steps import RlReport, RlSettings, Weights
from machine_core.jobs.report import Report
from machine_core.jobs.spec import JobSpec, Queue, Stages, result_of
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import Route, Routing
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet
from machine_core.records.errors import MachineError
from machine_core.records.money import MAX_AMOUNT, Amount, Nanos

_FUTURE_CHECKPOINT = "the checkpoint"


class TrainPlan(Record):
    """Costs are estimates, and null where a model has no price."""

    base_model: str
    based_on: int = Field(description="How many earlier runs. With none, each run is taken to be short.")
    sampling_cost: Amount | None
    training_cost: Amount | None
    gate_cost: Amount | None
    start: Weights | None = Field(None, description="What reinforcement learning starts from.")

    @property
    def cost(self) -> Nanos | None:
        costs = (self.sampling_cost, self.training_cost, self.gate_cost)
        return None if None in costs else sum(filter(None, costs))


class Chosen(Record):
    examples: CaseSet


class ChooseSpec(JobSpec):
    """Stores a machine's good runs as examples."""

    Result = Chosen
    kind: Literal["choose"] = "choose"

    machine: Manifest
    source: MachineName = Field(description="Whose runs.")
    held_out: CaseSet
    any_model: bool

    @property
    def manifests(self) -> list[Manifest]:
        return [self.machine]

    @property
    def case_sets(self) -> list[CaseSet]:
        return [self.held_out]


class TrainReport(Record):
    """It has either `finetune` or `rl`."""

    sampled: Report | None = Field(None, description="Without its cases.")
    runs: int = Field(0, description="How many good runs it learned from.")
    finetune: FinetuneReport | None = None
    rl: RlReport | None = None
    gate: GateReport


class RlMethod(Record):
    cases: CaseSet
    validation: CaseSet = Field(description="Training cases that only choose the checkpoint.")
    settings: RlSettings
    from_base: bool = Field(False, description="Start from the base model even if the machine's is a checkpoint.")

    @model_validator(mode="after")
    def _has_cases_enough(self) -> Self:
        if self.settings.cases_per_step > self.cases.size:
            raise ValueError(f"a step cannot take more cases than the {self.cases.size:,} that there are")
        if self.cases.held_out or self.validation.held_out:
            raise ValueError("only the gate may see held-out cases")
        return self


class TrainOptions(GateOptions):
    trials: Trials = Field(3, description="Runs of each held-out case, on each side.")
    any_model: bool = Field(False, description="Learn from other models' good runs too.")


class TrainSpec(TrainOptions, EndsAtGate):
    Result = TrainReport
    kind: Literal["train"] = "train"

    current: Manifest
    live: Manifest
    source: MachineName = Field(description="Whose good runs it learns from: its own, or an ancestor's.")
    sampling: SuiteSpec | None = Field(description="More runs of the source to make first.")
    hyperparameters: Hyperparameters = Field(default_factory=Hyperparameters)
    held_out: CaseSet
    rl: RlMethod | None = Field(None, description="In place of learning from good runs.")

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        self.gate(self.current)  # so that what would be refused at the end is refused now
        return self

    def gate(self, candidate: Manifest) -> GateSpec:
        return GateSpec(
            live=self.live,
            candidate=candidate,
            current=self.current,
            cases=self.held_out,
            trials=self.trials,
            change=f"fine-tune {candidate.model}",
            **self.gate_options,
        )

    @property
    def manifests(self) -> list[Manifest]:
        return [self.current, self.live, *(self.sampling.manifests if self.sampling else [])]

    @property
    def case_sets(self) -> list[CaseSet]:
        rl = [self.rl.cases, self.rl.validation] if self.rl else []
        return [self.held_out, *rl, *(self.sampling.case_sets if self.sampling else [])]

    @property
    def challenger(self) -> Manifest:
        return self.current

    def routes(self, routing: Routing) -> list[Route]:
        """The model to be trained comes first. Its checkpoint is given the same price once it has a name."""
        require_own_model(routing, self.live.model, _FUTURE_CHECKPOINT)
        return [*self.gate(self.current).routes(routing), *(self.sampling.routes(routing) if self.sampling else [])]

    def stages(self) -> Stages[TrainReport]:
        yield from self.try_live_side()
        plan: TrainPlan = yield from result_of("plan", PlanSpec(train=self))
        if self.rl and plan.start:
            reinforced: RlReport = yield from result_of("rl", self.reinforcing(self.rl, plan.base_model, plan.start))
            return TrainReport(rl=reinforced, gate=(yield from self._measure(reinforced.checkpoint)))
        sampled: Report | None = (yield from result_of("sample", self.sampling)) if self.sampling else None
        choosing = ChooseSpec(
            machine=self.current, source=self.source, held_out=self.held_out, any_model=self.any_model
        )
        chosen: Chosen = yield from result_of("choose", choosing)
        training = FinetuneSpec(
            model=self.current.model,
            examples=chosen.examples,
            hyperparameters=self.hyperparameters,
            machine=self.current,
            keep_back=self._gate_cost(sampled) or plan.gate_cost or 0,
        )
        trained: FinetuneReport = yield from result_of("finetune", training)
        return TrainReport(
            sampled=sampled and sampled.model_copy(update={"cases": []}),
            runs=chosen.examples.size,
            finetune=trained,
            gate=(yield from self._measure(trained.checkpoint)),
        )

    def reinforcing(self, rl: RlMethod, base_model: str, start: Weights) -> RlSpec:
        return RlSpec(
            machine=self.current,
            base_model=base_model,
            cases=rl.cases,
            validation=rl.validation,
            settings=rl.settings,
            gate_runs=self._gate_runs,
            progress=RlProgress(weights=start),
        )

    def _measure(self, checkpoint: str | None) -> Stages[GateReport]:
        assert checkpoint
        revising = ReviseSpec(machine=self.current, files=model_files(checkpoint))
        candidate: Manifest = yield from result_of("revise", revising)
        report: GateReport = yield from result_of("gate", self.gate(candidate))
        return report

    @property
    def _gate_runs(self) -> int:
        return 2 * self.held_out.size * self.trials

    def _gate_cost(self, sampled: Report | None) -> Nanos | None:
        """Now that there are runs to go by."""
        if not sampled or not sampled.graded:
            return None
        return min((sampled.agent_cost + sampled.judge_cost) * self._gate_runs // sampled.graded, MAX_AMOUNT)


class PlanSpec(JobSpec):
    """Makes sure, where the training will run and before anything is spent, that all of it can be done."""

    Result = TrainPlan
    own_queue: ClassVar[Queue] = "train"
    kind: Literal["plan_training"] = "plan_training"

    train: TrainSpec

    @property
    def manifests(self) -> list[Manifest]:
        return self.train.manifests

    @property
    def case_sets(self) -> list[CaseSet]:
        return self.train.case_sets


def require_model_file(snapshot: Snapshot, model: str) -> None:
    if load_snapshot(revised(snapshot, model_files(_FUTURE_CHECKPOINT))).machine.model != _FUTURE_CHECKPOINT:
        raise MachineError(
            f"{snapshot.machine} does not read its model from model.json, so a checkpoint could not go live. "
            f'In its machine.py, write: model=model_from(__file__, "{model}")'
        )
