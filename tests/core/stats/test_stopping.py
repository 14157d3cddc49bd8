from collections import Counter
from random import Random

import pytest

from benchmarks import stopping_simulation as simulation
from machine_core.stats.order import Order
from machine_core.stats.stopping import Span, mean_interval
from machine_core.stats.summary import rate_interval


@pytest.mark.parametrize("size", [1, 2, 3, 10, 17, 1025])
def test_an_order_takes_each_case_once_and_can_be_read_backwards(size):
    cases = [*map(Order(size, 1).case_at, range(size))]
    assert sorted(cases) == [*range(size)] == [*map(Order(size, 1).place_of, cases)]
    assert [*map(Order(size, None).case_at, range(size))] == [*range(size)]


def test_the_order_of_paused_jobs_never_changes():
    assert [*map(Order(2000, 1).case_at, range(5))] == [1240, 1873, 651, 1515, 1028]


def test_every_case_is_as_likely_to_come_first():
    firsts = Counter(Order(10, seed).case_at(0) for seed in range(2000))
    assert sum((firsts[case] - 200) ** 2 / 200 for case in range(10)) < 27.9  # chi-squared, at 0.1%


@pytest.mark.parametrize("passed", [0, 1, 25, 50])
def test_for_passes_and_failures_the_interval_is_the_pass_rates(passed):
    spans = [Span(1, 1)] * passed + [Span(0, 0)] * (50 - passed)
    assert mean_interval(spans) == pytest.approx(rate_interval(passed / 50, 50), abs=1e-6)


def test_the_interval_allows_for_whatever_unscored_trials_would_get():
    random = Random(1)
    for _ in range(20):
        scores = [random.random() for _ in range(random.randint(1, 40))]
        low, high = mean_interval(Span(score, score) for score in scores)
        lower, higher = mean_interval(Span(0, 1) if random.random() < 0.2 else Span(one, one) for one in scores)
        assert 0 <= lower <= low <= sum(scores) / len(scores) <= high <= higher <= 1


@pytest.mark.parametrize("name", ["3.0% pass", "0.9, but 2% fail outright", "20 cases, 10 trials"])
def test_the_interval_keeps_its_coverage_where_a_naive_one_does_not(name):
    rules = simulation.to_precision, simulation.naively_to_precision
    stops = [simulation.repeated(rule, simulation.POPULATIONS[name], name, 100) for rule in rules]
    assert [*map(simulation.keeps_its_promise, stops)] == [True, False]


@pytest.mark.parametrize("name", ["4 equal cells", "A rival gains 0.02, but 2.5% fail outright"])
def test_a_race_keeps_the_best_where_a_naive_one_does_not(name):
    rules, field = (simulation.to_a_winner, simulation.naively_to_a_winner), simulation.FIELDS[name]
    stops = [simulation.repeated(rule, field._replace(cases=300), name, 100) for rule in rules]
    assert [*map(simulation.keeps_its_promise, stops)] == [True, False]
