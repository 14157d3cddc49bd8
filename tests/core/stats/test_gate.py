import json
import math
from dataclasses import replace
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.gate_simulation import decide, gaining, gate, promotions
from machine_core.jobs.report import CaseResult, Report
from machine_core.records.errors import MachineError
from machine_core.stats.gate import Decision
from tests.support.seeded import seeded

quick = settings(seeded, max_examples=60)
trials = st.lists(st.sampled_from([0.0, 0.1, 0.3, 0.1 + 0.2, 1 / 3, 1.0]), min_size=1, max_size=3)
paired_cases = st.lists(st.tuples(trials, trials), min_size=1, max_size=8)


def report(scores, *, ungraded=0, **criteria):
    cases = [
        CaseResult(
            id=f"case-{number}",
            input=f"input {number}",
            scores=case,
            passed=0,
            criteria={name: values[number] for name, values in criteria.items() if case},
        )
        for number, case in enumerate(scores)
    ]
    graded = sum(map(len, scores))
    return Report(machine="m", trials=1, planned=graded + ungraded, graded=graded, cases=cases)


def sweep(cases, trials=1):
    return report([[0] * trials] * cases), report([[1] * trials] * cases)


def test_the_recorded_gsm8k_solutions(data):
    lines = (data / "gsm8k-recorded.jsonl").read_bytes().splitlines()
    finetuning, verification = (
        report([[float(json.loads(line)[model]["is_correct"])] for line in lines])
        for model in ("6b_finetuning", "6b_verification")
    )
    decision = gate(finetuning, verification)
    assert (decision.verdict, decision.paired_cases) == ("better", 1319)
    assert (decision.difference, decision.stderr) == pytest.approx((0.17362, 0.01351), abs=5e-6)
    assert (decision.live_mean, decision.candidate_mean) == pytest.approx((0.21683, 0.39045), abs=5e-6)
    assert gate(verification, finetuning).verdict == "worse"
    assert gate(verification, verification).verdict == "inconclusive"


def test_the_t_test_alone_can_spare_a_candidate_and_agrees_with_scipy():
    live = [1, 1, 1, 0.5, 0.1]
    decision = gate(report([[score] * 3 for score in live]), report([[0] * 3] * 5), attempt=2)
    assert decision.p_value == pytest.approx(stats.ttest_rel(live, [0] * 5, alternative="greater").pvalue)
    assert decision.stderr == pytest.approx(stats.sem(live))
    assert -decision.difference > 2 * decision.stderr
    assert decision.verdict == "inconclusive"


def test_a_small_steady_gain_needs_enough_cases_to_rule_out_a_rare_failure_but_such_a_loss_does_not():
    low, high = report([[0.875] * 3] * 12), report([[1] * 3] * 12)
    decision = gate(low, high)
    assert (decision.verdict, "a rare failure" in decision.reason) == ("inconclusive", True)
    assert gate(high, low).verdict == "worse"
    enough = decision.cases_needed
    verdicts = [gate(report([[0.875] * 3] * n), report([[1] * 3] * n)).verdict for n in (enough - 1, enough)]
    assert verdicts == ["inconclusive", "better"]


def on_margin(live, candidate, cost=(10, 1)):
    return gate(live, candidate, margin=0.05, expenses={"cheaper": [cost] * len(live.cases)})


def test_an_equal_candidate_is_no_worse_only_with_a_clear_saving_and_enough_cases():
    same, few = report([[1]] * 60), report([[1]] * 12)
    decision = on_margin(same, same)
    assert (decision.verdict, decision.margin, decision.savings) == ("no_worse", 0.05, {"cheaper": 0.9})
    assert decision.p_value <= decision.alpha and "90% cheaper" in decision.reason
    assert "not clearly 10% cheaper or faster" in on_margin(same, same, cost=(10, 9.5)).reason
    assert on_margin(same, same, cost=(0, 0)).verdict == gate(same, same).verdict == "inconclusive"
    assert 45 <= on_margin(few, few).cases_needed <= 60
    noisy = {"faster": [(1, 0.1), (1, 1.6)] * 30}
    assert gate(same, same, margin=0.05, expenses=noisy).verdict == "inconclusive"


