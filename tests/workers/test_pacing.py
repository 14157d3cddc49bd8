import json
import random
from collections import Counter
from statistics import fmean
from types import SimpleNamespace

import pytest

from machine_workers.store.scheduling.pacing import likely_rests


def job(*costs, guess=0):
    return SimpleNamespace(run_costs=json.dumps(costs), finished=len(costs), first_task_cost=guess)


def test_with_no_run_ended_the_guess_stands_until_the_runs_outgrow_it():
    assert likely_rests(job(guess=500), {0: 10}) == {0: 500}
    assert likely_rests(job(guess=500), {100: 1, 40: 9}) == {100: 900, 40: 960, 0: 1000}


def test_ended_runs_replace_the_guess():
    assert likely_rests(job(10, 30, guess=500), {}) == {0: 20}
    assert likely_rests(job(10, 30, guess=500), {20: 1})[20] == 10


def test_quick_runs_that_ended_first_do_not_make_the_others_look_cheap():
    assert likely_rests(job(*[10] * 20), {10: 40}) == {10: 90, 0: 70}


@pytest.mark.parametrize("seed", range(5))
def test_runs_seen_partway_give_the_true_mean_where_the_ended_alone_would_not(seed):
    rng = random.Random(seed)
    runs = [(rng.randint(1, 1000), rng.randint(0, 1200)) for _ in range(4000)]
    ended = [cost for cost, reached in runs if cost <= reached]
    under_way = Counter(reached for cost, reached in runs if cost > reached)
    assert likely_rests(job(*ended, 1000), under_way)[0] == pytest.approx(500, rel=0.05)
    assert fmean(ended) < 420
