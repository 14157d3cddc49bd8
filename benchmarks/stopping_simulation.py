"""How often --precision's interval holds the true mean, and how often --race loses the best cell.

See docs/reasons/accuracy.md. Exits with 1 if either breaks its promise by more than the simulation's own error, if
stopping takes too many runs, or if a naive rule passes the same check.
"""

import argparse
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from random import Random
from statistics import fmean
from typing import NamedTuple

from machine_core.jobs.rounds import Scores, in_a_race
from machine_core.stats import stopping
from machine_core.stats.distributions import t_upper_tail
from machine_core.stats.stopping import ERROR_RATE, Span
from machine_core.stats.summary import estimate

PRECISION = 0.03
MOST_RUNS = 1.2  # times the fixed size that someone who knew the scores' spread would have chosen
NAIVE_STEP = 30

# A trial's score, or None if it errored.
Trial = Callable[[], float | None]


class Population(NamedTuple):
    """`case` draws a case, and gives the way in which its trials are scored."""

    mean: float
    case: Callable[[Random], Trial]
    cases: int = 5000
    trials: int = 1


class Field(NamedTuple):
    """`case` draws a case, with a way to score it for each cell. No cell is better than the first."""

    case: Callable[[Random], Sequence[Trial]]
    cases: int = 1000
    trials: int = 1


def coin(random: Random, chance: float, win: float = 1, loss: float | None = 0) -> Trial:
    return lambda: win if random.random() < chance else loss


def passing(rate: float) -> Population:
    return Population(rate, lambda random: coin(random, rate))


def alike(chances: Sequence[float]) -> Callable[[Random], Sequence[Trial]]:
    """A case is as hard for every cell, give or take each cell's own luck."""

    def case(random: Random) -> list[Trial]:
        ease = random.uniform(-0.25, 0.25)
        return [coin(random, chance + ease) for chance in chances]

    return case


POPULATIONS = {
    **{f"{rate:.1%} pass": passing(rate) for rate in (0.005, 0.03, 0.1, 0.5, 0.8, 0.965, 0.99)},
    "A judge's scores": Population(0.8, lambda random: lambda: random.betavariate(4, 1)),
    "0.9, but 2% fail outright": Population(0.882, lambda random: coin(random, 0.98, 0.9)),
    "800 cases, 4 trials": Population(0.5, lambda random: coin(random, random.random()), 800, 4),
    "20 cases, 10 trials": Population(0.9, lambda random: coin(random, random.betavariate(0.9, 0.1)), 20, 10),
    "Half of the failures error": Population(0.9, lambda random: coin(random, 0.9, 1, random.choice([0, None]))),
}
FIELDS = {
    "2 equal cells": Field(alike([0.6] * 2)),
    "4 equal cells": Field(alike([0.6] * 4)),
    "The best leads 3 by 0.01": Field(alike([0.61, 0.6, 0.6, 0.6])),
    "The best leads by 0.1, 0.2, 0.3": Field(alike([0.7, 0.6, 0.5, 0.4])),
    "Identical scores": Field(lambda random: [coin(random, random.random() < 0.7)] * 3),
    "A rival gains 0.02, but 2.5% fail outright": Field(lambda r: [coin(r, 1, 0.9), coin(r, 0.975, 0.92)]),
    "The same at 0.05 and 5.5%, 200 cases": Field(lambda r: [coin(r, 1, 0.9), coin(r, 0.945, 0.95)], 200),
    "12 cases, 30 trials, equal on the whole": Field(lambda r: [coin(r, r.random()), coin(r, r.random())], 12, 30),
    "A worse rival's failures error": Field(lambda r: [coin(r, 0.7), coin(r, 0.6, 1, None)]),
}


class Suite:
    """This makes a suite's runs in the product's order: each case once before any twice."""

    def __init__(self, trial: Callable[[int], float | None], cases: int) -> None:
        self._trial, self._cases = trial, cases
        self._scores: dict[int, list[float | None]] = {}
        self._spans: dict[int, Span] = {}
        self._runs = 0

    def after(self, runs: int) -> Scores:
        for position in range(self._runs, runs):
            scores = self._scores.setdefault(case := position % self._cases, [])
            scores.append(self._trial(case))
            self._spans[case] = Span.of(sum(filter(None, scores)), len(scores), scores.count(None))
        self._runs = runs
        return Scores(runs, self._spans, graded=runs)

    def graded_means(self) -> dict[int, float]:
        graded = {case: [score for score in scores if score is not None] for case, scores in self._scores.items()}
        return {case: sum(scores) / len(scores) for case, scores in graded.items() if scores}


def drawn(draw: Callable[[], object]) -> Callable[[int], object]:
    cases: dict[int, object] = {}
    return lambda case: cases[case] if case in cases else cases.setdefault(case, draw())


def suite_of(population: Population, random: Random) -> Suite:
    case_at = drawn(lambda: population.case(random))
    return Suite(lambda case: case_at(case)(), population.cases)


def cells_of(field: Field, random: Random) -> dict[str, Suite]:
    """The best cell's key sorts last, so that no tie is broken in its favour."""
    case_at = drawn(lambda: field.case(random))
    keys = ["the best", *(f"rival {number}" for number in range(1, len(case_at(0))))]
    return {key: Suite(lambda case, n=n: case_at(case)[n](), field.cases) for n, key in enumerate(keys)}


class Stop(NamedTuple):
    is_right: bool
    runs: int
    rounds: int = 0


