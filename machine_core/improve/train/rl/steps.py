"""A reinforcement-learning job and its steps pass these records to each other."""

import math
from typing import Literal

from pydantic import Field

from machine_core.improve.train.rl.curve import WINDOW, Step
from machine_core.improve.train.rl.data import Loss
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.routing import Route, Routing
from machine_core.records.base import Record
from machine_core.records.case_set import CaseSet

FEWEST_STEPS = 10
MAX_STEPS = 10_000
VALIDATION_TRIALS = 4
_MOST_VALIDATIONS = 10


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

    @property
    def validates_every(self) -> int:
        return math.ceil(self.steps / _MOST_VALIDATIONS)

    def planned_rollouts(self, validation: CaseSet) -> tuple[int, int]:
        """Count the rollouts that it trains on, and those that validate."""
        validations = 1 + math.ceil(self.steps / self.validates_every)
        return self.steps * self.cases_per_step * self.group_size, validations * validation.size * VALIDATION_TRIALS


class Weights(Record):
    model: str = Field(description="The name to sample them by.")
    state: str | None = Field(None, description="The path to train on from. A base model has none.")
    step: int = Field(0, description="The last step that changed them.")
    lasting: bool = Field(True, description="If not, they are deleted once later ones are safe.")


class ValidationScore(Record):
    """This is some weights' mean reward on the training cases that are never trained on."""

    weights: Weights
    reward: float


class RolloutsSpec(SuiteSpec):
    """These are ordinary trials, sampled from given weights of the machine's model, and priced as that model."""

    is_step = True
    kind: Literal["rollouts"] = "rollouts"  # type: ignore[assignment]

    weights: str

    def agent_route(self, routing: Routing) -> Route:
        return super().agent_route(routing).model_copy(update={"weights": self.weights})


class Update(Record):
    step: Step
    weights: Weights
    stop: str | None = Field(description="Why no more steps should be taken, if so.")


class RlProgress(Record):
    """This holds all that a step needs of those before it, and does not grow with them."""

    weights: Weights
    steps_taken: int = 0
    replaced: Weights | None = None
    earlier: list[Step] = Field(default_factory=list)
    validations: list[ValidationScore] = Field(default_factory=list)
    stop: str | None = None

    @property
    def best(self) -> Weights | None:
        """Of weights that score the same, the most trained are the best."""
        trained = [(one.reward, one.weights.step, one.weights) for one in self.validations if one.weights.step]
        return max(trained, key=lambda entry: entry[:2])[2] if trained else None

    def after(self, update: Update) -> "RlProgress":
        steps = [*self.earlier, update.step]
        return RlProgress(
            weights=update.weights,
            steps_taken=update.step.number,
            replaced=self.replaced if update.weights == self.weights else self.weights,
            earlier=[*steps[:WINDOW], *steps[WINDOW:][-WINDOW:]],
            validations=self.validations,
            stop=update.stop,
        )


class RlReport(Record):
    """While it trains, this is its progress too."""

    base_model: str
    settings: RlSettings
    steps: list[Step]
    validations: list[ValidationScore] = Field(description="The first is of the weights that it started from.")
    checkpoint: str | None = Field(description="The trained weights with the best validation.")
    stop: str | None = Field(description="Why it ended before its last step, if it did.")
    warning: str | None
