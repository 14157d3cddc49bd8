"""How often the gate promotes a candidate that is no better, and how often one that is. See docs/reasons/gate.md.

Exits with 1 if false promotions pass 5% by more than the simulation's own error, or if early stopping saves too
little or costs too much power.
"""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from machine_core.stats.evidence import Evidence, Expenses, GateSide
from machine_core.stats.gate import Decision, Look, is_settled, looks
from machine_core.stats.gate import decide as decide_on
from machine_core.stats.paired import Threshold
from machine_core.stats.power import detectable_gain

SIZES = (8, 30, 100)
TRIALS = 3
TRIES = 20
PROMISED = 0.05
GAIN = 0.35
MARGIN = 0.05
MANY = 1000
MOST_USED, MOST_POWER_LOST = 0.2, 0.03
# The cases, and whether to stop early. Under 32 cases there is no early look.
DESIGNS = [*((cases, False) for cases in SIZES), (50, True), (100, True)]
MARGIN_DESIGNS = [(30, False), (100, False), (100, True)]
# On 75 cases, a rare failure is most likely to be missed by a candidate that then passes.
LIMIT_DESIGNS = [(30, False), (75, False), (200, True)]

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


class Outcome(NamedTuple):
    passed: bool
    passed_plain_rule: bool
    cases_used: int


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


def failing_outright(share: float, loss: float = 0) -> Scenario:
    """The other cases gain just so much that the mean falls by `loss`."""
    gain = (share - loss) / (1 - share)
    failed, gained = ([1.0] * TRIALS, [0.0] * TRIALS), ([0.5] * TRIALS, [0.5 + gain] * TRIALS)
    return lambda random: failed if random.random() < share else gained


def gaining(gain: float, trials: int = TRIALS) -> Scenario:
    return lambda random: (runs(0.5 - gain / 2, random, trials), runs(0.5 + gain / 2, random, trials))


NO_BETTER: dict[str, Scenario] = {
    "Identical sides": identical,
    "Differ by case, not on average": differing,
    "Deterministic models": deterministic,
    "Lopsided passes": lopsided_passes,
    "Lopsided scores": lopsided_scores,
    "3% fail outright": failing_outright(0.03),
    "30% fail outright": failing_outright(0.3),
}
WORSE_BY_THE_MARGIN: dict[str, Scenario] = {
    "Every case is a little worse": gaining(-MARGIN),
    "5% fail outright, and the rest are the same": failing_outright(MARGIN, loss=MARGIN),
    "30% fail outright": failing_outright(0.3, loss=MARGIN),
}


def sides(drawn: Sequence[Scores]) -> tuple[Side, Side]:
    live, candidate = (
        Side([Case(str(number), "", scores, {}) for number, scores in enumerate(side)])
        for side in zip(*drawn, strict=True)
    )
    return live, candidate


def gate(
    live: GateSide,
    candidate: GateSide,
    attempt: int = 1,
    min_z: float = 2.0,
    margin: float = 0,
    expenses: Expenses | None = None,
) -> Decision:
    return decide_on(Evidence(live, candidate, margin, expenses), attempt, min_z)


def decide(scenario: Scenario, cases: int, attempt: int, random: Random) -> Decision:
    return gate(*sides([scenario(random) for _ in range(cases)]), attempt=attempt)


def measure(drawn: Sequence[Scores], attempt: int, early_stop: bool = False, margin: float = 0) -> Outcome:
    """With a margin, the candidate costs a tenth as much."""
    bar, cases = Threshold.at(attempt, 2.0), len(drawn)
    for look in looks(cases) if early_stop else [Look(cases, 1)]:
        evidence = Evidence(*sides(drawn[: look.cases]), margin, {"cheaper": [(10, 1)] * look.cases})
        if look.cases == cases or is_settled(evidence, bar, look, cases):
            break
    gain = evidence.with_margin
    return Outcome(evidence.passes(bar, look.share), gain.difference > 0 and gain.reaches(2), look.cases)


def promotions(
    scenario: Scenario, cases: int, attempts: Sequence[int], repeats: int, early_stop: bool = False, margin: float = 0
) -> Rates:
    """The share of repeats in which any of the attempts was promoted."""
    random = Random(f"{scenario.__name__} {cases} {attempts[0]}")
    by_gate = by_plain_rule = 0
    for _ in range(repeats):
        outcomes = [measure([scenario(random) for _ in range(cases)], k, early_stop, margin) for k in attempts]
        by_gate += any(outcome.passed for outcome in outcomes)
        by_plain_rule += any(outcome.passed_plain_rule for outcome in outcomes)
    return Rates(by_gate / repeats, by_plain_rule / repeats)


def false_promotions(
    scenario: Scenario, cases: int, repeats: int, early_stop: bool = False, margin: float = 0
) -> Rates:
    return promotions(scenario, cases, range(1, TRIES + 1), repeats, early_stop, margin)


