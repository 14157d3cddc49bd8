"""A reinforcement-learning job and its steps pass these records to each other. Graded rollouts become a step's data."""

import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from pydantic import Field

from machine_core.improve.train.rl.curve import WINDOW, Step
from machine_core.jobs.report import RunSummary
from machine_core.jobs.suite import SuiteSpec
from machine_core.models.route import Route
from machine_core.models.routing import Routing
from machine_core.records.base import Record
from machine_core.records.case import CaseSet
from machine_core.records.messages import SampledTokens

Loss = Literal["importance_sampling", "ppo", "cispo"]

_NO_SPREAD = 1e-9

FEWEST_STEPS = 10
MAX_STEPS = 10_000
VALIDATION_TRIALS = 4
_MOST_VALIDATIONS = 10


@dataclass
class RlDatum:
    """It has a logprob and an advantage for each token. Both are 0 on what the model only read."""

    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    logprobs: "array[float]" = field(default_factory=lambda: array("f"))
    advantages: "array[float]" = field(default_factory=lambda: array("f"))

    @property
    def size(self) -> int:
        """Count the tokens that are billed. The last one is only a target."""
        return len(self.tokens) - 1

    def extend(self, turn: SampledTokens, advantage: float) -> None:
        read = turn.prompt[len(self.tokens) :]
        self.tokens.extend([*read, *turn.sampled])
        self.logprobs.extend([0.0] * len(read) + turn.logprobs)
        self.advantages.extend([0.0] * len(read) + [advantage] * len(turn.sampled))


def advantages_by_group(rollouts: Iterable[RunSummary]) -> list[dict[str, float]]:
    """For each case, give its rollouts' rewards less their mean, by run. A group with no spread is empty.

    A rollout without a score is left out: as a 0 it would teach the model to avoid whatever it happened to do.
    """
    groups: dict[str | None, dict[str, float]] = {}
    for run in rollouts:
        if run.score is not None:
            groups.setdefault(run.case_id, {})[run.id] = run.score
    return [_centred(rewards) for rewards in groups.values()]


def _centred(rewards: dict[str, float]) -> dict[str, float]:
    if max(rewards.values()) - min(rewards.values()) < _NO_SPREAD:
        return {}
    mean = fmean(rewards.values())
    return {run: reward - mean for run, reward in rewards.items()}


def data_of(turns: Iterable[SampledTokens], advantage: float) -> Iterator[RlDatum]:
    """Turns share a datum while each prompt extends the tokens so far. Dropping earlier thinking starts another."""
    datum = RlDatum()
    for turn in turns:
        if turn.prompt[: len(datum.tokens)] != datum.tokens.tolist():
            yield datum
            datum = RlDatum()
        datum.extend(turn, advantage)
    if datum.tokens:
        yield datum


class RlSettings(Record):
    """The defaults are tinker-cookbook's."""

    steps: int = Field(
        FEWEST_STEPS,
        ge=1,
        le=MAX_STEPS,
        description="With rl, train for this many steps. The default is one pass over the cases, or 10 steps if that "
        "is more.",
    )
    group_size: int = Field(16, ge=2, le=1000, description="With rl, sample this many rollouts of each case in a step.")
    cases_per_step: int = Field(128, ge=1, le=10_000, description="With rl, use at most this many cases in a step.")
    loss: Loss = Field("importance_sampling", description="With rl, use this loss function.")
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

    @property
    def chosen(self) -> ValidationScore | None:
        return next((one for one in self.validations if one.weights.model == self.checkpoint), None)
