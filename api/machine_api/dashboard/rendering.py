"""Templates, and the formats that they use."""

import shlex
import time
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from machine_api import formats
from machine_api.dashboard import charts, markdown
from machine_core.models.registry import is_placeholder
from machine_core.records.text import excerpt, plural, printable, shown_score

_UNITS = {"d": 86_400, "h": 3600, "min": 60}


def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    page = _TEMPLATES.get_template(template).render(
        section=request.url.path.split("/")[1],
        site=request.app.state.site,
        member=getattr(request.state, "member", None),
        is_fetched=request.method == "GET",
        here=partial(_here, request),
        **context,
    )
    return HTMLResponse(page, status)


def compile_shared_templates() -> None:
    for name in ("base", "ui", "draw", "texts", "job_table", "overview"):
        _TEMPLATES.get_template(f"{name}.html")


def url(path: str, /, **query: Any) -> str:
    """Build an address, leaving out whatever in the query is empty."""
    given = {name: value for name, value in query.items() if value}
    return f"{quote(path)}?{urlencode(given)}".rstrip("?")


def _here(request: Request, /, **changes: Any) -> str:
    """This page's address, with some of its query changed."""
    return url("", **{**request.query_params, **changes}) or "?"


def _ago(at: float) -> str:
    age = time.time() - at
    return next((f"{age // length:.0f} {unit} ago" for unit, length in _UNITS.items() if age >= length), "just now")


def _grade(score: float | None) -> str:
    if score is None:
        return "none"
    return "pass" if score == 1 else "fail" if score < 0.25 else "low" if score < 0.6 else "high"


def _seconds(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else formats.duration(seconds)


def _without_control_characters(value: Any) -> Any:
    """Escaping stops markup. This stops the characters that would hide or reorder text."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_without_control_characters,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {"url": url, "interval": charts.interval, "margin": charts.margin}
_TEMPLATES.tests["placeholder"] = is_placeholder
_TEMPLATES.filters |= {
    "ago": _ago,
    "duration": formats.duration,
    "excerpt": excerpt,
    "grade": _grade,
    "markdown": markdown.rendered,
    "money": formats.money,
    "number": "{:,}".format,
    "percent": "{:.2%}".format,
    "plural": plural,
    "score": lambda value: "–" if value is None else shown_score(value),
    "seconds": _seconds,
    "shell": shlex.quote,
    "signed": lambda value: f"{value:+.3f}".replace("-", "−"),
    "tokens": formats.tokens,
    "utc": lambda at, layout="%Y-%m-%d %H:%M:%S UTC": time.strftime(layout, time.gmtime(at)),
    "words": lambda name: name.replace("_", " ").replace(".", " "),
}
