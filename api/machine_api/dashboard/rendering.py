"""This module answers a request with a page."""

from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from machine_api.dashboard.templating import environment, url

_TEMPLATES = environment()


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


def _here(request: Request, /, **changes: Any) -> str:
    """This page's address, with some of its query changed."""
    return url("", **{**request.query_params, **changes}) or "?"
