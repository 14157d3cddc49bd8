"""This job fine-tunes a LoRA on a set of examples."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.rl.steps import Weights
from machine_core.jobs.spec import Queue
from machine_core.jobs.step import TaskSpec
from machine_core.models.options import Name
from machine_core.models.rendering.example import Example
from machine_core.models.rendering.renderer import Datum, Renderer
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.money import Amount, Nanos


class Hyperparameters(Record):
    epochs: int = Field(3, ge=1, le=100, description="Train for this many passes over the examples.")
    rank: int = Field(32, ge=1, le=1024, description="Set the rank of the LoRA adapter.")
    learning_rate: float = Field(3e-4, gt=0, le=1, description="At the first step. It falls in a line towards 0.")
    batch_size: int = Field(16, ge=1, le=4096, description="Train on this many replies in each step.")


class SavedState(Record):
    """Training can go on from these weights and this optimizer."""

    step: int
    path: str


class FinetuneReport(Record):
    """While it trains, this is its progress too."""

    base_model: str
    hyperparameters: Hyperparameters
    renderer: str
    replies: int = Field(description="How many different replies it learns.")
    too_long: int = Field(0, description="Replies left out, since they do not fit the model's context.")
    steps: int
    tokens: int = Field(description="In all its steps.")
    losses: list[float] = Field(default_factory=list, description="By step: the mean over the replies' tokens.")
    states: list[SavedState] = Field(default_factory=list)
    checkpoint: str | None = Field(None, description="The trained model's name.")
    final_state: str | None = Field(None, description="Its weights, for reinforcement learning to start from.")
    cost: Amount | None = Field(None, description="With any steps repeated after a crash. Null without a price.")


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


class FinetuneSpec(TaskSpec):
    Result = FinetuneReport
    own_queue: ClassVar[Queue] = "train"
    kind: Literal["finetune"] = "finetune"

    model: Name = Field(description="A checkpoint stands for its base model, from which training always starts.")
    examples: CaseSet = Field(description="Each case's input is one line of chat JSON.")
    hyperparameters: Hyperparameters = Field(default_factory=Hyperparameters)
    machine: Manifest | None = Field(None, description="Which machine the ledger books it to.")
    keep_back: Amount = Field(0, description="What the budget must still hold once the training is paid for.")

    def routes(self, routing: Routing) -> list[Route]:
        return [routing.route(self.model)]

    def carry_out(self, context: Any) -> FinetuneReport:
        from machine_core.improve.train.trainer import finetune  # Only a worker needs the renderers.

        return finetune(context, self)


@dataclass(frozen=True)
class TrainingStep:
    data: list[Datum]
    learning_rate: float

    @property
    def tokens(self) -> int:
        return sum(datum.size for datum in self.data)

    def cost(self, route: Route) -> Nanos | None:
        return route.price.training_cost(self.tokens) if route.price else None


def render(examples: Iterable[Example], renderer: Renderer) -> Iterator[Datum]:
    """Make one datum for each different reply, since a file written turn by turn repeats a run's early replies."""
    turns = (turn for example in examples for turn in example.turns())
    different = {hashlib.sha256(turn.to_json().encode()).digest(): turn for turn in turns}
    return map(renderer.datum, different.values())


def plan_steps(data: list[Datum], settings: Hyperparameters) -> list[TrainingStep]:
    """The same examples always give the same steps, so a fine-tune can go on from any of them."""
    batches = []
    for epoch in range(settings.epochs):
        shuffled = random.Random(epoch).sample(data, len(data))
        batches += [shuffled[start : start + settings.batch_size] for start in range(0, len(data), settings.batch_size)]
    return [
        TrainingStep(batch, settings.learning_rate * (1 - done / len(batches))) for done, batch in enumerate(batches)
    ]
