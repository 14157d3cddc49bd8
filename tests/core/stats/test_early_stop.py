import json
from random import Random

import pytest

from benchmarks.gate_simulation import Case, Side, gaining, measure, sides
from machine_core.stats.evidence import Evidence
from machine_core.stats.gate import is_settled, looks
from machine_core.stats.paired import Threshold

BAR = Threshold.at(1, 2)


@pytest.mark.parametrize(("cases", "ends"), [(1, []), (31, []), (32, [25]), (1000, [25, 50, 100, 200, 400, 800])])
def test_the_looks_double_and_share_alpha(cases, ends):
    assert [look.cases for look in looks(cases)] == [*ends, cases]
    assert sum(look.share for look in looks(cases)) == pytest.approx(1)


@pytest.mark.parametrize("gain", [0.3, -0.1])
def test_a_clear_result_uses_few_of_a_thousand_cases(gain):
    random = Random(0)
    outcomes = [measure([gaining(gain)(random) for _ in range(1000)], 1, early_stop=True) for _ in range(20)]
    assert {outcome.passed for outcome in outcomes} == {gain > 0}
    assert sum(outcome.cases_used for outcome in outcomes) < 20 * 200


def test_a_gain_in_a_few_cases_is_not_given_up_on():
    drawn = [([0.0], [float(number > 900)]) for number in range(1000)]
    assert measure(drawn[:100] + drawn[::-1][:900], 1, early_stop=True).passed


def test_a_win_waits_while_a_criterion_is_behind():
    def settles(slips):
        live = Side([Case(str(n), "", [0], {"safe": [1]}) for n in range(25)])
        candidate = Side([Case(str(n), "", [1], {"safe": [float(n >= slips)]}) for n in range(25)])
        return is_settled(Evidence(live, candidate), BAR, looks(1000)[0], 1000)

    assert (settles(slips=0), settles(slips=1)) == (True, False)


def test_a_comparison_that_seeks_a_loss_goes_on_where_a_candidate_is_given_up():
    evidence = Evidence(*sides([([1.0], [0.0])] * 7 + [([1.0], [1.0])] * 18))
    assert is_settled(evidence, BAR, looks(1000)[0], 1000)
    assert not is_settled(evidence, BAR, looks(1000)[0], 1000, seeks_loss=True)


def test_the_recorded_gsm8k_gain_is_found_on_under_a_quarter_of_the_cases_on_average(data):
    recorded = map(json.loads, (data / "gsm8k-recorded.jsonl").read_bytes().splitlines())
    drawn = [[[float(row[model]["is_correct"])] for model in ("6b_finetuning", "6b_verification")] for row in recorded]
    outcomes = [measure(Random(seed).sample(drawn, len(drawn)), 1, early_stop=True) for seed in range(20)]
    assert all(outcome.passed for outcome in outcomes)
    assert sum(outcome.cases_used for outcome in outcomes) < 20 * len(drawn) / 4
