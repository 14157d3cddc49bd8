import csv
import io

import pytest

from machine_core.records.text import write_csv


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", " =1", "\r=1", "\uff1d1"])
def test_text_cannot_become_a_formula_and_numbers_stay_numbers(text):
    file = io.StringIO()
    write_csv(file, ["text", "number"], [{"text": text, "number": -0.5}])
    _, (cell, number) = csv.reader(io.StringIO(file.getvalue()))
    assert (cell[0], number) == ("'", "-0.5")
