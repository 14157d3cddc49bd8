"""The templates are set up here, with the functions and filters that they use."""

import shlex
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from machine_api import formats, labels, metric_formats, readings, samples, verdicts
from machine_api.dashboard import charts
from machine_api.dashboard.prose import rendered
from machine_core.jobs.matrix import why_unranked
from machine_core.jobs.report import range_remedy
from machine_core.models.registry import is_placeholder
from machine_core.records.faults import NEW_JOB_CODES
from machine_core.records.text import excerpt, plural, printable, shown_score
from machine_core.stats.paired import half_interval

_UNITS = {"d": 86_400, "h": 3600, "min": 60}


def url(path: str, /, **query: Any) -> str:
    """Build an address, leaving out whatever in the query is empty."""
    given = {name: value for name, value in query.items() if value}
    return f"{quote(path)}?{urlencode(given)}".rstrip("?")


def _ago(at: float) -> str:
    age = time.time() - at
    return next((f"{age // length:.0f} {unit} ago" for unit, length in _UNITS.items() if age >= length), "just now")


def _clock(at: float) -> str:
    """Give the time in UTC, with its date unless that is today."""
    then = time.gmtime(at)
    return time.strftime("%H:%M:%S" if then[:3] == time.gmtime()[:3] else "%Y-%m-%d %H:%M:%S", then)


def _grade(score: float | None) -> str:
    if score is None:
        return "none"
    return "pass" if score == 1 else "fail" if score < 0.25 else "low" if score < 0.6 else "high"


def environment(redact: Callable[[str], str] | None = None) -> Environment:
    """With `redact`, the templates draw a file to send: it has no links, and every text passes through that."""
    clean = redact or printable

    def finalize(value: Any) -> Any:
        """Escaping stops markup. This stops the characters that would hide or reorder text."""
        return clean(value) if isinstance(value, str) and not isinstance(value, Markup) else value

    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        extensions=["jinja2.ext.do"],
    )
    templates.globals |= {**_GLOBALS, "is_file": redact is not None}
    templates.filters |= _FILTERS
    templates.tests["placeholder"] = is_placeholder
    return templates


_GLOBALS = {
    "NEW_JOB_CODES": NEW_JOB_CODES,
    "UNSCALED": formats.UNSCALED,
    "answer_facts": readings.answer_facts,
    "difference_facts": labels.difference_facts,
    "growth": readings.growth,
    "interval": charts.interval,
    "margin": half_interval,
    "metric_tables": metric_formats.metric_tables,
    "preference_facts": readings.preference_facts,
    "of_preference": verdicts.of_preference,
    "range_remedy": range_remedy,
    "score_against_cost": charts.score_against_cost,
    "score_facts": labels.score_facts,
    "url": url,
    "why_unranked": why_unranked,
}
_FILTERS: dict[str, Callable[..., Any]] = {
    "ago": _ago,
    "cell_notes": samples.cell_notes,
    "clock": _clock,
    "cost_a_run": verdicts.cost_a_run,
    "duration": formats.duration,
    "estimated_part": formats.estimated_part,
    "excerpt": excerpt,
    "grade": _grade,
    "leading_metrics": formats.leading_metrics,
    "markdown": rendered,
    "metric_rows": formats.metric_rows,
    "money": formats.money,
    "savings": formats.savings,
    "batches_left": formats.batches_left,
    "number": "{:,}".format,
    "percent": "{:.2%}".format,
    "plural": plural,
    "score": lambda value: "–" if value is None else shown_score(value),
    "seconds": formats.seconds,
    "shell": shlex.quote,
    "signed": lambda value: f"{value:+.3f}".replace("-", "−"),
    "tokens": formats.tokens,
    "utc": lambda at, layout="%Y-%m-%d %H:%M:%S UTC": time.strftime(layout, time.gmtime(at)),
    "words": lambda name: name.replace("_", " ").replace(".", " "),
}
