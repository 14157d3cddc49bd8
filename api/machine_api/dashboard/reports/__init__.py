"""A report is one file about a suite, a matrix, a diff or a candidate, for people who have no account."""

import base64
import hashlib
import time
from importlib.resources import files

from markupsafe import Markup

from machine_api.dashboard.reports.markdown import as_markdown
from machine_api.dashboard.reports.redaction import Redactor
from machine_api.dashboard.reports.subjects import Subject
from machine_api.dashboard.templating import environment

_STYLES = ("theme", "layout", "components", "figures", "report")


def as_html(subject: Subject, redact: Redactor) -> str:
    """Its own policy forbids every script and every request, and allows only this style sheet."""
    static = files("machine_api.dashboard") / "static"
    style = "\n".join((static / f"{name}.css").read_text(encoding="utf-8") for name in _STYLES)
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    template = environment(redact).get_template("report.html")
    return template.render(subject=subject, style=Markup(style), policy=Markup(policy), redact=redact, now=time.time())


WRITERS = {".html": as_html, ".md": as_markdown}
