"""From groups of graded rollouts to what a step trains on."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from machine_core.jobs.report import RunSummary
from machine_core.records.tokens import SampledTokens

Loss = Literal["importance_sampling", "ppo", "cispo"]

_NO_SPREAD = 1e-9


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
