"""A curve says how each step went, and what a run of steps is a sign of."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Self

from pydantic import Field

from machine_core.definition.manifest import Manifest
from machine_core.jobs.report import RunSummary
from machine_core.records.base import Record
from machine_core.records.money import Amount, format_money

WINDOW = 3  # steps that are averaged before anything is concluded
_NEARLY_ALL = 0.9
_CLEAR_MOVE = 0.1


class Step(Record):
    """Its means are over the graded rollouts, which were sampled before its update."""

    number: int
    reward: float
    criteria: dict[str, float]
    length: float = Field(description="Output tokens in a rollout.")
    groups: int
    skipped: int = Field(description="Groups whose rollouts all had the same reward.")
    left_out: int = Field(description="Rollouts that errored or could not be graded.")
    best: str = Field(description="A run's id.")
    worst: str
    trained_tokens: int = 0
    cost: Amount | None = Field(None, description="Of sampling, judges and training. Null without a price.")

    @classmethod
    def of(cls, number: int, rollouts: Sequence[RunSummary], planned: int, groups: Sequence[dict[str, float]]) -> Self:
        rewards = {run.id: run.score for run in rollouts if run.score is not None}
        graded = [run for run in rollouts if run.id in rewards]
        return cls(
            number=number,
            reward=fmean(rewards.values()),
            criteria=_means(run.scores for run in graded),
            length=fmean(run.usage.output for run in graded),
            groups=len(groups),
            skipped=sum(not group for group in groups),
            left_out=planned - len(graded),
            best=max(rewards, key=rewards.__getitem__),
            worst=min(rewards, key=rewards.__getitem__),
        )

    def headline(self, steps: int) -> str:
        criteria = ", ".join(f"{name} {mean:.2f}" for name, mean in self.criteria.items())
        cost = "$?" if self.cost is None else format_money(self.cost)
        return (
            f"Step {self.number:,} of {steps:,}: reward {self.reward:.3f} ({criteria}), {self.length:,.0f} tokens a "
            f"rollout, {cost}. Best run {self.best[:8]}, worst {self.worst[:8]}."
        )


def _means(scores: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Average each criterion over those that have it, since a criterion need not apply to every case."""
    by_criterion = defaultdict[str, list[float]](list)
    for one in scores:
        for name, score in one.items():
            by_criterion[name].append(score)
    return {name: fmean(values) for name, values in by_criterion.items()}


def criteria_in(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(name for step in steps for name in step.criteria))


def why_stalled(latest: Sequence[Step]) -> str | None:
    """Only a difference between two rollouts of one case teaches anything."""
    skipped, groups = sum(step.skipped for step in latest), sum(step.groups for step in latest)
    if skipped < _NEARLY_ALL * groups:
        return None
    reward = fmean(step.reward for step in latest)
    if reward >= 0.5:
        cause = "too easy. Add harder ones"
    else:
        cause = "too hard. Add easier ones or partial credit, or start from a supervised fine-tune"
    return (
        f"In {skipped:,} of the last {groups:,} groups every rollout had the same reward ({reward:.2f} on average), "
        f"so the cases are {cause}."
    )


def gaming_warning(machine: Manifest, steps: Sequence[Step]) -> str | None:
    """It compares the first steps with the last, so it needs only those."""
    if len(steps) < 2 * WINDOW:
        return None
    early, late = (_means(step.criteria for step in some) for some in (steps[:WINDOW], steps[-WINDOW:]))
    means = {name: (early[name], late[name]) for name in early if name in late}
    judged = {name for name, criterion in machine.criteria.items() if criterion.grader.is_paid}
    risen = [name for name, (first, last) in means.items() if name in judged and last - first >= _CLEAR_MOVE]
    fallen = [name for name, (first, last) in means.items() if name not in judged and first - last >= _CLEAR_MOVE]
    if not (risen and fallen):
        return None
    up, down = ("{} ({:.2f} to {:.2f})".format(name, *means[name]) for name in (risen[0], fallen[0]))
    return (
        f"The judged criterion {up} rose while the checked criterion {down} fell. "
        "The model may be gaming the judge, so read the best rollouts."
    )
