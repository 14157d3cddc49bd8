"""This module estimates what the gate can detect with so many cases, and how many cases a difference needs."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from statistics import NormalDist

from machine_core.records.errors import Caution, MachineError
from machine_core.records.limits import MAX_CASES
from machine_core.records.text import excerpt, plural
from machine_core.stats.distributions import bisect, t_upper_tail
from machine_core.stats.evidence import Gain, LimitedLoss
from machine_core.stats.paired import UNSEEN_CASES, Paired, Threshold, unseen_failure_p

_POWER = 0.8
_BAD_LUCK = 1.05  # standard errors: more than `_POWER` alone asks for, since the other tests must pass too
_HOPELESS_GAIN = 0.3
_MODEST_GAIN = 0.15
_NORMAL = NormalDist()
_ROUND_NUMBERS = sorted({min(digits * 10**zeros, MAX_CASES) for digits in range(1, 100) for zeros in range(6)})


def detectable_gain(cases: int, trials: int, *, attempt: int = 1, min_z: float = 2.0) -> float | None:
    """Estimate the true gain in mean score that would pass 80% of the time. It is None if no result could pass.

    It assumes runs that pass or fail independently, at a rate of 0.5 - gain/2 on the live side and 0.5 + gain/2 on the
    candidate's, in every case. Steadier scores show a smaller gain. A gain that sits in a few of the cases, or a model
    that repeats itself in every trial, may need a larger one.
    """
    bar = Threshold.at(attempt, min_z)
    if not _could_pass(cases, trials, bar):
        return None
    return bisect(lambda gain: _detects(gain, cases, trials, bar), 0, 1)


def power_notice(cases: int, trials: int, *, attempt: int = 1, min_z: float = 2.0) -> str:
    """Write a notice for someone who is about to pay for a comparison. It is a `Caution` when that is hopeless."""
    gain = detectable_gain(cases, trials, attempt=attempt, min_z=min_z)
    size = _size(cases, trials, attempt)
    if gain is not None and gain <= _HOPELESS_GAIN:
        return f"With {size}, the gate can detect a gain of about {gain:.2g} in the mean score."
    if gain is None:
        warning = f"with {size}, no result at all can pass the gate."
    else:
        warning = f"with {size}, the gate is likely to miss any gain below {gain:.2f} in the mean score."
    bar = Threshold.at(attempt, min_z)
    enough = _fewest_cases(lambda more: _detects(_MODEST_GAIN, more, max(trials, 1), bar), at_least=2)
    return Caution(f"{warning} About {enough:,} cases would detect a gain of {_MODEST_GAIN}." if enough else warning)


def require_passable(cases: int, trials: int, *, attempt: int = 1, min_z: float = 2.0) -> None:
    """Refuse a gate that a candidate would fail even if it won every run."""
    bar = Threshold.at(attempt, min_z)
    if not _could_pass(cases, trials, bar):
        least = _fewest_cases(lambda more: _could_pass(more, trials, bar), at_least=cases + 1)
        raise MachineError(
            f"With {_size(cases, trials, attempt)}, no result at all can pass the gate. It takes at least {least} "
            "held-out cases, and many more for a modest gain. Add some, as with: machine cases draft NAME --holdout"
        )


def require_provable(name: str, max_loss: float, cases: int, trials: int, *, attempt: int, min_z: float) -> None:
    """Refuse a `max_loss` that no result could meet on the `cases` that its criterion applies to."""
    bar = Threshold.at(attempt, min_z)
    if not _could_meet(max_loss, 1, cases, trials, bar):
        least = _fewest_cases(lambda more: _could_meet(max_loss, 1, more, trials, bar), at_least=cases + 1)
        raise MachineError(
            f"'{excerpt(name)}' has max_loss={max_loss:g}, and applies to {cases:,} of the held-out cases. No result "
            f"at all could show a smaller loss. It takes at least {least} such cases. "
            f"{_for_a_tie(max_loss, trials, bar)}"
        )


def limit_caution(name: str, max_loss: float, cases: int, trials: int, *, attempt: int, min_z: float) -> Caution | None:
    """Warn if only a candidate that gains on the criterion could meet its `max_loss`."""
    bar = Threshold.at(attempt, min_z)
    if _could_meet(max_loss, 0, cases, trials, bar):
        return None
    return Caution(
        f"with {_size(cases, trials, attempt)}, only a candidate that gains on '{excerpt(name)}' can meet its "
        f"max_loss of {max_loss:g}. {_for_a_tie(max_loss, trials, bar)}"
    )


def _for_a_tie(max_loss: float, trials: int, bar: Threshold) -> str:
    least = _fewest_cases(lambda more: _could_meet(max_loss, 0, more, trials, bar), at_least=2)
    needs = f"{least:,} cases" if least else "more cases than a suite can hold"
    return f"One that matches the live version in every run needs {needs}."


def require_failable(cases: int, trials: int, *, min_z: float = 2.0) -> None:
    """Refuse a comparison that would not find a candidate worse even if it lost every run."""
    bar = Threshold.at(1, min_z)
    if not _could_differ(cases, trials, bar):
        least = _fewest_cases(lambda more: _could_differ(more, trials, bar), at_least=cases + 1)
        raise MachineError(
            f"With {_size(cases, trials, 1)}, even losing every run could be chance, so the comparison cannot fail. "
            f"It takes at least {least} cases, and many more for a modest loss."
        )


def _size(cases: int, trials: int, attempt: int) -> str:
    return f"{plural(cases, 'case')} × {plural(trials, 'trial')}" + (f" at attempt {attempt}" if attempt > 1 else "")


def cases_needed(paired: Paired, bar: Threshold) -> int | None:
    """Count the cases like these that would clear the bar 80% of the time, if the difference seen is the true one."""
    if not paired.difference:
        return None
    cases, alike = len(paired.pairs), Counter(paired.pairs)
    variances = {pair: pair.shuffled_variance for pair in alike}
    shuffled_spread = math.sqrt(math.fsum(variances[pair] * count for pair, count in alike.items()) / cases)
    spread = shuffled_spread if paired.stderr is None else paired.stderr * math.sqrt(cases)
    # No p-value is below one over the number of shuffles, and a case whose scores are all alike adds none.
    log_shuffles = math.fsum(
        _log_shuffles(len(pair.live), len(pair.candidate)) * count for pair, count in alike.items() if variances[pair]
    )
    shares = {difference: count / cases for difference, count in Counter(paired.differences).items()}
    failure, unseen = (paired.failure, paired.unseen) if isinstance(paired, Gain) else (-1, UNSEEN_CASES)

    def is_enough(more: int) -> bool:
        return _is_likely_to_clear(bar, more, abs(paired.difference), spread, shuffled_spread) and (
            paired.difference < 0 or _is_likely_to_outweigh(bar, more, shares, spread, failure, unseen)
        )

    return _fewest_cases(is_enough, at_least=max(cases + 1, math.ceil(-math.log(bar.alpha) / log_shuffles * cases)))


def _could_differ(cases: int, trials: int, bar: Threshold) -> bool:
    """Tell whether one side winning every run would be beyond chance."""
    return cases > 1 and trials > 0 and bar.admits(math.exp(-cases * _log_shuffles(trials, trials)))


def _could_pass(cases: int, trials: int, bar: Threshold) -> bool:
    """Tell whether the candidate would pass by winning every run."""
    return _could_differ(cases, trials, bar) and bar.admits(unseen_failure_p({1: cases}))


def _could_meet(max_loss: float, gain: float, cases: int, trials: int, bar: Threshold) -> bool:
    """Tell whether a criterion would meet its limit with this gain in every run."""
    return _could_differ(cases, trials, bar) and bar.admits(
        unseen_failure_p({gain + max_loss: cases}, max_loss - 1, LimitedLoss.unseen)
    )


def _detects(gain: float, cases: int, trials: int, bar: Threshold) -> bool:
    run_variance = (1 - gain**2) / 4
    spread = math.sqrt(2 * run_variance / trials)
    shuffled_spread = math.sqrt(spread**2 + gain**2 / (2 * trials - 1))
    # Passes come in whole numbers, and a shuffle that ties counts against the candidate.
    if not _is_likely_to_clear(bar, cases, gain, spread, shuffled_spread, tie=1 / (trials * cases)):
        return False
    return _is_likely_to_outweigh(bar, cases, Counter([gain - spread, gain + spread]), spread)


def _is_likely_to_outweigh(
    bar: Threshold,
    cases: int,
    weights: Mapping[float, float],
    spread: float,
    failure: float = -1,
    unseen: float = UNSEEN_CASES,
) -> bool:
    """Tell whether differences in these proportions pass the unseen-failure test in a somewhat unlucky draw."""
    bad_luck, each = _BAD_LUCK * spread / math.sqrt(cases), cases / math.fsum(weights.values())
    drawn: defaultdict[float, float] = defaultdict(float)
    for difference, weight in weights.items():
        drawn[difference - bad_luck] += weight * each
    return bar.admits(unseen_failure_p(drawn, failure, unseen))


def _is_likely_to_clear(
    bar: Threshold, cases: int, gain: float, spread: float, shuffled_spread: float, tie: float = 0
) -> bool:
    """This uses normal approximations. The spreads are of one case's difference, as it comes and under shuffling."""
    margin, freedom, root = _NORMAL.inv_cdf(_POWER), cases - 1, math.sqrt(cases)
    if (gain - tie) * root < -_NORMAL.inv_cdf(bar.alpha) * shuffled_spread + margin * spread:
        return False
    if not spread:
        return True
    t = _likely_t(gain * root / spread, freedom, margin)
    return t >= bar.min_z and bar.admits(t_upper_tail(t, freedom))


def _likely_t(true_t: float, freedom: int, margin: float) -> float:
    """Solve Abramowitz and Stegun 26.7.10 for the noncentral t quantile that lies `margin` deviations low."""
    a, b = 1 - 1 / (4 * freedom), 1 / (2 * freedom)
    return (a * true_t - margin * math.sqrt(a**2 + b * (true_t**2 - margin**2))) / (a**2 - b * margin**2)


def _fewest_cases(is_enough: Callable[[int], bool], at_least: int) -> int | None:
    """Give two significant figures, which is already more than an estimate deserves."""
    index = bisect_left(_ROUND_NUMBERS, True, lo=bisect_left(_ROUND_NUMBERS, at_least), key=is_enough)
    return _ROUND_NUMBERS[index] if index < len(_ROUND_NUMBERS) else None


def _log_shuffles(live_trials: int, candidate_trials: int) -> float:
    return (
        math.lgamma(live_trials + candidate_trials + 1)
        - math.lgamma(live_trials + 1)
        - math.lgamma(candidate_trials + 1)
    )
