"""A verdict says what a result comes to. The terminal, the dashboard and the reports take its words from here.

This module has those of suites and diffs. The others are imported only where they are shown.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from machine_api import formats, labels, samples
from machine_api.service.records import Job
from machine_core.jobs.diff import Diff, SuiteOutcome
from machine_core.jobs.failures import Failures
from machine_core.jobs.report import Report
from machine_core.models.registry import is_placeholder
from machine_core.records.text import excerpt, plural
from machine_core.records.usage import Usage

if TYPE_CHECKING:
    from machine_core.jobs.preference import Preference


class Conclusion(NamedTuple):
    status: str  # It chooses the colour.
    headline: str
    sentence: str

    @property
    def has_figures(self) -> bool:
        return self.status != "unscored"


OF_ECHO = Conclusion("unscored", "It ran on the echo harness, so it has no score", samples.ECHO)
OF_NOTHING = Conclusion("unscored", "It has no score", "No run is graded.")


def cost_a_run(report: Report) -> str:
    """Give the agent's own, without its judges'."""
    if (cost := report.cost_per_run) is None:
        return "unknown" if report.stop_reasons else "–"
    return formats.money(round(cost))


def is_unfinished(report: Report) -> bool:
    has_stopped = report.was_dropped or (report.sample and report.sample.precision_reached)
    return not report.is_complete or bool(report.runs_not_made and not has_stopped)


def of_suite(report: Report) -> Conclusion:
    if is_placeholder(report.harness):
        return OF_ECHO
    if report.range_warning:
        return Conclusion("unscored", "It has no score from 0 to 1", report.range_warning)
    if report.mean is None or report.pass_rate_interval is None:
        return OF_NOTHING
    interval = " (95% interval {:.1%} to {:.1%})".format(*report.pass_rate_interval) * report.is_fair
    cases = plural(report.scored_cases, "case")
    mean = formats.with_error(report.mean, report.stderr)
    finding = f"pass rate is {report.pass_rate:.1%}{interval}, and the mean score is {mean} over {cases}."
    all_runs = plural(report.planned + report.runs_not_made, "run")
    if is_unfinished(report):
        return Conclusion("paused", f"Unfinished: {report.graded:,} of {all_runs} graded", f"So far, the {finding}")
    early = f" It stopped early, after {report.planned:,} of {all_runs}." * bool(report.runs_not_made)
    by_people = "".join(f" On '{excerpt(name)}', {labels.score(one)}." for name, one in report.corrected.items())
    headline = f"{report.passed:,} of {plural(report.graded, 'run')} passed"
    return Conclusion("measured", headline, f"The {finding}{early}{by_people}")


def suite_facts(job: Job, report: Report) -> list[tuple[str, str]]:
    """Give all that a suite measured and spent, as rows of a heading and a text."""
    runs = samples.runs_made(report) + f", {plural(report.errors, 'error')}" * bool(report.errors)
    runs += f", {plural(len(report.left_out), 'task')} left out" * bool(report.left_out)
    stops = (f"{count:,} {why.replace('_', ' ')}" for why, count in report.stop_reasons.items() if why != "finished")
    judged = f"; judges {formats.tokens(report.judge_usage)}" * bool(report.judge_usage.total)
    facts = [
        ("runs", runs),
        *_score_facts(report),
        *labels.score_facts(report.corrected),
        *formats.reuse_facts([report]),
        ("stopped", ", ".join(stops)),
        ("judge", ", ".join(_judge(model, report) for model in report.judges)),
        ("latency", _latency(report)),
        ("tokens", formats.tokens(report.usage) + judged),
        ("cache", _cached(report.usage)),
        ("cost", _cost(job, report)),
        ("by model", formats.cost_by_model(report)),
    ]
    return [(name, words) for name, words in facts if words]


def _score_facts(report: Report) -> list[tuple[str, str | None]]:
    """Give the figures of its verdict, each with what it rests on."""
    if report.mean is None or report.pass_rate is None or not report.pass_rate_interval or report.groups:
        return []
    cases, is_even = plural(report.scored_cases, "case"), math.isclose(report.pass_rate, report.passed / report.graded)
    error = "one case, so no standard error" if report.stderr is None else f"standard error over {cases}"
    basis = f"{report.passed:,} of {report.graded:,}" if is_even else f"the mean of {cases}, with unequal trials"
    basis += "; 95% interval {:.1%} to {:.1%}".format(*report.pass_rate_interval) * report.is_fair
    return [
        ("mean", f"{formats.with_error(report.mean, report.stderr)} ({error})"),
        ("interval", samples.interval(report)),
        ("pass rate", f"{report.pass_rate:.1%} ({basis})"),
        ("pass@k", _by_k(report.pass_at_k, "@", "at least one of k trials passes")),
        ("pass^k", _by_k(report.pass_all_k, "^", "all k trials pass")),
    ]


def _by_k(chances: dict[int, float], sign: str, meaning: str) -> str | None:
    shown = ", ".join(f"{sign}{k} {chance:.1%}" for k, chance in chances.items() if k > 1)
    return f"{shown} ({meaning})" if shown else None


def _latency(report: Report) -> str | None:
    if report.latency_p95 is None:
        return "not measured at a cheaper tier" if report.untimed else None
    without = f", without {plural(report.untimed, 'run')} at a cheaper tier" if report.untimed else ""
    median, p95 = map(formats.seconds, (report.latency_median, report.latency_p95))
    return f"median {median}, 95th percentile {p95}{without}"


def _judge(model: str, report: Report) -> str:
    is_own = model == report.model and not is_placeholder(report.harness)
    return f"{model} (the agent's own model; name another with --judge-model)" if is_own else model


def _cached(usage: Usage) -> str | None:
    share = (usage.cache_read or 0) / (usage.prompt or 1)
    return f"{share:.0%} of the agent's input tokens were read from the provider's cache" if share else None


def _cost(job: Job, report: Report) -> str:
    if report.unpriced and not job.spent:
        return f"unknown for {', '.join(report.unpriced)}, which has no price"
    budget = "" if job.budget is None else f" of a {formats.money(job.budget)} budget"
    of_judges = f" (judges {formats.money(report.judge_cost)})" if report.judge_cost and not report.reused else ""
    return formats.money(job.spent, job.unpriced) + budget + of_judges


def failures_of(report: Report) -> Failures | None:
    """Give its causes, if it has any that are worth showing."""
    return report.failures if report.failures and report.failures.groups and of_suite(report).has_figures else None


def of_family(reports: Sequence[Report]) -> Conclusion:
    """The machines have different cases and criteria, so only their runs are added up."""
    verdicts = list(map(of_suite, reports))
    if not any(verdict.has_figures for verdict in verdicts):
        return next(iter(verdicts), OF_NOTHING)
    scored = [report for report, verdict in zip(reports, verdicts, strict=True) if verdict.has_figures]
    passed, graded = sum(report.passed for report in scored), sum(report.graded for report in scored)
    lowest = min(scored, key=lambda report: report.mean or 0)
    sentence = f"Of {plural(len(scored), 'machine')} with a score, {lowest.machine} has the lowest mean."
    headline = f"{passed:,} of {plural(graded, 'run')} passed"
    if any(map(is_unfinished, reports)):
        return Conclusion("paused", f"Unfinished: so far, {headline}", sentence)
    return Conclusion("measured", headline, sentence)


def is_of_echo(*sides: SuiteOutcome) -> bool:
    return any(is_placeholder(side.setup.get("provider", "")) for side in sides)


def of_diff(diff: Diff, *, is_echo: bool = False) -> Conclusion:
    from machine_core.stats.losses import describe_fall  # A plain suite has no use for the gate's statistics.

    if not (score := diff.score):
        nothing = diff.sharing or "No case was graded in both, so there is nothing to pair."
        return Conclusion("unscored", "They cannot be compared", nothing)
    if is_echo:
        return OF_ECHO
    change = formats.with_error(score.difference, score.stderr, signed=True)
    odds = "is more than chance explains" if score.is_significant else "chance could explain"
    falls = [
        describe_fall(name, one.before, one.after, one.stderr, one.cases)
        for name, one in diff.criteria.items()
        if one.difference < 0 and (len(diff.criteria) > 1 or one.difference != score.difference)
    ]
    moved = f"The score goes from {score.before:.3f} to {score.after:.3f}, {change} over {plural(score.cases, 'case')}"
    counts = f"It has {plural(len(diff.regressions), 'regression')} and {plural(len(diff.fixes), 'fix', 'es')}."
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
    unpaired = f"{plural(diff.only_before, 'case')} graded only before, and {diff.only_after:,} only after"
    left_out = f"This leaves out {unpaired}."
    sharing = [diff.sharing] if diff.sharing and diff.score else []
    gradings = [
        f"{side.capitalize()}: {diff.regraded[side].note if side in diff.regraded else 'It has its own scores.'}"
        for side in ("before", "after") * bool(diff.regraded)
    ]
    return [*gradings, *sharing, *[left_out] * bool(diff.only_before or diff.only_after)]
