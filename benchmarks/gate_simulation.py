"""How often the gate promotes a candidate that is no better, and how often one that is. docs/gate.md has the results.

Exits with 1 if false promotions pass 5% by more than the simulation's own error, the lopsided scenarios aside.
"""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from machine_core.stats.gate import Decision, gate
from machine_core.stats.power import detectable_gain

SIZES = (8, 30, 100)
TRIALS = 3
TRIES = 20
PROMISED = 0.05
GAIN = 0.35

# One case's scores: the live side's, and the candidate's.
Scores = tuple[list[float], list[float]]
Scenario = Callable[[Random], Scores]


class Case(NamedTuple):
    id: str
    input: str
    scores: list[float]
    criteria: dict[str, list[float]]


class Side(NamedTuple):
    cases: list[Case]
    is_complete: bool = True


class Rates(NamedTuple):
    gate: float
    plain: float


def runs(chance: float, random: Random, trials: int = TRIALS) -> list[float]:
    return [float(random.random() < chance) for _ in range(trials)]


def identical(random: Random) -> Scores:
    chance = random.random()
    return runs(chance, random), runs(chance, random)


def differing(random: Random) -> Scores:
    return runs(random.random(), random), runs(random.random(), random)


def deterministic(random: Random) -> Scores:
    return runs(random.randrange(2), random), runs(random.randrange(2), random)


def lopsided_passes(random: Random) -> Scores:
    return runs(0.8, random), runs(float(random.random() < 0.8), random)


def lopsided_scores(random: Random) -> Scores:
    return [0.9] * TRIALS, runs(float(random.random() < 0.9), random)


def gaining(gain: float, trials: int = TRIALS) -> Scenario:
    return lambda random: (runs(0.5 - gain / 2, random, trials), runs(0.5 + gain / 2, random, trials))


NO_BETTER: dict[str, Scenario] = {
    "Identical sides": identical,
    "Differ by case, not on average": differing,
    "Deterministic models": deterministic,
}
# No better on average either, but their losses are rare and large, and a sample of cases often misses them.
LOPSIDED: dict[str, Scenario] = {"Lopsided passes": lopsided_passes, "Lopsided scores": lopsided_scores}


def decide(scenario: Scenario, cases: int, attempt: int, random: Random) -> Decision:
    live, candidate = (
        Side([Case(str(number), "", scores, {}) for number, scores in enumerate(side)])
        for side in zip(*(scenario(random) for _ in range(cases)), strict=True)
    )
    return gate(live, candidate, attempt=attempt)


def passes_plain_rule(decision: Decision) -> bool:
    assert decision.difference is not None and decision.stderr is not None
    return decision.difference > 0 and decision.difference >= 2 * decision.stderr


def promotions(scenario: Scenario, cases: int, attempts: Sequence[int], repeats: int) -> Rates:
    """The share of repeats in which any of the attempts was promoted."""
    random = Random(f"{scenario.__name__} {cases} {attempts[0]}")
    by_gate = by_plain_rule = 0
    for _ in range(repeats):
        decisions = [decide(scenario, cases, attempt, random) for attempt in attempts]
        by_gate += any(decision.verdict == "better" for decision in decisions)
        by_plain_rule += any(map(passes_plain_rule, decisions))
    return Rates(by_gate / repeats, by_plain_rule / repeats)


def false_promotions(scenario: Scenario, cases: int, repeats: int) -> Rates:
    return promotions(scenario, cases, range(1, TRIES + 1), repeats)


def most_allowed(repeats: int) -> float:
    return PROMISED + 2 * math.sqrt(PROMISED * (1 - PROMISED) / repeats)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_false_promotions(title: str, scenarios: dict[str, Scenario], repeats: int) -> float:
    """Returns the gate's highest rate."""
    print_header(f"{title} ({repeats:,} repeats)", "Scenario", "Cases", "Gate", "2 standard errors alone")
    highest = 0.0
    for name, scenario in scenarios.items():
        for cases in SIZES:
            rates = false_promotions(scenario, cases, repeats)
            print_row(name, cases, f"{rates.gate:.1%}", f"{rates.plain:.0%}")
            highest = max(highest, rates.gate)
    return highest


def print_power(repeats: int) -> None:
    columns = (f"Gain of {GAIN}: gate", "2 standard errors alone", "Detectable gain", "Which passed")
    print_header(f"Power ({repeats:,} repeats)", "Cases", "Attempt", *columns)
    for cases in SIZES:
        for attempt in (1, 5):
            rates = promotions(gaining(GAIN), cases, [attempt], repeats)
            gain = detectable_gain(cases, TRIALS, attempt=attempt)
            assert gain is not None
            detected = promotions(gaining(gain), cases, [attempt], repeats).gate
            print_row(cases, attempt, f"{rates.gate:.0%}", f"{rates.plain:.0%}", f"{gain:.2f}", f"{detected:.0%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300, help="of each scenario at each size")
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error("--repeats must be at least 1")

    highest = print_false_promotions(f"False promotions in {TRIES} tries", NO_BETTER, repeats)
    print_false_promotions("A known limit, which does not set the exit code", LOPSIDED, math.ceil(repeats / 2))
    print_power(4 * repeats)
    is_kept = highest <= most_allowed(repeats)
    print(f"\n{'Passed' if is_kept else 'FAILED'}: at worst {highest:.1%}, and {most_allowed(repeats):.1%} is allowed.")
    return 0 if is_kept else 1


if __name__ == "__main__":
    sys.exit(main())
