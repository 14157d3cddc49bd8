"""These functions put into words what a model found in stored runs, for the command line and the pages alike."""

import math

from machine_core.jobs.diff import Difference
from machine_core.jobs.explain.question import Answers, Rate
from machine_core.jobs.preference import Preference
from machine_core.jobs.reading import JudgedShare
from machine_core.records.text import plural

Facts = list[tuple[str, str]]


def growth(rate: Difference | None) -> str:
    if rate is None:
        return "no case to compare"
    verdict = ("grew" if rate.difference > 0 else "shrank") if rate.is_significant else "chance could explain it"
    return f"{rate.before:.1%} → {rate.after:.1%} of runs (p = {rate.p_value:.2g}: {verdict})"


def answer_facts(found: Answers) -> Facts:
    if not found.before:
        return [("yes", _rate(found))]
    change = f"{growth(found.change)}, over {plural(found.change.cases, 'case')}" if found.change else growth(None)
    return [("before", _rate(found.before)), ("after", _rate(found)), ("change", change)]


def _rate(one: Rate) -> str:
    if one.rate is None:
        return f"There is no rate, since the model gave no answer that held up on any of {plural(one.runs, 'run')}."
    unknown = f"; {one.unknown:,} unknown, which it allows for" * bool(one.unknown)
    counted = f"{one.yes:,} of {plural(one.runs - one.unknown, 'run')}"
    counted += ", with each case weighing alike" * (not math.isclose(one.rate, one.yes / (one.runs - one.unknown)))
    return f"{one.rate:.1%} ({counted}; 95% interval {one.low:.1%} to {one.high:.1%}{unknown})"


def preference_facts(found: Preference) -> Facts:
    pairs = f"{found.wins:,} won, {found.ties:,} tied, {found.losses:,} lost"
    pairs += f", {found.unjudged:,} without a verdict" * bool(found.unjudged) + f", over {plural(found.cases, 'case')}"
    facts = {
        "win rate": found.win_rate.mean is not None and f"{_share(found.win_rate)} for the second suite",
        "pairs": pairs,
        "position": found.first_shown and _bias(found.first_shown),
        "shortened": found.shortened and f"{plural(found.shortened, 'pair')} did not fit the judge's context whole",
        "judge": found.model,
    }
    return [(name, words) for name, words in facts.items() if isinstance(words, str)]


def _bias(first: JudgedShare) -> str:
    leaning = (
        f"the judge leans to the {'first' if first.low > 0.5 else 'second'}" if first.is_clear else "no clear bias"
    )
    return f"{_share(first)} for the reply shown first: {leaning}"


def _share(share: JudgedShare) -> str:
    return f"{share.mean:.1%} (95% interval {share.low:.1%} to {share.high:.1%})"
