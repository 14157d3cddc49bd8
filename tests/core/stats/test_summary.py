from itertools import combinations
from random import Random
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from machine_core.stats.distributions import beta_cdf, beta_quantile, t_upper_tail
from machine_core.stats.summary import Passes, estimate, pass_all_k, pass_at_k, rate_interval
from tests.support.seeded import seeded

quick = settings(seeded, max_examples=60)
shapes = st.floats(0.01, 500_000)


@quick
@given(st.floats(1e-6, 1 - 1e-6), shapes, shapes)
def test_the_beta_distribution_agrees_with_scipy(p, a, b):
    x = float(stats.beta.ppf(p, a, b))
    assert beta_cdf(x, a, b) == pytest.approx(stats.beta.cdf(x, a, b), abs=1e-7)
    assert beta_quantile(p, a, b) == pytest.approx(x, abs=1e-7)


@pytest.mark.parametrize("freedom", [1, 2, 7, 29, 1318, 499_999])
@pytest.mark.parametrize("t", [-40, -2, 0, 0.01, 1, 2, 3.7, 12.85, 30, 1e9])
def test_the_t_distribution_agrees_with_scipy_far_into_the_tail(t, freedom):
    assert t_upper_tail(t, freedom) == pytest.approx(stats.t.sf(t, freedom), rel=1e-6, abs=1e-300)


def test_the_standard_error_agrees_with_scipy():
    means = [0.0, 1 / 3, 1.0, 1.0, 0.25]
    assert estimate(means) == pytest.approx((fmean(means), stats.sem(means)))


def test_one_case_has_no_standard_error():
    assert estimate([0.5]) == (0.5, None)


@pytest.mark.parametrize(("passed", "cases"), [(0, 1), (1, 1), (0, 8), (3, 8), (8, 8), (286, 1319), (1, 500_000)])
def test_the_interval_is_clopper_pearson(passed, cases):
    expected = stats.binomtest(passed, cases).proportion_ci(method="exact")
    assert rate_interval(passed / cases, cases) == pytest.approx(tuple(expected), abs=1e-8)


@pytest.mark.parametrize("cases", [1, 3, 8])
@pytest.mark.parametrize("likeness", [0.01, 2, 100], ids=["trials alike", "in between", "cases alike"])
def test_the_interval_covers_the_true_rate_with_few_cases(cases, likeness):
    random, runs = Random(cases), cases * 3
    intervals = [rate_interval(passed / runs, cases) for passed in range(runs + 1)]
    for rate in (0.03, 0.3, 0.5, 0.9):
        covered = 0
        for _ in range(1000):
            chances = [random.betavariate(likeness * rate, likeness * (1 - rate)) for _ in range(cases)]
            low, high = intervals[sum(random.random() < chance for chance in chances * 3)]
            covered += low <= rate <= high
        assert covered >= 950


@quick
@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=7), max_size=6), st.integers(1, 7))
def test_pass_k_is_the_average_over_every_choice_of_k_trials(cases, k):
    passes = [Passes(sum(trials), len(trials)) for trials in cases]
    for figure, rule in ((pass_at_k, any), (pass_all_k, all)):
        shares = [fmean(map(rule, combinations(trials, k))) for trials in cases if len(trials) >= k]
        assert figure(passes, k) == (pytest.approx(fmean(shares)) if shares else None)
