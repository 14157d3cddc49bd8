"""These functions write numbers, times and scores as people read them."""

import re
import time

from machine_api.service.records import Job
from machine_core.grading.scorecard import Scorecard
from machine_core.jobs.report import Report
from machine_core.records.errors import MachineError
from machine_core.records.money import Nanos, format_money
from machine_core.records.text import excerpt, plural, printable, shown_score
from machine_core.records.usage import Usage

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def with_error(mean: float, stderr: float | None, *, signed: bool = False) -> str:
    return format(mean, "+.3f" if signed else ".3f") + ("" if stderr is None else f" ± {stderr:.3f}")


def money(amount: Nanos | None, unpriced: bool = False) -> str:
    """A model with no price is not free."""
    if unpriced:
        return f"at least {format_money(amount)}" if amount else "$?"
    return "–" if amount is None else format_money(amount)


def cost_by_model(report: Report) -> str | None:
    """It is None unless the agent called several."""
    costs = [f"{model} {money(cost, model in report.unpriced)}" for model, cost in report.cost_by_model.items()]
    return ", ".join(costs) if costs[1:] else None


def tokens(usage: Usage) -> str:
    counts = {"in": usage.input, "cache read": usage.cache_read, "cache write": usage.cache_write, "out": usage.output}
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name in ("in", "out"))


def duration(seconds: float) -> str:
    whole = round(seconds)
    if whole < 60:
        return f"{whole} s"
    return f"{whole // 60} min {whole % 60} s" if whole < 3600 else f"{whole // 3600} h {whole % 3600 // 60} min"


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
        plural(job.errors, "error") if job.errors else None,
        spent,
        f"{duration(job.seconds_left)} left" if job.seconds_left else None,
        job.waiting,
    ]
    return printable(" · ".join(filter(None, parts)))


def criteria_rows(report: Report) -> list[tuple[str, str]]:
    return [
        (f"{name} {report.coverage(name)}".rstrip(), with_error(mean, report.criteria_stderr[name]))
        for name, mean in report.criteria.items()
    ]


def format_scorecard(scorecard: Scorecard) -> str:
    width = max(map(len, scorecard.weights))
    rows = [(name, shown_score(one.value), one.reason) for name, one in scorecard.scores.items()]
    rows += [(name, "ungraded", fault) for name, fault in scorecard.faults.items()]
    lines = [f"{name:<{width}}  {value}  {excerpt(reason, 1000)}".rstrip() for name, value, reason in rows]
    if scorecard.score is not None:
        lines.append(f"Score {shown_score(scorecard.score)}, {'passed' if scorecard.passed else 'not passed'}.")
    return "\n".join(lines)
