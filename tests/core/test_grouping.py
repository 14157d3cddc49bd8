"""Errors are grouped by their causes, and slices are put in a person's order."""

import random
import string

import pytest

from machine_core.jobs.report import CaseFigures
from machine_core.jobs.slices import Slices
from machine_core.jobs.tally import commonest_causes

ERRORS = [
    "openai answered 400: The prompt is over 8192 tokens (request id: {})",
    "openai answered 500: The prompt is over 8192 tokens (request id: {})",
    'anthropic answered 529: {{"type": "overloaded_error", "request_id": "{}"}}',
    "tool search raised KeyError: no customer {} in the table",
    "The run of worker {} was lost",
]


@pytest.mark.parametrize("seed", range(20))
def test_errors_that_differ_only_in_an_id_are_counted_together_and_no_others(seed):
    rng = random.Random(seed)
    letters = rng.choice([string.hexdigits + "-", string.ascii_letters])
    counts = {error: rng.randint(2, 40) for error in rng.sample(ERRORS, 3)}
    errors = [
        error.format(f"a{''.join(rng.choices(letters, k=20))}z") for error in counts for _ in range(counts[error])
    ]
    rng.shuffle(errors)
    grouped = commonest_causes(dict.fromkeys(errors, 1))
    assert grouped == {error.format("…"): count for error, count in counts.items()}
    assert list(grouped.values()) == sorted(counts.values(), reverse=True)
    assert commonest_causes(grouped) == grouped


def test_errors_that_are_not_alike_keep_their_words():
    errors = {"x: The disk is full.": 1, "x: No route to host 7": 1, "x: Wait 20 s": 3, "": 1}
    assert commonest_causes(errors) == errors


@pytest.mark.parametrize("seed", range(5))
def test_slices_by_a_number_are_in_the_order_of_the_numbers(seed):
    ordered = ["-10", "-2.5", "0.25", "0.3", "1", "2", "10", "1e3", "", "level 2", "level 10", "nan", "x" + "9" * 5000]
    values = {value: value for value in random.Random(seed).sample(ordered, len(ordered))}
    sliced = Slices.of("level", values, [CaseFigures(value, 1, 1) for value in values])
    assert [one.value for one in sliced.slices] == ordered
