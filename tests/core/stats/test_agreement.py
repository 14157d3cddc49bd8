import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from machine_core.records.errors import MachineError
from machine_core.stats.agreement import THRESHOLDS, agreement
from tests.support.seeded import seeded

scores = st.integers(0, 20).map(lambda twentieths: twentieths / 20)


@settings(seeded, max_examples=25)
@given(st.lists(st.tuples(scores, scores), min_size=1, max_size=30))
def test_every_figure_agrees_with_scikit_learn(pairs):
    rows = agreement(pairs)
    assert tuple(row.threshold for row in rows) == THRESHOLDS
    for row in rows:
        own, reference = ([score >= row.threshold for score in side] for side in zip(*pairs, strict=True))
        counts = metrics.confusion_matrix(reference, own, labels=[False, True]).tolist()
        assert counts == [[row.both_fail, row.false_passes], [row.false_fails, row.both_pass]]
        assert row.agreement == pytest.approx(metrics.accuracy_score(reference, own))
        is_defined = len({*own, *reference}) == 2
        assert row.kappa == (pytest.approx(metrics.cohen_kappa_score(reference, own)) if is_defined else None)


def test_false_passes_are_a_share_of_what_people_marked_bad():
    (row,) = agreement([(0.9, 0), (0.1, 0), (0.2, 0), (0.3, 0), (0.4, 1), (0.5, 1)], [0.5])
    assert (row.false_pass_rate, row.false_fail_rate) == (0.25, 0.5)


def test_a_rate_of_no_runs_is_none():
    (row,) = agreement([(1, 1), (1, 1)], [0.5])
    assert (row.agreement, row.kappa, row.false_pass_rate, row.false_fail_rate) == (1, None, None, 0)


def test_float_noise_does_not_fail_a_score():
    assert agreement([(0.7 + 0.1 + 0.1 + 0.1, 1)], [1])[0].both_pass == 1


def test_no_runs_are_refused():
    with pytest.raises(MachineError, match="No run has a score from both sides"):
        agreement([])


@pytest.mark.parametrize("threshold", [0, -1, 1.5, math.nan])
def test_a_threshold_outside_the_scores_is_refused(threshold):
    with pytest.raises(MachineError, match="above 0 and at most 1"):
        agreement([(1, 1)], [threshold])
