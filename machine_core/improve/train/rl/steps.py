"""The children of a reinforcement-learning job."""

from typing import ClassVar, Literal

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.improve.train.rl.curve import Step
from machine_core.improve.train.rl.data import Loss
from machine_core.jobs.spec import JobSpec, Queue
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import Route, Routing
from machine_core.records.base import Record

FEWEST_STEPS = 10
MAX_STEPS = 10_000


class RlSettings(Record):
    """The defaults are tinker-cookbook's."""

    steps: int = Field(
        FEWEST_STEPS, ge=1, le=MAX_STEPS, description="For rl. By default one pass over the cases, and at least 10."
    )
    group_size: int = Field(16, ge=2, le=1000, description="For rl: rollouts of each case in a step.")
    cases_per_step: int = Field(128, ge=1, le=10_000, description="For rl: the most cases in a step.")
    loss: Loss = Field("importance_sampling", description="For rl: the loss function.")
    rank: int = Field(32, ge=1, le=1024)
    learning_rate: float = Field(4e-5, gt=0, le=1)


class Weights(Record):
    model: str = Field(description="The name to sample them by.")
    state: str | None = Field(None, description="The path to train on from. A base model has none.")
    step: int = Field(0, description="The last step that changed them.")
    lasting: bool = Field(True, description="If not, they are deleted once later ones are safe.")


class ValidationScore(Record):
    """Some weights' mean reward on the training cases that are never trained on."""

    weights: Weights
    reward: float


class RolloutsSpec(SuiteSpec):
    """Ordinary trials, sampled from given weights of the machine's model, and priced as that model."""

    kind: Literal["rollouts"] = "rollouts"  # type: ignore[assignment]

    weights: str

    def agent_route(self, routing: Routing) -> Route:
        return super().agent_route(routing).model_copy(update={"weights": self.weights})


class Update(Record):
    step: Step
    weights: Weights
    stop: str | None = Field(description="Why no more steps should be taken, if so.")


class UpdateSpec(JobSpec):
    """Trains on the rollouts of a sibling, and saves the new weights."""

    Result = Update
    own_queue: ClassVar[Queue] = "train"
    kind: Literal["rl_update"] = "rl_update"

    machine: Manifest
    settings: RlSettings
    number: int
    rollouts: str = Field(description="The sibling's key.")
    weights: Weights
    obsolete: Weights | None
    is_validated: bool
    earlier: list[Step] = Field(description="The first few and the latest few.")
    runs_kept_back: int = Field(description="How many the budget must still pay for after the last step.")

    @property
    def manifests(self) -> list[Manifest]:
        return [self.machine]


class RlReport(Record):
    """While it trains, this is its progress too."""

    base_model: str
    settings: RlSettings
    steps: list[Step]
    validations: list[ValidationScore] = Field(description="The first is of the weights that it started from.")
    checkpoint: str | None = Field(description="The trained weights with the best validation.")
    stop: str | None = Field(description="Why it ended before its last step, if it did.")
    warning: str | None


class ConcludeSpec(JobSpec):
    """Stores its parent's chosen checkpoint, and gathers every step's figures."""

    Result = RlReport
    kind: Literal["rl_report"] = "rl_report"
