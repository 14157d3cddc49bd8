"""These sentences say what people's labels make of a grader's score, and of the difference between two suites."""

from collections.abc import Mapping

from machine_core.records.text import plural
from machine_core.stats.correction import CorrectedDifference, CorrectedScore


def score_facts(scores: Mapping[str, CorrectedScore]) -> list[tuple[str, str]]:
    """Give two rows for each criterion, each a heading and a text."""
    return [
        row
        for criterion, one in scores.items()
        for row in (("corrected", f"{criterion}: {score(one)}"), ("labels", advice(one)))
    ]


def score(one: CorrectedScore) -> str:
    interval = f"95% interval {one.low:.3f} to {one.high:.3f}, for cases like these"
    return f"people would give {one.mean:.3f} ({interval})"


def advice(one: CorrectedScore) -> str:
    """Say what the figure rests on, and what would narrow its interval."""
    sentences = [f"{one.labels:,} of {plural(one.cases, 'case')}, drawn at random."]
    if one.disputed:
        sentences.append(f"People differ on {one.disputed:,}.")
    if one.skipped:
        sentences.append(f"The interval allows any label for {plural(one.skipped, 'skipped run')}.")
    if one.late_cases:
        late = plural(one.late_cases, "case")
        sentences.append(f"It allows any label for {late} graded after the last draw, until you draw again.")
    if one.labels_to_halve is None:
        sentences.append("No number of labels would halve the interval. That needs more cases.")
    else:
        first = ", starting with those skipped" * bool(one.skipped)
        sentences.append(f"About {one.labels_to_halve:,} more would halve the interval{first}.")
    return " ".join(sentences)


def difference_facts(differences: Mapping[str, CorrectedDifference]) -> list[tuple[str, str]]:
    return [("corrected", f"{criterion}: {difference(one)}") for criterion, one in differences.items()]


def difference(one: CorrectedDifference) -> str:
    change = f"people would give {one.before:.3f} → {one.after:.3f}, {one.difference:+.3f}"
    interval = f"95% interval {one.low:+.3f} to {one.high:+.3f}"
    verdict = "chance could explain it" if one.low <= 0 <= one.high else "more than chance explains"
    basis = f"from {one.labels[0]:,} and {plural(one.labels[1], 'label')}"
    basis += f", whatever {plural(one.unknown, 'skipped or late run')} would get" * bool(one.unknown)
    return f"{change} ({interval}, {basis}: {verdict})"
