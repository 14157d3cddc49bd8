"""Both sides' graded cases are the evidence for a verdict. A costly figure is worked out only when needed."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Protocol

from machine_core.records.errors import MachineError
from machine_core.stats.distributions import t_upper_tail
from machine_core.stats.paired import UNSEEN_CASES, Pair, Paired, Threshold, unseen_failure_p
from machine_core.stats.summary import estimate

Verdict = Literal["better", "no_worse", "worse", "inconclusive"]
PASSING: tuple[Verdict, ...] = ("better", "no_worse")

MAX_MARGIN = 0.5
LEAST_SAVING = 0.1

_FEW_MOVED = 100  # with more, the permutation test is slow, and a gain that passes the other two is no lucky trial

# By what a saving would make the candidate ("cheaper", "faster"): what a run of each case took, live and candidate.
Expenses = Mapping[str, Sequence[tuple[float, float]]]


class GradedCase(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def input(self) -> str: ...
    @property
    def scores(self) -> Sequence[float]: ...
    @property
    def criteria(self) -> Mapping[str, Sequence[float]]: ...


class GateSide(Protocol):
    """The gate reads this much of a report. Scores are in trial order."""

    @property
    def cases(self) -> Sequence[GradedCase]: ...
    @property
    def is_complete(self) -> bool: ...


class Match(NamedTuple):
    live: GradedCase
    candidate: GradedCase


class Gain(Paired):
    """This claims that the candidate is ahead, once `margin` is added to each of its scores."""

    unseen: ClassVar[float] = UNSEEN_CASES

    def __init__(self, pairs: Sequence[Pair], margin: float = 0) -> None:
        if margin:
            pairs = [Pair(pair.live, tuple([score + margin for score in pair.candidate])) for pair in pairs]
        super().__init__(pairs)
        self.failure = margin - 1

    @cached_property
    def unseen_failure_p(self) -> float:
        return unseen_failure_p(Counter(self.differences), self.failure, self.unseen)

    @property
    def largest_p(self) -> float:
        """It is one-sided the way the difference lies. A loss needs no proof against unseen failures."""
        if self.difference <= 0:
            return self.p_value
        few_moved = sum(map(bool, self.differences)) <= _FEW_MOVED
        return max(self.unseen_failure_p, self.p_value if few_moved else self.t_test_p)

    def is_shown(self, bar: Threshold) -> bool:
        """The costly test is last, and so is often spared."""
        is_ahead = self.difference > 0 and self.reaches(bar.min_z) and bar.admits(self.t_test_p)
        return is_ahead and bar.admits(self.unseen_failure_p) and bar.admits(self.largest_p)

    def is_refuted(self, bar: Threshold) -> bool:
        return self.difference < 0 and self.clears(bar)


class LimitedLoss(Gain):
    """This claims that a criterion lost less than its `max_loss`, which is the margin.

    Rare outright failures are how a criterion usually loses, and half an unseen case lets those through at up to
    three times α. With a whole one, the test is the exact binomial one for them.
    """

    unseen = 1


@dataclass(frozen=True)
class Evidence:
    live: GateSide
    candidate: GateSide
    margin: float = 0
    expenses: Expenses | None = None
    max_losses: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.margin <= MAX_MARGIN:
            raise MachineError(f"--margin is {self.margin}. Give a score from 0 to {MAX_MARGIN}, such as 0.05.")

    @cached_property
    def matches(self) -> list[Match]:
        before, after = ({case.id: case for case in side.cases if case.scores} for side in (self.live, self.candidate))
        return [Match(before[case_id], after[case_id]) for case_id in sorted(before.keys() & after.keys())]

    @cached_property
    def overall(self) -> Gain:
        return Gain([Pair(tuple(match.live.scores), tuple(match.candidate.scores)) for match in self.matches])

    @cached_property
    def with_margin(self) -> Gain:
        return Gain(self.overall.pairs, self.margin) if self.margin else self.overall

    @cached_property
    def criteria(self) -> dict[str, Gain]:
        pairs: dict[str, list[Pair]] = defaultdict(list)
        for live, candidate in self.matches:
            for name, scores in live.criteria.items():
                if scores and candidate.criteria.get(name):
                    pairs[name].append(Pair(tuple(scores), tuple(candidate.criteria[name])))
        return {name: Gain(pairs[name]) for name in pairs}

    @cached_property
    def with_max_losses(self) -> dict[str, LimitedLoss]:
        limits = self.max_losses
        return {name: LimitedLoss(gain.pairs, limits[name]) for name, gain in self.criteria.items() if name in limits}

    @cached_property
    def is_fully_graded(self) -> bool:
        """A case or a criterion that only one side has could be just where the candidate fails."""
        sides = (self.live, self.candidate)
        graded = {sum(bool(case.scores) for case in side.cases) for side in sides}  # Both may leave a task out.
        return (
            all(side.is_complete for side in sides)
            and graded == {len(self.matches)}
            and all(match.live.criteria.keys() == match.candidate.criteria.keys() for match in self.matches)
        )

    def worse_criteria(self, bar: Threshold) -> list[str]:
        return [name for name, gain in self.criteria.items() if gain.is_refuted(bar.part(1 / len(self.criteria)))]

    def unproven_limits(self, bar: Threshold) -> list[str]:
        """Name the criteria that may have lost their `max_loss`. A pass needs them all, so they need not share α."""
        claims = self.with_max_losses
        return [name for name in self.max_losses if name not in claims or not claims[name].is_shown(bar)]

    def savings(self, bar: Threshold) -> dict[str, float]:
        """Give the share that is saved of each expense, where that is more than `LEAST_SAVING` beyond chance."""
        expenses = self.expenses or {}
        return {
            name: 1 - math.fsum(after for _, after in pairs) / math.fsum(before for before, _ in pairs)
            for name, pairs in expenses.items()
            if _is_saved(pairs, bar.part(1 / len(expenses)))
        }

    def passes(self, bar: Threshold, share: float = 1) -> bool:
        """A pass may use only `share` of α. Objections use all of it."""
        strict = bar.part(share)
        is_shown = self.overall.is_shown(strict) or (
            self.margin and self.with_margin.is_shown(strict) and self.savings(strict)
        )
        return (
            bool(is_shown)
            and self.is_fully_graded
            and not (self.overall.is_refuted(bar) or self.worse_criteria(bar) or self.unproven_limits(strict))
        )

    def verdict(self, bar: Threshold, share: float = 1) -> Verdict:
        if self.passes(bar, share):
            return "better" if self.overall.is_shown(bar.part(share)) else "no_worse"
        return "worse" if self.overall.is_refuted(bar) else "inconclusive"


def _is_saved(pairs: Sequence[tuple[float, float]], bar: Threshold) -> bool:
    if len(pairs) < 2:
        return False
    saved, stderr = estimate([(1 - LEAST_SAVING) * before - after for before, after in pairs])
    return saved > 0 and (not stderr or bar.admits(t_upper_tail(saved / stderr, len(pairs) - 1)))
