from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from machine_core.stats.paired import unseen_failure_p
from tests.support.seeded import seeded


@pytest.mark.parametrize("cases", [2, 4, 12, 100, 5000])
@pytest.mark.parametrize("gain", [0.01, 0.125, 1])
def test_a_steady_gain_agrees_with_the_beta_distribution(cases, gain):
    exact = stats.beta.cdf(1 / (1 + gain), cases, 0.5)
    assert unseen_failure_p({gain: cases}) == pytest.approx(exact, rel=0.16, abs=1e-300)


@pytest.mark.parametrize("differences", [{1: 6, -1: 1}, {0.1: 40, -0.9: 1, 0: 9}, {1 / 3: 9, -1 / 3: 2, 1: 2}])
def test_mixed_differences_agree_with_drawing_the_weights(differences):
    random = np.random.default_rng(0)
    total = sum(value * random.gamma(count, size=200_000) for value, count in differences.items())
    assert unseen_failure_p(differences) == pytest.approx(np.mean(total <= random.gamma(0.5, size=200_000)), rel=0.06)


@settings(seeded, max_examples=100)
@given(st.lists(st.integers(-1000, 1000).map(lambda n: n / 1000), max_size=30))
def test_a_case_that_gains_never_hurts(differences):
    assert 0 <= unseen_failure_p(Counter([*differences, 1])) <= unseen_failure_p(Counter(differences)) <= 1
