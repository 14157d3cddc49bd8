"""The templates are set up here. A model's reply holds no markup of its own, and makes the browser load nothing."""

import shlex
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict
from markupsafe import Markup

from machine_api import formats, labels, metric_formats, readings, samples, verdicts
from machine_api.dashboard import charts
from machine_core.jobs.matrix import why_unranked
from machine_core.jobs.report import range_remedy
from machine_core.models.registry import is_placeholder
from machine_core.records.faults import NEW_JOB_CODES
from machine_core.records.text import excerpt, plural, printable, shown_score
from machine_core.stats.paired import half_interval

_UNITS = {"d": 86_400, "h": 3600, "min": 60}


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _fit_in_the_page(state: StateCore) -> None:
    for token in state.tokens:
        if token.type.startswith("heading_"):  # below the page's own
            token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"
        if token.attrs.pop("style", None) == "text-align:right":  # the content security policy allows none
            token.attrs["class"] = "right"
        for link in (child for child in token.children or () if child.type == "link_open"):
            link.attrs |= {"rel": "noreferrer nofollow", "title": link.attrs["href"]}


def _image_as_link(_: RendererHTML, tokens: Sequence[Token], at: int, options: OptionsDict, env: EnvType) -> str:
    link = Markup('<a href="{0}" title="{0}" rel="noreferrer nofollow">[image: {1}]</a>')
    return str(link.format(tokens[at].attrs["src"], tokens[at].content))


# A link's definition would not be shown, and so could hide text from a reviewer.
_MARKDOWN = (
    _Markdown("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("reference")
)
_MARKDOWN.core.ruler.push("fit_in_the_page", _fit_in_the_page)
_MARKDOWN.add_render_rule("image", _image_as_link)


@lru_cache(maxsize=512)  # a run under way is drawn again at every step
def rendered(text: str) -> Markup:
    return Markup(printable(_MARKDOWN.render(text)))


def url(path: str, /, **query: Any) -> str:
    """Build an address, leaving out whatever in the query is empty."""
    given = {name: value for name, value in query.items() if value}
    return f"{quote(path)}?{urlencode(given)}".rstrip("?")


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
    "cost_a_run": verdicts.cost_a_run,
    "duration": formats.duration,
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
    "seconds": _seconds,
    "shell": shlex.quote,
    "signed": lambda value: f"{value:+.3f}".replace("-", "−"),
    "tokens": formats.tokens,
    "utc": lambda at, layout="%Y-%m-%d %H:%M:%S UTC": time.strftime(layout, time.gmtime(at)),
    "words": lambda name: name.replace("_", " ").replace(".", " "),
}