def most_allowed(repeats: int, promised: float = PROMISED) -> float:
    return promised + 2 * math.sqrt(promised * (1 - promised) / repeats)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def check_false_promotions(
    scenarios: dict[str, Scenario], designs: Sequence[tuple[int, bool]], repeats: int, margin: float = 0
) -> bool:
    title = f"False promotions in {TRIES} tries, at a margin of {margin} ({repeats:,} repeats)"
    columns = (f"{cases} cases{', early stop' * early_stop}" for cases, early_stop in designs)
    print_header(title, "Scenario", *columns, "2 standard errors alone, 30 cases")
    highest = 0.0
    for name, scenario in scenarios.items():
        rates = {(cases, early): false_promotions(scenario, cases, repeats, early, margin) for cases, early in designs}
        print_row(name, *(f"{rate.gate:.1%}" for rate in rates.values()), f"{rates[30, False].plain:.0%}")
        highest = max(highest, *(rate.gate for rate in rates.values()))
    print(f"\nAt worst {highest:.1%}, and {most_allowed(repeats):.1%} is allowed.")
    return highest <= most_allowed(repeats)


def passes_at_the_limit(scenario: Scenario, cases: int, repeats: int, early_stop: bool = False) -> float:
    """The scenario is a criterion with a `max_loss` of `MARGIN`. The score gains so much that nothing else objects."""
    random, bar, passes = Random(f"limit {scenario.__name__} {cases}"), Threshold.at(1, 2.0), 0
    for _ in range(repeats):
        drawn = [scenario(random) for _ in range(cases)]
        both = [[Case(str(n), "", [side] * TRIALS, {"c": one[side]}) for n, one in enumerate(drawn)] for side in (0, 1)]
        for look in looks(cases) if early_stop else [Look(cases, 1)]:
            live, candidate = (Side(side[: look.cases]) for side in both)
            evidence = Evidence(live, candidate, max_losses={"c": MARGIN})
            if look.cases == cases or is_settled(evidence, bar, look, cases):
                break
        passes += evidence.passes(bar, look.share)
    return passes / repeats


def check_max_loss(repeats: int) -> bool:
    alpha = Threshold.at(1, 2.0).alpha
    title = f"A criterion loses exactly its max_loss of {MARGIN}, at α = {alpha} ({repeats:,} repeats)"
    print_header(title, "Scenario", *(f"{cases} cases{', early stop' * early}" for cases, early in LIMIT_DESIGNS))
    highest = 0.0
    for name, scenario in WORSE_BY_THE_MARGIN.items():
        rates = [passes_at_the_limit(scenario, cases, repeats, early) for cases, early in LIMIT_DESIGNS]
        print_row(name, *(f"{rate:.1%}" for rate in rates))
        highest = max(highest, *rates)
    return highest <= most_allowed(repeats, alpha)


def check_early_stopping(repeats: int) -> bool:
    """Both ways see the same draws, so the difference in their power has little noise."""
    title = f"Early stopping on {MANY:,} cases ({repeats:,} repeats)"
    print_header(title, "True gain", "Runs used", "Passes", "Passes without early stopping")
    is_kept = True
    for gain in (0.3, 0.1, 0.05, 0.03, 0, -0.1):
        random, scenario = Random(f"early {gain}"), gaining(gain)
        used = passes = passes_in_full = 0
        for _ in range(repeats):
            drawn = [scenario(random) for _ in range(MANY)]
            outcome = measure(drawn, 1, early_stop=True)
            used, passes = used + outcome.cases_used, passes + outcome.passed
            passes_in_full += measure(drawn, 1).passed
        print_row(gain, f"{used / MANY / repeats:.0%}", f"{passes / repeats:.1%}", f"{passes_in_full / repeats:.1%}")
        is_kept &= (passes_in_full - passes) / repeats < MOST_POWER_LOST
        is_kept &= gain not in (0.3, -0.1) or used / MANY / repeats < MOST_USED
    return is_kept


def print_power(repeats: int) -> None:
    columns = (f"A gain of {GAIN} passes", "Detectable gain", "That gain passes")
    print_header(f"Power ({repeats:,} repeats)", "Cases", "Attempt", *columns)
    for cases in (8, 16, 30, 100):
        for attempt in (1, 5):
            passed = promotions(gaining(GAIN), cases, [attempt], repeats).gate
            gain = detectable_gain(cases, TRIALS, attempt=attempt)
            assert gain is not None
            detected = promotions(gaining(gain), cases, [attempt], repeats).gate
            print_row(cases, attempt, f"{passed:.0%}", f"{gain:.2f}", f"{detected:.0%}")
    print_header(f"An equal candidate at a margin of {MARGIN} ({repeats:,} repeats)", "Cases", "Passes")
    for cases in (100, 300):
        print_row(cases, f"{promotions(identical, cases, [1], repeats, margin=MARGIN).gate:.0%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200, help="of each scenario at each size")
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error("--repeats must be at least 1")

    checks = [
        check_early_stopping(2 * repeats),
        check_false_promotions(NO_BETTER, DESIGNS, repeats),
        check_false_promotions(WORSE_BY_THE_MARGIN, MARGIN_DESIGNS, repeats, MARGIN),
        check_max_loss(10 * repeats),
    ]
    print_power(2 * repeats)
    print("\nPassed." if all(checks) else "\nFAILED.")
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