def test_a_margin_excuses_no_worse_criterion_and_hides_no_gain():
    zeros, ones, halves = [[0]] * 60, [[1]] * 60, [[0.5]] * 60
    traded = on_margin(report(halves, safe=ones, right=zeros), report(halves, safe=zeros, right=ones))
    assert (traded.verdict, "worse on 'safe'" in traded.reason) == ("inconclusive", True)
    assert on_margin(*sweep(60)).verdict == "better"
    assert on_margin(report(ones), report(ones, ungraded=1)).verdict == "inconclusive"


def test_the_permutation_test_alone_can_refuse():
    five, six = gate(*sweep(5)), gate(*sweep(6))
    assert (five.verdict, five.stderr, five.p_value, five.cases_needed) == ("inconclusive", 0, 1 / 32, 6)
    assert five.reason == (
        "Inconclusive: the candidate scores 1 ± 0 higher over 5 cases, which could be chance (p = 0.031, α = 0.025). "
        "About 6 cases in all would settle it."
    )
    assert (six.verdict, six.p_value, six.cases_needed) == ("better", 1 / 64, None)


def test_min_z_alone_can_refuse():
    live, candidate = report([[0]] * 16), report([[1]] * 8 + [[0]] * 8)
    z = math.sqrt(15)
    assert gate(live, candidate, min_z=z).verdict == "better"
    refused = gate(live, candidate, min_z=4)
    assert refused.verdict == "inconclusive"
    assert "less than 4 standard errors" in refused.reason


def test_a_p_value_equal_to_alpha_passes():
    decision = gate(report([[1, 1, 1], [1]]), report([[0, 0, 0], [0]]))
    assert (decision.verdict, decision.p_value) == ("worse", pytest.approx(0.025))


@pytest.mark.parametrize(("attempt", "fewest"), [(1, 6), (2, 7), (20, 14), (1_000_000, 45)])
def test_each_attempt_needs_more_evidence(attempt, fewest):
    decision = gate(*sweep(fewest), attempt=attempt)
    assert (decision.verdict, decision.attempt) == ("better", attempt)
    assert decision.alpha == pytest.approx(0.05 / (attempt * (attempt + 1)), abs=0)
    assert gate(*sweep(fewest - 1), attempt=attempt).verdict == "inconclusive"


def test_a_worse_criterion_bars_a_higher_score():
    zeros, ones = [[0]] * 10, [[1]] * 10
    decision = gate(report([[0.25]] * 10, safe=ones, right=zeros), report([[0.75]] * 10, safe=zeros, right=ones))
    assert (decision.verdict, decision.cases_needed) == ("inconclusive", None)
    assert "It is worse on 'safe'" in decision.reason
    assert {name: tuple(change.model_dump().values())[:5] for name, change in decision.criteria.items()} == {
        "safe": (1, 0, -1, 0, True),
        "right": (0, 1, 1, 0, False),
    }


def test_criteria_share_alpha():
    zeros, ones = [[0]] * 6, [[1]] * 6
    assert gate(report(zeros, safe=ones), report(ones, safe=zeros)).criteria["safe"].worse
    assert gate(report(zeros, safe=ones, right=zeros), report(ones, safe=zeros, right=ones)).verdict == "better"


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (report([[0]] * 10, ungraded=1), report([[1]] * 10)),
        (report([[0]] * 10), report([[1]] * 10 + [[]], ungraded=1)),
        (report([[0]] * 11), report([[1]] * 10)),
        (report([[0]] * 10, safe=[[1]] * 10), report([[1]] * 10)),
    ],
    ids=["a trial", "a case's trials", "a case", "a criterion"],
)
def test_something_ungraded_bars_better_but_not_worse(low, high):
    decision = gate(low, high)
    assert (decision.verdict, decision.paired_cases, decision.cases_needed) == ("inconclusive", 10, None)
    assert "fully graded" in decision.reason
    assert gate(high, low).verdict == "worse"


