"""The arithmetic behind charts and diffs."""

import pytest
from scipy import stats

from machine_api.dashboard import charts
from machine_api.dashboard.parts import FileChange


@pytest.mark.parametrize("cases", [2, 5, 200])
def test_intervals_are_students(cases):
    assert charts.interval(0.5, 0.01, cases) == pytest.approx(stats.t.interval(0.95, cases - 1, 0.5, 0.01))


@pytest.mark.parametrize("most", [0, 1e-9, 0.3, 1, 5, 5.01, 99, 123_456_789])
def test_an_axis_holds_its_largest_value_in_a_few_steps(most):
    axis = charts.Axis.up_to(most)
    assert 0 <= axis.at(most) <= 1
    assert 3 <= len(axis.ticks) <= 6


def test_a_file_too_long_to_align_still_shows_only_what_changed():
    lines = [str(n) for n in range(5000)]
    change = FileChange("f", "\n".join(lines), "\n".join([*lines[:7], "new", *lines[8:]]))
    assert change.text == "@@ -8,1 +8,1 @@\n-7\n+new"
