"""A verdict says what a result comes to. The terminal, the dashboard and the reports take its words from here."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from machine_api import formats, labels
from machine_core.jobs.diff import Diff, SuiteOutcome
from machine_core.jobs.failures import Failures
from machine_core.jobs.matrix import CellResult, MatrixReport, why_unranked
from machine_core.jobs.report import Report
from machine_core.models.registry import is_placeholder
from machine_core.records.text import excerpt, plural

if TYPE_CHECKING:
    from machine_core.jobs.preference import Preference
    from machine_core.stats.gate import Decision

ECHO = "The echo harness only repeats the input: these figures say nothing of quality."

_MOST_NAMED = 3


class Conclusion(NamedTuple):
    status: str  # It chooses the colour.
    headline: str
    sentence: str

    @property
    def has_figures(self) -> bool:
        return self.status != "unscored"


_OF_ECHO = Conclusion("unscored", "It ran on the echo harness, so it has no score", ECHO)
_OF_NOTHING = Conclusion("unscored", "It has no score", "No run is graded.")


def cost_a_run(report: Report) -> str:
    """Give the agent's own, without its judges'."""
    made = sum(report.stop_reasons.values())
    is_priced = {report.model, *report.cost_by_model}.isdisjoint(report.unpriced)
    return formats.money(round(report.agent_cost / made) if made else None) if is_priced else "unknown"


def is_unfinished(report: Report) -> bool:
    has_stopped = report.was_dropped or (report.sample and report.sample.precision_reached)
    return not report.is_complete or bool(report.runs_not_made and not has_stopped)


def of_suite(report: Report) -> Conclusion:
    if is_placeholder(report.harness):
        return _OF_ECHO
    if report.range_warning:
        return Conclusion("unscored", "It has no score from 0 to 1", report.range_warning)
    if report.mean is None or report.pass_rate_interval is None:
        return _OF_NOTHING
    interval = " (95% interval {:.1%} to {:.1%})".format(*report.pass_rate_interval) * report.is_fair
    cases = plural(report.graded_cases or report.planned_cases, "case")
    mean = formats.with_error(report.mean, report.stderr)
    finding = f"pass rate is {report.pass_rate:.1%}{interval}, and the mean score is {mean} over {cases}."
    all_runs = plural(report.planned + report.runs_not_made, "run")
    if is_unfinished(report):
        return Conclusion("paused", f"Unfinished: {report.graded:,} of {all_runs} graded", f"So far, the {finding}")
    early = f" It stopped early, after {report.planned:,} of {all_runs}." * bool(report.runs_not_made)
    by_people = "".join(f" On '{excerpt(name)}', {labels.score(one)}." for name, one in report.corrected.items())
    headline = f"{report.passed:,} of {plural(report.graded, 'run')} passed"
    return Conclusion("measured", headline, f"The {finding}{early}{by_people}")


def failures_of(report: Report) -> Failures | None:
    """Give its causes, if it has any that are worth showing."""
    return report.failures if report.failures and report.failures.groups and of_suite(report).has_figures else None


def of_family(reports: Sequence[Report]) -> Conclusion:
    """The machines have different cases and criteria, so only their runs are added up."""
    verdicts = list(map(of_suite, reports))
    if not any(verdict.has_figures for verdict in verdicts):
        return next(iter(verdicts), _OF_NOTHING)
    scored = [report for report, verdict in zip(reports, verdicts, strict=True) if verdict.has_figures]
    passed, graded = sum(report.passed for report in scored), sum(report.graded for report in scored)
    lowest = min(scored, key=lambda report: report.mean or 0)
    sentence = f"Of {plural(len(scored), 'machine')} with a score, {lowest.machine} has the lowest mean."
    headline = f"{passed:,} of {plural(graded, 'run')} passed"
    if any(map(is_unfinished, reports)):
        return Conclusion("paused", f"Unfinished: so far, {headline}", sentence)
    return Conclusion("measured", headline, sentence)


def of_matrix(table: MatrixReport) -> Conclusion:
    if unranked := why_unranked(table.cells):
        return Conclusion("unscored", "It has no ranking", unranked)
    if not (best := next((cell for cell in table.cells if cell.is_best), None)) or best.report.mean is None:
        return _OF_NOTHING
    if is_placeholder(best.report.harness):
        return _OF_ECHO
    others = [cell for cell in table.cells if cell is not best]
    behind = [cell for cell in others if cell.from_best and cell.from_best.has_dropped]
    level = [cell for cell in others if cell.from_best and not cell.from_best.has_dropped]
    sentence = f"{best.key} scores {formats.with_error(best.report.mean, best.report.stderr)}."
    sentence += f" It is ahead of {_named(behind)} by more than chance explains." * bool(behind)
    sentence += f" Chance could explain any lead over {_named(level)}." * bool(level)
    priced = {cell.key: cell.cost_per_run for cell in (best, *level) if cell.cost_per_run is not None}
    if best.key in priced and (cheapest := min(priced, key=priced.__getitem__)) != best.key:
        costs = [formats.money(round(priced[key])) for key in (cheapest, best.key)]
        sentence += f" {cheapest} costs {costs[0]} a run, against {costs[1]}."
    # A race ends as soon as one cell is left, which then has not made every run.
    is_won = table.is_race and all(cell.dropped_after for cell in others)
    if not all(cell.report.is_complete and (is_won or not is_unfinished(cell.report)) for cell in table.cells):
        return Conclusion("paused", "Unfinished: not every run is graded", f"So far, {sentence}")
    if len(behind) == len(others):
        return Conclusion("better", f"{best.key} is the best of {len(table.cells)}", sentence)
    return Conclusion("inconclusive", "No one cell is clearly the best", sentence)


def _named(cells: Sequence[CellResult]) -> str:
    if len(cells) > _MOST_NAMED:
        return f"{len(cells)} cells"
    return " and ".join(filter(None, (", ".join(cell.key for cell in cells[:-1]), *(cell.key for cell in cells[-1:]))))


def is_of_echo(*sides: SuiteOutcome) -> bool:
    return any(is_placeholder(side.setup.get("provider", "")) for side in sides)


def of_diff(diff: Diff, *, is_echo: bool = False) -> Conclusion:
    from machine_core.stats.losses import describe_fall  # A plain suite has no use for the gate's statistics.

    if not (score := diff.score):
        nothing = diff.sharing or "No case was graded in both, so there is nothing to pair."
        return Conclusion("unscored", "They cannot be compared", nothing)
    if is_echo:
        return _OF_ECHO
    change = formats.with_error(score.difference, score.stderr, signed=True)
    odds = "is more than chance explains" if score.is_significant else "chance could explain"
    falls = [
        describe_fall(name, one.before, one.after, one.stderr, one.cases)
        for name, one in diff.criteria.items()
        if one.difference < 0 and (len(diff.criteria) > 1 or one.difference != score.difference)
    ]
    moved = f"The score goes from {score.before:.3f} to {score.after:.3f}, {change} over {plural(score.cases, 'case')}"
    counts = f"{plural(len(diff.regressions), 'regression')}, {len(diff.fixes):,} fixed."
    sentence = " ".join([f"{moved}, which {odds} (p = {score.p_value:.2g}).", counts, *falls])
    for name, people in diff.corrected.items():
        own = diff.criteria.get(name)
        is_confirmed = own and own.is_significant and own.difference * people.difference > 0
        if not (people.low <= 0 <= people.high or is_confirmed):  # The grader alone would mislead.
            status, way = ("better", "higher") if people.difference > 0 else ("worse", "lower")
            headline = f"By people’s labels, the second scores {way} on {excerpt(name)}"
            by_grader = sentence.replace("The score", "The graders’ score", 1)
            return Conclusion(status, headline, f"On it, {labels.difference(people)}. {by_grader}")
    if diff.drops and not score.has_dropped:
        lead = "The second scores higher" if score.is_significant else "Chance could explain the difference"
        return Conclusion("inconclusive", f"{lead}, but a criterion clearly fell", sentence)
    if not score.is_significant:
        return Conclusion("inconclusive", "Chance could explain the difference", sentence)
    if score.has_dropped:
        return Conclusion("worse", "The second scores lower", sentence)
    return Conclusion("better", "The second scores higher", sentence)


def of_preference(found: "Preference") -> Conclusion:
    rate = found.win_rate
    if rate.mean is None:
        return Conclusion("unscored", "It has no win rate", "The judge gave no verdict that could be read.")
    interval = f"95% interval {rate.low:.1%} to {rate.high:.1%}"
    sentence = f"The second wins {rate.mean:.1%} of the time ({interval}), where a tie counts as half."
    if not rate.is_clear:
        return Conclusion("inconclusive", "The judge does not clearly prefer either suite", sentence)
    status, place = ("better", "second") if rate.low > 0.5 else ("worse", "first")
    return Conclusion(status, f"The judge prefers the {place} suite", sentence)


def diff_notes(diff: Diff) -> list[str]:
    """List what to know of a diff besides its verdict."""
    left_out = f"Left out: {plural(diff.only_before, 'case')} graded only before, and {diff.only_after:,} only after."
    sharing = [diff.sharing] if diff.sharing and diff.score else []
    return [*sharing, *[left_out] * bool(diff.only_before or diff.only_after)]


def of_comparison(decision: "Decision | None", *, is_complete: bool = True) -> Conclusion:
    """It sets the working tree against a revision, and makes no candidate."""
    if decision is None:
        return Conclusion("paused", "It is not decided yet", "The two sides have not been run to the end.")
    if not is_complete:
        return Conclusion("paused", "It is not decided yet", decision.reason)
    headline = {
        "better": "The working tree is better",
        "no_worse": "The working tree is no worse",
        "worse": "The working tree is worse",
        "inconclusive": "The comparison is inconclusive",
    }[decision.verdict]
    if worse := [name for name, change in decision.criteria.items() if change.worse and decision.verdict != "worse"]:
        return Conclusion("worse", f"The working tree is worse on {excerpt(', '.join(worse))}", decision.reason)
    return Conclusion(decision.verdict, headline, decision.reason)


def of_candidate(decision: "Decision | None", status: str, objection: str | None) -> Conclusion:
    """`objection` says why it may not go live, if it may not."""
    measured = of_comparison(decision)
    if past := {"committed": "It was committed", "outdated": "It is out of date", "withdrawn": "It was withdrawn"}.get(
        status
    ):
        return Conclusion(status, past, measured.sentence)
    if decision is None:
        return measured
    if objection is None:
        return Conclusion("better", "It passed the gate, and can be committed", decision.reason)
    return Conclusion(
        "worse" if decision.verdict == "worse" else "inconclusive", "It has not passed the gate", decision.reason
    )