def to_precision(population: Population, random: Random) -> Stop:
    suite, most = suite_of(population, random), population.cases * population.trials
    wanted, rounds = stopping.first_round(PRECISION), 0
    while wanted:
        scores, rounds = suite.after(runs := min(wanted, most)), rounds + 1
        wanted = runs < most and stopping.next_round(scores.spans.values(), PRECISION, runs, population.cases)
    low, high = stopping.mean_interval(scores.spans.values())
    return Stop(low <= population.mean <= high, runs, rounds)


def naively_to_precision(population: Population, random: Random) -> Stop:
    """Stop when 1.96 standard errors are within the precision."""
    suite, most, runs = suite_of(population, random), population.cases * population.trials, NAIVE_STEP
    while True:
        suite.after(runs)
        mean, stderr = estimate(list(suite.graded_means().values()))
        if 1.96 * stderr <= PRECISION or runs == most:
            return Stop(abs(mean - population.mean) <= 1.96 * stderr, runs)
        runs = min(runs * 3 // 2, most)


def race(cells: Mapping[str, Suite], all_runs: int) -> tuple[list[str], int]:
    """Give the cells that are left, and the runs of all."""
    keys, made = {key: key for key in cells}, dict.fromkeys(cells, stopping.race_looks(all_runs)[0])
    left = list(cells)
    while len(left) > 1 and made[left[0]] < all_runs:
        decided = in_a_race({key: cells[key].after(made[key]) for key in left}, keys, len(cells), all_runs)
        left = [key for key in left if key not in decided.dropped]
        made |= decided.runs
    return left, sum(made.values())


def to_a_winner(field: Field, random: Random) -> Stop:
    left, runs = race(cells_of(field, random), field.cases * field.trials)
    return Stop("the best" in left, runs)


def naively_to_a_winner(field: Field, random: Random) -> Stop:
    """Drop a cell when a paired t-test of the graded runs puts it behind the leader at 5%."""
    left = cells_of(field, random)
    for runs in stopping.race_looks(field.cases * field.trials)[:-1]:
        means = {key: (suite.after(runs), suite.graded_means())[1] for key, suite in left.items()}
        leader = max(means.values(), key=lambda cases: fmean(cases.values()))
        for key, cases in means.items():
            lead, stderr = estimate(leads := [leader[case] - mean for case, mean in cases.items() if case in leader])
            if lead > 0 and (stderr < 1e-9 or t_upper_tail(lead / stderr, len(leads) - 1) <= ERROR_RATE):
                del left[key]
        if "the best" not in left:
            break
    return Stop("the best" in left, 0)


def repeated(rule: Callable[..., Stop], scenario: Population | Field, name: str, repeats: int) -> list[Stop]:
    random = Random(name)
    return [rule(scenario, random) for _ in range(repeats)]


def wrong(stops: Sequence[Stop]) -> float:
    return fmean(not stop.is_right for stop in stops)


def keeps_its_promise(stops: Sequence[Stop]) -> bool:
    return wrong(stops) <= ERROR_RATE + 2.5 * math.sqrt(ERROR_RATE * (1 - ERROR_RATE) / len(stops))


def fixed_size(population: Population) -> int | None:
    """It is None where trials repeat or error, since no number of cases then stands for the suite."""
    scores = [population.case(random)() for random in [Random(0)] for _ in range(50_000)]
    return None if population.trials > 1 or None in scores else stopping.cases_needed(PRECISION, scores)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def check_precision(repeats: int) -> bool:
    columns = ("Scores", "Covers", "Runs", "Fixed size", "Rounds", "A naive rule covers")
    print_header(f"--precision {PRECISION} ({repeats:,} repeats)", *columns)
    is_kept, is_naive_caught = True, False
    for name, population in POPULATIONS.items():
        ours, naive = (repeated(rule, population, name, repeats) for rule in (to_precision, naively_to_precision))
        runs, rounds, fixed = fmean(one.runs for one in ours), fmean(one.rounds for one in ours), fixed_size(population)
        print_row(
            name, f"{1 - wrong(ours):.1%}", f"{runs:,.0f}", fixed or "", f"{rounds:.1f}", f"{1 - wrong(naive):.1%}"
        )
        is_kept &= keeps_its_promise(ours) and (not fixed or runs <= MOST_RUNS * fixed)
        is_naive_caught |= not keeps_its_promise(naive)
    return is_kept and is_naive_caught


def check_race(repeats: int) -> bool:
    print_header(f"--race ({repeats:,} repeats)", "Cells", "Loses the best", "Runs", "A naive rule loses it")
    is_kept, is_naive_caught = True, False
    for name, field in FIELDS.items():
        ours, naive = (repeated(rule, field, name, repeats) for rule in (to_a_winner, naively_to_a_winner))
        share = fmean(one.runs for one in ours) / (field.cases * field.trials * len(field.case(Random(0))))
        print_row(name, f"{wrong(ours):.1%}", f"{share:.0%}", f"{wrong(naive):.1%}")
        is_kept &= keeps_its_promise(ours) and ("0.3" not in name or share < 0.5)
        is_naive_caught |= not keeps_its_promise(naive)
    return is_kept and is_naive_caught


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000, help="of each scenario")
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error("--repeats must be at least 1")
    checks = [check_precision(repeats), check_race(repeats)]
    print("\nPassed." if all(checks) else "\nFAILED.")
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
