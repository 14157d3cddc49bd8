"""These functions write numbers, times and scores as people read them."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from machine_api.service.records import Job, batches_in_words
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import Report
from machine_core.records.errors import MachineError
from machine_core.records.inspect_sample import TaskScore
from machine_core.records.money import Nanos, format_money
from machine_core.records.savings import Saving
from machine_core.records.text import excerpt, plural, printable, shown_score
from machine_core.records.usage import Usage

UNSCALED = "unscaled"  # This stands in the place of a score that cannot be put between 0 and 1.

_MOST_METRICS, _MOST_OF_A_SCORE, _LEADING_SCORES = 24, 4, 3
_SAVINGS: dict[Saving, str] = {
    "reuse": "{} by reusing runs",
    "precision": "about {} by stopping at the precision",
    "race": "about {} by the race",
    "flex": "{} by the flex tier",
    "batch": "{} by batches",
}
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def with_error(mean: float, stderr: float | None, *, signed: bool = False) -> str:
    return format(mean, "+.3f" if signed else ".3f") + ("" if stderr is None else f" ± {stderr:.3f}")


def money(amount: Nanos | None, unpriced: bool = False) -> str:
    """A model with no price is not free."""
    if unpriced:
        return f"at least {format_money(amount)}" if amount else "$?"
    return "–" if amount is None else format_money(amount)


def estimated_part(amount: Nanos) -> str:
    """These words go with any total that holds estimates."""
    return f"{format_money(amount)} of it is estimated" if amount else ""


def savings(saved: Mapping[Saving, Nanos]) -> str | None:
    parts = [words.format(format_money(saved[how])) for how, words in _SAVINGS.items() if saved.get(how, 0) > 0]
    return ", ".join(parts) or None


def standing(job: Job, *, with_reason: bool = True) -> str | None:
    """Say how a job stands that is not done, and why."""
    state = "failed" if job.status == "failed" else f"is {job.status}"
    return None if job.status == "done" else f"The job {state}. {(with_reason and job.reason) or ''}".strip()


def cost_by_model(report: Report) -> str | None:
    """It is None unless the agent called several."""
    costs = [f"{model} {money(cost, model in report.unpriced)}" for model, cost in report.cost_by_model.items()]
    return ", ".join(costs) if costs[1:] else None


def reuse_facts(reports: Sequence[Report]) -> list[tuple[str, str]]:
    """There are none unless --reuse was given."""
    reused = sum(report.reused for report in reports)
    reasons = sum((Counter(report.not_reused) for report in reports), Counter[str]())
    others = [("not reused", f"{count:,}: {reason}") for reason, count in reasons.most_common()]
    return [("reused", plural(reused, "run")), *others] if reused or others else []


def tokens(usage: Usage) -> str:
    counts = {"in": usage.input, "cache read": usage.cache_read, "cache write": usage.cache_write, "out": usage.output}
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name in ("in", "out"))


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole < 60:
        return f"{whole} s"
    return f"{whole // 60} min {whole % 60} s" if whole < 3600 else f"{whole // 3600} h {whole % 3600 // 60} min"


def seconds(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.1f} s" if value < 60 else duration(value)


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def parse_age(text: str) -> float:
    """Read an age such as `30d` as seconds."""
    if found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
        return float(found[1]) * _SECONDS_IN[found[2]]
    raise MachineError(f"{text!r} is not an age. Give a number and s, m, h, d or w, as in 30d.")


def parse_since(age: str | None) -> float:
    """Say when it was that long ago, in seconds since the epoch. With no age, 0."""
    return max(0, time.time() - parse_age(age)) if age else 0


def progress_line(job: Job) -> str:
    spent = money(job.spent, job.unpriced) + ("" if job.budget is None else f" of {format_money(job.budget)}")
    parts = [
        job.stage,
        f"{job.finished + job.errors:,}/{job.planned:,}" if job.planned else None,
        f"at most {job.planned + job.withheld:,}" if job.withheld else None,
        plural(job.errors, "error") if job.errors else None,
        spent,
        f"{duration(job.seconds_left)} left" if job.seconds_left else None,
        job.waiting,
    ]
    return printable(" · ".join(filter(None, parts)))


def batches_left(job: Job) -> str | None:
    """Say what a job that has stopped still has at its providers."""
    if job.status == "running" or not job.batches:
        return None
    fate = (
        "Cancelling may take 10 minutes, and finished requests are charged"
        if job.status == "cancelled"
        else "That goes on"
    )
    held = (
        f"{format_money(job.reserved)} stays reserved until a resume, or any other job's worker, collects the replies"
    )
    return printable(f"It has {batches_in_words(job.batches)}. {fate}. {held}.")


def criteria_rows(report: Report) -> list[tuple[str, str]]:
    return [
        (f"{name} {report.coverage(name)}".rstrip(), with_error(mean, report.criteria_stderr[name]))
        for name, mean in report.criteria.items()
    ]


def metric(value: float | None) -> str:
    """A task's metric may be of any size, and must not be rounded to nothing."""
    if value is None:
        return "–"
    return f"{value:,.3f}" if value == 0 or 0.01 <= abs(value) < 1e9 else f"{value:.3g}"


def metric_rows(report: Report, *, folded: bool = False) -> list[tuple[str, str, str]]:
    """Give each metric's score, name and value. A score is named in its first row only."""
    folded = folded and len(report.metrics) > _MOST_METRICS
    rows = [
        ("" if place else _score_title(report, score), excerpt(name, 60), metric(value))
        for score in report.task_scores
        for place, (name, value) in enumerate(list(score.metrics.items())[: _MOST_OF_A_SCORE if folded else None])
    ]
    return rows[: _MOST_METRICS if folded else None]


def headline_metrics(report: Report) -> list[str]:
    """Name a machine's own metrics, and the macro F1 of each `label()`."""
    own = [name for name in report.metrics if "/" not in name]
    return [*own, *(f"{criterion}/macro_f1" for criterion in report.confusion)]


def leading_metrics(report: Report) -> list[str]:
    """Give a line for each of the task's first scores, with its first two metrics, or for a machine's first metrics."""
    if names := headline_metrics(report)[:_LEADING_SCORES]:
        return [f"{excerpt(name, 60)} {metric(report.metrics.get(name))}" for name in names]
    return [
        f"{_score_title(report, score)}: "
        + ", ".join(f"{excerpt(name, 30)} {metric(value)}" for name, value in list(score.metrics.items())[:2])
        for score in [score for score in report.task_scores if score.metrics][:_LEADING_SCORES]
    ]


def _score_title(report: Report, score: TaskScore) -> str:
    notes = [f"{score.reducer} of trials"] if score.reducer else []
    if score.scored_samples is not None and score.scored_samples < (cases := report.planned_cases):
        notes.append(f"on {score.scored_samples:,} of {plural(cases, 'case')}")
    return excerpt(score.name, 60) + f" ({', '.join(notes)})" * bool(notes)


def format_scorecard(scorecard: Scorecard) -> str:
    width = max(map(len, scorecard.weights), default=0)
    rows = [(name, shown_score(one.value), one.reason) for name, one in scorecard.scores.items()]
    rows += [(name, UNSCALED, words) for name, words in scorecard.unscaled.items()]
    rows += [(name, "ungraded", fault) for name, fault in scorecard.faults.items()]
    lines = [f"{name:<{width}}  {value}  {excerpt(reason, 1000)}".rstrip() for name, value, reason in rows]
    if scorecard.score is not None:
        lines.append(f"Score {shown_score(scorecard.score)}, {'passed' if scorecard.passed else 'not passed'}.")
    return "\n".join(lines)
