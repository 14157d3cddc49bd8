"""`label()` reads the label that a person would, and its figures are scikit-learn's."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support

from machine_core import label
from machine_core.grading.answers import Reply
from machine_core.grading.labels import LabelSet
from machine_core.records.errors import DefinitionError
from machine_core.stats.bootstrap import interval_around
from machine_core.stats.classification import MEASURES, NO_LABEL, confusion_of, figures_of, intervals_of, pairs_in
from tests.support.seeded import seeded

SPAM = ("spam", "not spam")
MOOD = ("positive", "very positive", "negative", "neutral")
BANK = ("card_arrival", "top_up_failed", "top_up", "reverted_card_payment?", "Refund_not_showing_up")
SIGNS = ("C", "C++", "C#", "-1", "1", "A", "A-", "A+")


@pytest.mark.parametrize(
    ("labels", "reply", "found"),
    [
        (SPAM, "Spam.", ["spam"]),
        (SPAM, "NOT SPAM", ["not spam"]),
        (SPAM, "This is not spam, as it comes from a friend.", ["not spam"]),
        (SPAM, "This is **not** spam", ["not spam"]),
        (SPAM, "It isn't spam", ["not spam"]),
        (SPAM, "not_spam", ["not spam"]),
        (SPAM, "spam or not spam", ["spam", "not spam"]),
        (SPAM, "spam\nnot spam", ["spam", "not spam"]),
        (SPAM, "A spammer wrote it.", []),
        (SPAM, "Is it spam? I cannot tell.", []),
        (SPAM, "", []),
        (("spam", "ham"), "This is not spam.", []),
        (("spam", "ham"), "It is not spam but ham.", ["ham"]),
        (("spam", "ham"), "Spam. Actually, it's ham.", ["ham"]),
        (MOOD, "I find it very positive overall", ["very positive"]),
        (MOOD, "**Positive**\n\nThere are negative words, but few.", ["positive"]),
        (MOOD, "It has negative and positive parts.\nSentiment: neutral", ["neutral"]),
        (MOOD, '```json\n{"why": "positive at first", "label": "negative"}\n```', ["negative"]),
        (MOOD, "<label>neutral</label> though a little negative", ["neutral"]),
        (MOOD, "Answer: positive or neutral", ["positive", "neutral"]),
        (MOOD, "positive, negative, neutral", ["positive", "negative", "neutral"]),
        (MOOD, "negative (rather than neutral)", ["negative"]),
        (BANK, "The intent is `top_up_failed`.", ["top_up_failed"]),
        (BANK, "Card arrival", ["card_arrival"]),
        (BANK, "card\\_arrival", ["card_arrival"]),
        (BANK, "reverted_card_payment", ["reverted_card_payment?"]),
        (BANK, "I pick reverted_card_payment? here", ["reverted_card_payment?"]),
        (BANK, "refund_not_showing_up", ["Refund_not_showing_up"]),
        (BANK, "top_up_limits", []),
        (BANK, "I pick lost_card_arrival", []),
        (("yes", "no"), "I have no idea.", []),
        (("yes", "no"), "No, it does not.", ["no"]),
        (("yes", "no"), "yes or no", ["yes", "no"]),
        (("none", "some"), "Answer: none", ["none"]),
        (("积极", "消极"), "这条评论是积极的。", ["积极"]),
        *((SIGNS, form.format(sign), [sign]) for sign in SIGNS for form in ("{}", "I would say {}.")),
    ],
)
def test_reading(labels, reply, found):
    assert LabelSet(labels).given_in(Reply(reply)) == found


def test_a_reply_that_was_cut_off_may_have_been_about_to_give_a_longer_label():
    read = LabelSet(BANK).given_in
    assert read(Reply("top_up", is_cut_off=True)) == read(Reply("Label: top_up", is_cut_off=True)) == []
    assert read(Reply("Label: top_up\nThis is beca", is_cut_off=True)) == ["top_up"]


@pytest.mark.parametrize("labels", [["spam"], ["Spam", "spam"], ["a", " "], ["a", "b" * 201], range(1001)])
def test_labels_that_are_no_set_are_refused(labels):
    with pytest.raises(DefinitionError, match="takes the labels"):
        label(labels)


@seeded
@given(st.text(max_size=60))
def test_any_reply_is_read_as_some_of_the_labels(text):
    assert set(LabelSet(SIGNS + BANK).given_in(Reply(text))) <= {*SIGNS, *BANK}


@pytest.mark.parametrize("seed", range(20))
def test_the_figures_equal_scikit_learns(seed):
    draw = random.Random(seed)
    pairs = [(draw.choice("abcd"), draw.choice(["b", "c", "d", "e", NO_LABEL])) for _ in range(draw.randint(1, 30))]
    ours, (true, said) = figures_of(pairs_in(confusion_of(pairs))), zip(*pairs, strict=True)
    labels, theirs = sorted({*true, *said} - {NO_LABEL}), {}
    for how in ("macro", "weighted", "micro"):
        three = precision_recall_fscore_support(true, said, labels=labels, average=how, zero_division=0)
        theirs |= {f"{how}_{name}": value for name, value in zip(MEASURES, three, strict=False)}
    by_class = precision_recall_fscore_support(true, said, labels=labels, zero_division=0)
    for name, values in zip(MEASURES, by_class, strict=False):
        theirs |= {f"{name}/{one}": value for one, value in zip(labels, values, strict=True)}
    assert ours == pytest.approx(theirs, abs=1e-12)


def test_repeating_each_cases_trials_does_not_narrow_the_interval():
    draw = random.Random(0)
    cases = [[(one := draw.choice("ab"), one if draw.random() < 0.8 else "a")] for _ in range(60)]
    once, often = intervals_of(cases), intervals_of([case * 10 for case in cases])
    assert often["macro_f1"] == pytest.approx(once["macro_f1"])
    assert once["macro_f1"][1] - once["macro_f1"][0] > 0.1


def test_a_figure_that_no_resample_moves_claims_no_interval():
    assert intervals_of([[("a", "a")], [("b", "b")]] * 5) == {}


def test_classes_of_few_cases_get_no_interval_and_nor_does_their_macro_average():
    cases = [[(str(n % 20), str(n % 20 if n % 3 else 0))] for n in range(60)]
    assert {name.partition("_")[0] for name in intervals_of(cases)} == {"weighted", "micro"}


def test_the_interval_allows_for_a_biased_figure():
    """The middle 95% alone would end at 0.7, and resamples that lie 0.1 low show that the estimate lies low too."""
    assert interval_around(0.7, [0.5, 0.7] * 100) == pytest.approx([0.5, 0.9])
