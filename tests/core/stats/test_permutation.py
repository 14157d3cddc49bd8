import math
from itertools import combinations, product
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from machine_core.stats import distributions
from machine_core.stats.paired import Pair, permutation_p
from tests.support.seeded import seeded

quick = settings(seeded, max_examples=80)


def pairs_of(scores, most_trials=3, most_cases=3):
    trials = st.lists(scores, min_size=1, max_size=most_trials).map(tuple)
    return st.lists(st.builds(Pair, trials, trials), min_size=1, max_size=most_cases)


def shuffles(pair):
    scores = pair.live + pair.candidate
    for chosen in combinations(range(len(scores)), len(pair.candidate)):
        rest = tuple(score for index, score in enumerate(scores) if index not in chosen)
        yield Pair(rest, tuple(scores[index] for index in chosen))


def brute_force(pairs):
    sums = np.zeros(1)
    for pair in pairs:
        sums = np.add.outer(sums, [shuffled.difference - pair.difference for shuffled in shuffles(pair)]).ravel()
    return np.mean(sums >= -1e-9)


def continuous(cases, trials, gain):
    random = Random(cases)
    return [
        Pair(*(tuple(0.8 * random.random() + shift for _ in range(trials)) for shift in (0, gain)))
        for _ in range(cases)
    ]


def wins_and_losses(wins, losses):
    return [Pair((0.0,), (1.0,))] * wins + [Pair((1.0,), (0.0,))] * losses


@pytest.mark.parametrize(
    "scores",
    [
        st.sampled_from([0.0, 1.0]),
        st.sampled_from([0.0, 0.1, 0.2, 0.3, 0.1 + 0.2, 0.7, 0.7 + 0.1, 0.8]),
        st.sampled_from([0.0, 1 / 3, 2 / 3, 5 / 17, 12 / 17, 1.0]),
        st.integers(0, 10**6).map(lambda number: number / math.pi % 1),
    ],
    ids=["pass or fail", "noisy tenths", "fractions", "continuous"],
)
@quick
@given(data=st.data())
def test_few_cases_match_brute_force(scores, data):
    pairs = data.draw(pairs_of(scores))
    assert permutation_p(pairs) == pytest.approx(brute_force(pairs))


@quick
@given(pairs_of(st.sampled_from([0.0, 0.3, 1.0]), most_trials=7, most_cases=1))
def test_many_trials_of_few_distinct_scores_match_brute_force(pairs):
    assert permutation_p(pairs) == pytest.approx(brute_force(pairs))


@quick
@given(pairs_of(st.floats(0, 1), most_cases=1))
def test_the_shuffled_variance_matches_brute_force(pairs):
    differences = [shuffled.difference for shuffled in shuffles(pairs[0])]
    assert pairs[0].shuffled_variance == pytest.approx(np.var(differences))


def test_one_trial_agrees_with_scipys_permutation_test():
    pairs = continuous(12, 1, 0.1)
    differences = [pair.difference for pair in pairs]
    expected = stats.permutation_test([differences], np.mean, permutation_type="samples", alternative="greater")
    assert permutation_p(pairs) == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(("wins", "losses"), [(6, 0), (3, 9), (60, 40), (300, 80), (700, 619)])
def test_passes_and_fails_give_the_exact_sign_test(wins, losses):
    expected = stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    assert permutation_p(wins_and_losses(wins, losses)) == pytest.approx(expected, rel=1e-9, abs=0)


def test_one_case_gives_fishers_exact_test():
    pair = Pair((1.0,) * 30 + (0.0,) * 50, (1.0,) * 60 + (0.0,) * 40)
    expected = stats.fisher_exact([[60, 40], [30, 50]], alternative="greater").pvalue
    assert permutation_p([pair]) == pytest.approx(expected)


@pytest.mark.parametrize("wins", [15_100, 15_170, 15_320, 15_500])
def test_past_the_exact_method_it_is_a_little_above_the_exact_value(wins):
    exact = stats.binomtest(wins, 30_000, alternative="greater").pvalue
    assert exact <= permutation_p(wins_and_losses(wins, 30_000 - wins)) <= 1.2 * exact


@pytest.mark.parametrize(("wins", "expected"), [(0, 1), (30_000, 0)])
def test_the_extremes_do_not_overflow(wins, expected):
    assert permutation_p(wins_and_losses(wins, 30_000 - wins)) == expected


@quick
@given(pairs_of(st.sampled_from([0.0, 0.5, 1.0]), most_cases=2), st.integers(1, 100))
def test_the_bound_is_never_below_the_exact_value(pairs, copies):
    exact = permutation_p(pairs * copies)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributions, "_MOST_MULTIPLICATIONS", 0)
        patch.setattr(distributions, "_MOST_LISTED", 1)
        bound = permutation_p(pairs * copies)
    assert bound >= exact * (1 - 1e-9)


@pytest.mark.parametrize(("cases", "trials", "gain"), [(5, 3, 0.15), (20, 1, 0.15)])
def test_rounding_to_a_grid_is_close_to_brute_force(cases, trials, gain):
    pairs = continuous(cases, trials, gain)
    assert permutation_p(pairs) == pytest.approx(brute_force(pairs), rel=0.02)


def test_rounding_a_hundred_cases_is_close_to_random_shuffling():
    pairs, random = continuous(100, 3, 0.03), np.random.default_rng(0)
    sums = sum(random.choice([shuffled.difference for shuffled in shuffles(pair)], 100_000) for pair in pairs)
    assert permutation_p(pairs) == pytest.approx(np.mean(sums >= sum(pair.difference for pair in pairs)), rel=0.1)


def test_even_a_coarse_grid_gives_a_valid_p_value(monkeypatch):
    monkeypatch.setattr(distributions, "_MOST_LISTED", 1)
    monkeypatch.setattr(distributions, "_AMPLE_MULTIPLICATIONS", 0)
    p_values = sorted(map(permutation_p, product(*map(shuffles, continuous(4, 2, 0)))))
    assert p_values[0] < 0.01
    assert all(rank / len(p_values) <= p + 1e-9 for rank, p in enumerate(p_values, 1))


def test_many_continuous_trials_lose_little_by_being_shuffled_in_blocks():
    (pair,) = continuous(1, 200, 0.04)
    expected = stats.ttest_ind(pair.candidate, pair.live, alternative="greater")
    assert stats.norm.isf(permutation_p([pair])) == pytest.approx(expected.statistic, abs=0.2)
