"""The three tests that a difference between two sides must pass, for the score or for one criterion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from machine_core.records.errors import MachineError
from machine_core.stats.distributions import t_upper_tail
from machine_core.stats.permutation import Pair, permutation_p
from machine_core.stats.summary import estimate
from machine_core.stats.tail import NOISE

FALSE_PROMOTION_RATE = 0.05


@dataclass(frozen=True)
class Threshold:
    """A difference must clear this."""

    alpha: float
    min_z: float

    @classmethod
    def at(cls, attempt: int, min_z: float) -> "Threshold":
        """1/(k(k+1)) sums to 1, so all the attempts there can ever be share one false promotion rate."""
        if attempt < 1:
            raise MachineError(f"The attempt is {attempt}, but attempts are counted from 1.")
        if not 0 <= min_z < math.inf:
            raise MachineError(f"--min-z is {min_z}. Give a number of standard errors that is 0 or more, such as 2.")
        return cls(FALSE_PROMOTION_RATE / (attempt * (attempt + 1)), min_z)

    def part(self, share: float) -> "Threshold":
        """Give the bar for one of several tests that share α."""
        return Threshold(self.alpha * share, self.min_z)

    def admits(self, p_value: float) -> bool:
        return p_value <= self.alpha * (1 + NOISE)


class Paired:
    """This is the candidate less the live side, over one case or more. p-values are one-sided, the way it lies."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self.live_mean = fmean([math.fsum(pair.live) / len(pair.live) for pair in pairs])
        self.candidate_mean = fmean([math.fsum(pair.candidate) / len(pair.candidate) for pair in pairs])
        self.differences = [_without_noise(pair.difference) for pair in pairs]
        difference, stderr = estimate(self.differences)
        self.difference = _without_noise(difference)
        self.stderr = 0.0 if stderr and max(self.differences) - min(self.differences) <= NOISE else stderr

    @cached_property
    def t_test_p(self) -> float:
        if self.stderr is None or not self.difference:
            return 1.0
        return t_upper_tail(abs(self.difference) / self.stderr, len(self.pairs) - 1) if self.stderr else 0.0

    @cached_property
    def p_value(self) -> float:
        if self.t_test_p == 1:
            return 1.0
        winner_last = self.pairs if self.difference > 0 else [Pair(pair.candidate, pair.live) for pair in self.pairs]
        return max(self.t_test_p, permutation_p(winner_last))

    def reaches(self, min_z: float) -> bool:
        return self.stderr is not None and abs(self.difference) >= min_z * self.stderr * (1 - NOISE)

    def clears(self, bar: Threshold) -> bool:
        """It may clear in either direction. The costly test is last, so it is often skipped."""
        return self.reaches(bar.min_z) and bar.admits(self.t_test_p) and bar.admits(self.p_value)


def _without_noise(difference: float) -> float:
    return difference if abs(difference) > NOISE else 0.0