def test_no_case_in_common_gives_no_figures():
    decision = gate(report([[1], []], ungraded=1), report([[], [1]], ungraded=1))
    assert (decision.verdict, decision.difference, decision.paired_cases) == ("inconclusive", None, 0)


def test_one_case_never_decides():
    decision = gate(*sweep(1, trials=50))
    assert (decision.verdict, decision.difference, decision.stderr, decision.p_value) == ("inconclusive", 1, None, 1)
    assert 4 <= decision.cases_needed <= 6


def test_float_noise_is_no_difference():
    decision = gate(report([[0.3]] * 50), report([[0.1 + 0.2]] * 50), min_z=0)
    assert (decision.verdict, decision.difference, decision.p_value) == ("inconclusive", 0, 1)
    assert decision.cases_needed is None


def test_float_noise_is_no_spread():
    assert gate(report([[0.1], [0.2], [0.7]]), report([[0.2], [0.3], [0.8]])).stderr == 0


def test_cases_weigh_alike_and_the_most_moved_come_first():
    decision = gate(report([[0.5], [1, 1, 1], [0, 1]]), report([[0.5, 0.5], [0], [1, 1, 1, 1]]))
    assert decision.difference == pytest.approx(-0.5 / 3)
    assert [tuple(change.model_dump().values()) for change in decision.cases] == [
        ("case-1", "input 1", 1, 0, -1),
        ("case-2", "input 2", 0.5, 1, 0.5),
        ("case-0", "input 0", 0.5, 0.5, 0),
    ]


def test_the_cases_needed_usually_settle_it():
    random = Random(0)
    decisions = (decide(gaining(0.2), 15, 1, random) for _ in range(1000))
    typical = [d.cases_needed for d in decisions if d.cases_needed and d.difference == pytest.approx(0.2)]
    needed = sorted(typical)[len(typical) // 2]
    assert 0.7 <= promotions(gaining(0.2), needed, [1], repeats=200).gate <= 0.92


def test_a_tiny_difference_needs_more_cases_than_a_suite_can_hold():
    decision = gate(report([[0], [1], [0]]), report([[1], [0], [0.0001]]))
    assert decision.cases_needed is None
    assert "too small a difference" in decision.reason


@pytest.mark.parametrize(
    "options", [{"attempt": 0}, {"min_z": -1}, {"min_z": math.nan}, {"min_z": math.inf}, {"margin": math.nan}]
)
def test_a_senseless_bar_is_refused(options):
    with pytest.raises(MachineError, match=r"attempt|--min-z|--margin"):
        gate(*sweep(6), **options)


@quick
@given(paired_cases, st.integers(1, 8))
def test_swapping_the_sides_mirrors_the_figures_and_a_gain_needs_more_proof_than_a_loss(cases, copies):
    one, other = (report(side) for side in zip(*cases * copies, strict=True))
    there, back = gate(one, other), gate(other, one)
    assert {there.verdict, back.verdict} in ({"better", "worse"}, {"inconclusive", "worse"}, {"inconclusive"})
    assert (there.difference, there.stderr) == (-back.difference, back.stderr)
    assert (there.p_value - back.p_value) * there.difference >= 0


@quick
@given(paired_cases, st.integers())
def test_the_order_of_cases_and_trials_does_not_matter(cases, seed):
    random = Random(seed)

    def shuffled(side):
        mixed = [replace(case, scores=random.sample(case.scores, len(case.scores))) for case in side.cases]
        return side.model_copy(update={"cases": random.sample(mixed, len(mixed))})

    live, candidate = (report(side) for side in zip(*cases, strict=True))
    assert gate(shuffled(live), shuffled(candidate)) == gate(live, candidate)


any_trials = st.lists(st.floats(0, 1), max_size=12)


@settings(seeded, max_examples=30)
@given(st.lists(st.tuples(any_trials, any_trials), min_size=1, max_size=4), st.integers(1, 10**6))
def test_any_scores_give_a_decision_that_can_be_stored(cases, attempt):
    decision = gate(*(report(side, only=side) for side in zip(*cases, strict=True)), attempt=attempt)
    assert 0 <= decision.p_value <= 1
    assert Decision.model_validate_json(decision.model_dump_json()) == decision
