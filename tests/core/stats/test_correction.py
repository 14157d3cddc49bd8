"""The corrected score's interval holds the people's rate, on made-up suites and on EVOUNA's."""

import random
from functools import cache
from statistics import fmean, median

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from machine_core import AssistantMessage, Criterion, Run, contains
from machine_core.definition.rubric import Grading
from machine_core.stats.correction import LabelledRun, LabelSample, corrected, corrected_difference, cut_between
from tests.support import evouna
from tests.support.seeded import seeded


class Suite:
    """Each case has its trials, and each of those is the grader's verdict and then the people's."""

    def __init__(self, cases):
        self.cases = cases
        self.shares = {case: fmean(high for high, _ in trials) for case, trials in cases.items()}
        self.rate = fmean(fmean(label for _, label in trials) for trials in cases.values())

    def sample(self, rng, count, skips=lambda is_high, label: False):
        drawn = {case: rng.choice(self.cases[case]) for case in rng.sample([*self.cases], count)}
        runs = [LabelledRun(case=case, is_high=v[0], label=None if skips(*v) else v[1]) for case, v in drawn.items()]
        return LabelSample.model_construct(shares=self.shares, runs=runs, late_cases=0)


def made_up(rng, cases, trials):
    """A case is easy or hard, and the grader is blind to a right answer on a third of them. The true rate is 0.6."""

    def case():
        chance, is_blind = rng.choice((0.3, 0.9)), rng.random() < 1 / 3
        rights = (rng.random() < chance for _ in range(trials))
        return [((right and not is_blind) or rng.random() < 0.05, right) for right in rights]

    return Suite({f"c{number}": case() for number in range(cases)})


def holds(interval, truth):
    return interval.low <= truth <= interval.high


def test_a_grader_that_passes_everything_leaves_jeffreys_interval():
    runs = [LabelledRun(case=str(number), is_high=True, label=number < 21) for number in range(30)]
    score = corrected(LabelSample(shares=dict.fromkeys(map(str, range(1000)), 1), runs=runs))
    assert (score.mean, score.low, score.high) == pytest.approx((0.7, *beta.ppf([0.025, 0.975], 21.5, 9.5)), abs=0.003)


def test_scores_are_cut_at_their_widest_gap():
    assert cut_between([0, 1, 1]) == 1
    assert cut_between([0.7, 0.72, 0.75, 0.95, 1]) == 0.95
    assert cut_between([0, 0]) == cut_between([1]) == cut_between([]) == 0.5


samples = st.builds(
    lambda cases, late: LabelSample(
        shares={str(n): (high + other) / 2 for n, (high, other, _) in enumerate(cases)},
        runs=[LabelledRun(case=str(n), is_high=c[0], label=c[2]) for n, c in enumerate(cases) if c[2] != "undrawn"],
        late_cases=late,
    ),
    st.lists(st.tuples(st.booleans(), st.booleans(), st.sampled_from([0, 1, 0.5, None, "undrawn"])), max_size=20),
    st.sampled_from([0, 0, 5]),
)


@seeded
@given(samples, samples)
def test_any_sample_gives_an_interval_around_its_mean(first, second):
    score = corrected(first)
    assert bool(score) == bool(first.labels)
    assert not score or (0 <= score.low <= score.mean <= score.high <= 1 and score.low < score.high)
    if there := corrected_difference(first, second):
        back = corrected_difference(second, first)
        assert there.low <= there.difference <= there.high and there.low < there.high
        assert (there.low, there.high) == pytest.approx((-back.high, -back.low))


@pytest.mark.parametrize(("cases", "trials", "labels"), [(200, 1, 30), (40, 5, 40)])
def test_the_interval_holds_the_rate_over_new_cases(cases, trials, labels):
    rng = random.Random(1)
    scores = [corrected(made_up(rng, cases, trials).sample(rng, labels)) for _ in range(200)]
    assert 0.91 <= fmean(holds(score, 0.6) for score in scores) <= 0.99
    assert fmean(score.mean for score in scores) == pytest.approx(0.6, abs=0.02)


def test_skipping_the_runs_that_the_grader_got_wrong_moves_the_mean_but_the_interval_holds():
    rng = random.Random(2)
    suite = made_up(rng, 400, 1)
    scores = [corrected(suite.sample(rng, 150, lambda is_high, label: is_high != label)) for _ in range(20)]
    assert all(score.mean < suite.rate - 0.1 and holds(score, suite.rate) for score in scores)


def test_two_sides_that_are_labelled_whole_are_paired_by_case():
    rng = random.Random(3)
    before = made_up(rng, 200, 1)
    mended = [case for case, [(_, right)] in before.cases.items() if not right][:14]
    after = Suite(before.cases | {case: [(False, True)] for case in mended})
    change = corrected_difference(before.sample(rng, 200), after.sample(rng, 200))
    assert change.difference == pytest.approx(0.07)
    assert (change.low, change.high) == pytest.approx((0.035, 0.105), abs=0.006)  # as of 14 in 200
    assert corrected(before.sample(rng, 200)).labels_to_halve is None


