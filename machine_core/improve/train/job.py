"""This job trains a machine's model by either method, and puts the checkpoint through the gate."""

from functools import partial
from itertools import islice
from typing import Literal, Self

from pydantic import Field, model_validator

from machine_core.definition.loading import load_snapshot
from machine_core.definition.manifest import Manifest
from machine_core.definition.snapshot import MachineName, Snapshot, revised
from machine_core.improve.gate.compare import GateOptions
from machine_core.improve.gate.propose import EndsAtGate, GateReport, GateSpec, model_files, require_own_model, revise
from machine_core.improve.train.context import TrainingContext, open_session, pausing_on_faults
from machine_core.improve.train.examples import as_cases, examples_for
from machine_core.improve.train.finetune import FinetuneReport, FinetuneSpec, Hyperparameters, TrainPlan
from machine_core.improve.train.rl.job import rl
from machine_core.improve.train.rl.steps import RlProgress, RlReport, RlSettings
from machine_core.jobs.report import Report
from machine_core.jobs.spec import JobFailed, Stages, result_of
from machine_core.jobs.step import step
from machine_core.jobs.suite import SuiteSpec, Trials
from machine_core.models.prompt import ToolSchema
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.renderer import renderer_for
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.errors import MachineError
from machine_core.records.messages import AssistantMessage, Message, SystemMessage, ToolCall, UserMessage
from machine_core.records.money import MAX_AMOUNT, Nanos

MOST_RUNS = 10_000  # A fine-tune takes only the newest.
_FUTURE_CHECKPOINT = "the checkpoint"


class Chosen(Record):
    examples: CaseSet


@step()
def choose(context: TrainingContext, *, machine: Manifest, source: str, held_out: CaseSet, any_model: bool) -> Chosen:
    """Store the good runs of `source` as examples for `machine`."""
    base = context.base_of(context.job.routing.route(machine.model).model)
    good_runs = partial(context.good_runs, source, None if any_model else base)
    examples = examples_for(context.loaded(machine.snapshot).machine, good_runs, context.get_cases(held_out.hash))
    if not (cases := as_cases(islice(examples, MOST_RUNS))):
        raise JobFailed(
            f"No run of {source} {'' if any_model else f'on {base} '}scored 1, so there is nothing to learn "
            "from. Train with more --samples, or run a suite on a stronger --model and train with --any-model."
        )
    return Chosen(examples=context.put_cases(cases))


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
    trials: Trials = Field(3, description="Run each held-out case this many times on each side of the gate.")
    any_model: bool = Field(False, description="Also learn from good runs that other models made.")


class TrainSpec(TrainOptions, EndsAtGate):
    Result = TrainReport
    subject = "current"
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
    def challenger(self) -> Manifest:
        return self.current

    def routes(self, routing: Routing) -> list[Route]:
        """The model to be trained comes first. Its checkpoint is given the same price once it has a name."""
        require_own_model(routing, self.live.model, _FUTURE_CHECKPOINT)
        return [*self.gate(self.current).routes(routing), *(self.sampling.routes(routing) if self.sampling else [])]

    def stages(self) -> Stages[TrainReport]:
        yield from self.try_live_side()
        plan: TrainPlan = yield from result_of("plan", plan_training(train=self))
        if self.rl and plan.start:
            reinforcing = rl(
                machine=self.current,
                base_model=plan.base_model,
                cases=self.rl.cases,
                validation=self.rl.validation,
                settings=self.rl.settings,
                gate_runs=self._gate_runs,
                progress=RlProgress(weights=plan.start),
            )
            reinforced: RlReport = yield from result_of("rl", reinforcing)
            return TrainReport(rl=reinforced, gate=(yield from self._measure(reinforced.checkpoint)))
        sampled: Report | None = (yield from result_of("sample", self.sampling)) if self.sampling else None
        choosing = choose(machine=self.current, source=self.source, held_out=self.held_out, any_model=self.any_model)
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

    def _measure(self, checkpoint: str | None) -> Stages[GateReport]:
        assert checkpoint
        revising = revise(machine=self.current, files=model_files(checkpoint))
        candidate: Manifest = yield from result_of("revise", revising)
        report: GateReport = yield from result_of("gate", self.gate(candidate))
        return report

    @property
    def _gate_runs(self) -> int:
        return 2 * self.held_out.size * self.trials

    def _gate_cost(self, sampled: Report | None) -> Nanos | None:
        """Estimate it again, now that there are runs to go by."""
        if not sampled or not sampled.graded:
            return None
        return min((sampled.agent_cost + sampled.judge_cost) * self._gate_runs // sampled.graded, MAX_AMOUNT)


@step("train")
def plan_training(context: TrainingContext, *, train: TrainSpec) -> TrainPlan:
    """Make sure, where the training will run and before anything is spent, that all of it can be done."""
    machine = train.current
    require_model_file(context.loaded(machine.snapshot).snapshot, machine.model)
    planned = context.plan(context.job, train)
    with pausing_on_faults(), open_session(context, context.job.routing.agent(machine.model)) as session:
        session.longest_context(planned.base_model)
    # A conversation like its runs shows whether the model's format has a place for all of them.
    renderer, tools = renderer_for(planned.base_model), list[ToolSchema](machine.tools)
    said: list[Message] = [SystemMessage(text=machine.instructions), UserMessage(text="Hello.")]
    if train.rl:
        renderer.prompt(Example(said, tools))
    else:
        calls = [ToolCall(id="call_0", name=tool.name, arguments="{}") for tool in tools[:1]]
        renderer.datum(Example([*said, AssistantMessage(text="Hello.", tool_calls=calls)], tools))
    return planned


def require_model_file(snapshot: Snapshot, model: str) -> None:
    if load_snapshot(revised(snapshot, model_files(_FUTURE_CHECKPOINT))).machine.model != _FUTURE_CHECKPOINT:
        raise MachineError(
            f"{snapshot.machine} does not read its model from model.json, so a checkpoint could not go live. "
            f'In its machine.py, write: model=model_from(__file__, "{model}")'
        )
