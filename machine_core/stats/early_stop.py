"""When the cases seen so far settle a comparison. docs/reasons/gate.md gives the rule, and what it costs and saves."""

import math
from itertools import count, takewhile
from statistics import NormalDist
from typing import NamedTuple

from machine_core.stats.evidence import Evidence
from machine_core.stats.paired import Threshold
from machine_core.stats.unseen_failure import UNSEEN_CASES

_FIRST_LOOK = 25
_LATEST_LOOK = 0.8  # of the cases; a later one could save little
_EARLY_SHARE = 0.05
_HOPELESS = 0.01
_NORMAL = NormalDist()


class Look(NamedTuple):
    cases: int
    share: float  # of α. The shares of all looks sum to 1, so looking often promotes no more often by chance.


def looks(cases: int) -> list[Look]:
    """The last is at all the cases, and of few cases it is the only one."""
    early = list(takewhile(lambda seen: seen <= _LATEST_LOOK * cases, (_FIRST_LOOK * 2**wave for wave in count())))
    return [*(Look(seen, _EARLY_SHARE / len(early)) for seen in early), Look(cases, 1 - _EARLY_SHARE if early else 1)]


def is_settled(evidence: Evidence, bar: Threshold, look: Look, cases: int, seeks_loss: bool = False) -> bool:
    """With `seeks_loss`, it also goes on for as long as more cases might show that the candidate is worse."""
    if evidence.passes(bar, look.share):
        # The cases that are left might show that a criterion which is behind is worse.
        return all(criterion.difference >= 0 for criterion in evidence.criteria.values())
    overall, strict = evidence.overall, bar.part(look.share)
    if seeks_loss and _chance_to_clear([-difference for difference in overall.differences], cases, bar) >= _HOPELESS:
        return overall.is_refuted(strict)
    is_hopeless = _chance_to_clear(evidence.with_margin.differences, cases, bar) < _HOPELESS
    return is_hopeless or overall.is_refuted(strict) or bool(evidence.worse_criteria(strict))


def _chance_to_clear(differences: list[float], cases: int, bar: Threshold) -> float:
    """Predict the chance that the mean over all the cases clears the bar, by a normal approximation.

    Half a case that gained outright joins those seen, so that a gain which sits in a few cases is not given up on.
    """
    seen = len(differences) + UNSEEN_CASES
    mean = (math.fsum(differences) + UNSEEN_CASES) / seen
    squares = math.fsum((difference - mean) ** 2 for difference in differences) + UNSEEN_CASES * (1 - mean) ** 2
    spread = math.sqrt(squares / (seen - 1))
    needed = max(-_NORMAL.inv_cdf(bar.alpha), bar.min_z) * spread / math.sqrt(cases)
    if not spread:
        return float(mean > needed)
    return _NORMAL.cdf((mean - needed) / (spread * math.sqrt(1 / seen - 1 / cases)))