@cache
def graded(data, system):
    def verdict(row):
        reply = AssistantMessage(text=row["recorded"][system]["reply"])
        run = Run(input=row["question"], expected=row["answer"], trajectory=[reply], stop_reason="finished")
        return contains().grade(Criterion("Right."), Grading(run, "", None, None, None)).value == 1

    rows = evouna.recorded(data)
    return Suite({case: [(verdict(row), row["recorded"][system]["accepted"])] for case, row in rows.items()})


def scores_of(suite, labels, repeats):
    rng = random.Random(labels)
    return [corrected(suite.sample(rng, labels)) for _ in range(repeats)]


def test_evouna_quickly(data):
    suite = graded(data, "chatgpt")
    assert suite.rate - fmean(suite.shares.values()) > 0.1
    assert fmean(holds(score, suite.rate) for score in scores_of(suite, 30, 100)) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("labels", [30, 100])
@pytest.mark.parametrize("system", evouna.SYSTEMS)
def test_evouna_coverage(data, system, labels):
    suite = graded(data, system)
    scores = scores_of(suite, labels, 2000)
    coverage, width = fmean(holds(one, suite.rate) for one in scores), fmean(one.high - one.low for one in scores)
    print(f"\n{system}: grader {fmean(suite.shares.values()):.3f}, people {suite.rate:.3f}, ", end="")
    print(f"{labels} labels cover {coverage:.1%} at a width of {width:.3f}")
    assert 0.935 <= coverage <= 0.975
    assert fmean(one.mean for one in scores) == pytest.approx(suite.rate, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [30, 100, 1000])
def test_evouna_difference(data, labels):
    rng, before, after = random.Random(labels), graded(data, "fid"), graded(data, "chatgpt")
    changes = [corrected_difference(before.sample(rng, labels), after.sample(rng, labels)) for _ in range(1000)]
    coverage = fmean(holds(change, after.rate - before.rate) for change in changes)
    ahead, clearly = (fmean(getattr(change, end) > 0 for change in changes) for end in ("difference", "low"))
    print(f"\n{labels} labels a side cover {coverage:.1%}. chatgpt leads in {ahead:.1%}, clearly in {clearly:.1%}")
    # With a third of the cases labelled, much of the interval allows for new cases, of which this truth has none.
    assert coverage >= 0.935 and (coverage <= 0.975 if labels < 1000 else ahead > 0.99)


@pytest.mark.parametrize(
    ("systems", "labels", "repeats"),
    [(["chatgpt"], 100, 10), *(pytest.param(evouna.SYSTEMS, n, 100, marks=pytest.mark.slow) for n in (30, 100))],
)
def test_evouna_halving(data, systems, labels, repeats):
    rng, ratios = random.Random(labels), []
    for suite in [graded(data, system) for system in systems] * repeats:
        whole = suite.sample(rng, len(suite.cases))
        first = corrected(whole.model_copy(update={"runs": whole.runs[:labels]}))
        then = corrected(whole.model_copy(update={"runs": whole.runs[: labels + first.labels_to_halve]}))
        ratios.append((then.high - then.low) / (first.high - first.low))
    ratios.sort()
    middle = f"{ratios[len(ratios) // 10]:.2f} to {ratios[-len(ratios) // 10]:.2f}"
    print(
        f"\nFrom {labels} labels, the width fell to {median(ratios):.2f} of itself, and four times in five to {middle}"
    )
    assert 0.45 <= median(ratios) <= 0.55


@pytest.mark.slow
@pytest.mark.parametrize("labels", [30, 100, 300])
def test_evouna_with_new_cases_each_time(data, labels):
    """Suites of 300 cases are drawn from the questions, and their intervals must hold the rate over all of them."""
    rng, before, after = random.Random(labels), graded(data, "fid"), graded(data, "chatgpt")
    scores, changes = [], []
    for _ in range(2000):
        cases = dict(enumerate(rng.choices([*before.cases], k=300)))
        suites = (Suite({str(n): side.cases[case] for n, case in cases.items()}) for side in (before, after))
        first, second = (suite.sample(rng, labels) for suite in suites)
        scores.append(holds(corrected(second), after.rate))
        changes.append(holds(corrected_difference(first, second), after.rate - before.rate))
    print(f"\nOn 300 new cases, {labels} labels cover {fmean(scores):.1%}, and the difference {fmean(changes):.1%}")
    assert 0.93 <= fmean(scores) <= 0.975 and 0.93 <= fmean(changes) <= 0.975
