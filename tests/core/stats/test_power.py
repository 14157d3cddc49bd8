import re
from contextlib import nullcontext

import pytest

from benchmarks.gate_simulation import Case, Side, gaining, gate, promotions
from machine_core.records.errors import MachineError
from machine_core.stats.power import detectable_gain, power_notice, require_failable


@pytest.mark.parametrize(("cases", "trials", "attempt"), [(8, 3, 1), (8, 3, 5), (30, 1, 1), (30, 3, 20), (5, 10, 1)])
def test_the_detectable_gain_passes_about_four_times_in_five(cases, trials, attempt):
    gain = detectable_gain(cases, trials, attempt=attempt)
    assert 0.7 <= promotions(gaining(gain, trials), cases, [attempt], repeats=300).gate <= 0.9


@pytest.mark.parametrize("attempt", [1, 2, 5, 20])
@pytest.mark.parametrize("trials", [1, 2, 3])
def test_there_is_no_detectable_gain_just_where_a_clean_sweep_fails(trials, attempt):
    for cases in range(16):
        sides = (Side([Case(str(case), "", [score] * trials, {}) for case in range(cases)]) for score in (0.0, 1.0))
        passes = gate(*sides, attempt=attempt).verdict == "better"
        assert (detectable_gain(cases, trials, attempt=attempt) is not None) == passes


@pytest.mark.parametrize("trials", [1, 2, 3])
def test_a_comparison_is_refused_just_where_losing_every_run_is_not_worse(trials):
    for cases in range(10):
        sides = (Side([Case(str(case), "", [score] * trials, {}) for case in range(cases)]) for score in (1.0, 0.0))
        with nullcontext() if gate(*sides).verdict == "worse" else pytest.raises(MachineError, match="cannot fail"):
            require_failable(cases, trials)


def test_more_evidence_shows_less_and_a_higher_bar_needs_more():
    gain = detectable_gain(30, 3)
    assert max(detectable_gain(31, 3), detectable_gain(30, 4)) < gain
    assert min(detectable_gain(30, 3, attempt=2), detectable_gain(30, 3, min_z=3)) > gain


def test_the_notice_names_the_gain():
    assert (
        power_notice(30, 3) == "With 30 cases × 3 trials, the gate can detect a gain of about 0.24 in the mean score."
    )


@pytest.mark.parametrize(
    ("cases", "trials", "attempt", "warning"),
    [
        (0, 3, 1, "no result at all can pass"),
        (5, 1, 1, "5 cases × 1 trial, no result at all can pass"),
        (8, 3, 5, "at attempt 5, the gate is likely to miss any gain below 0.95"),
    ],
)
def test_a_hopeless_comparison_gets_a_warning_and_a_remedy(cases, trials, attempt, warning):
    notice = power_notice(cases, trials, attempt=attempt)
    assert notice.startswith("Warning:") and warning in notice
    enough = int(re.search(r"About (\d+) cases would detect a gain of 0.15", notice)[1])
    assert 0.14 < detectable_gain(enough, trials, attempt=attempt) <= 0.15
