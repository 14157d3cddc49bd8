import pytest

from benchmarks.gate_simulation import NO_BETTER, false_promotions, most_allowed


@pytest.mark.parametrize("scenario", NO_BETTER)
def test_twenty_tries_get_past_the_plain_rule_but_not_the_gate(scenario):
    rates = false_promotions(NO_BETTER[scenario], cases=8, repeats=60)
    assert rates.gate <= most_allowed(60)
    assert rates.plain > 0.4
