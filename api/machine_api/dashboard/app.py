"""This module builds the dashboard as an ASGI app."""

import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from machine_api.dashboard import sign_in
from machine_api.dashboard.pages import (
    candidates,
    evolution,
    experiments,
    jobs,
    ledger,
    machines,
    overview,
    reports,
    review,
    runs,
    training,
)
from machine_api.dashboard.rendering import compile_shared_templates, render
from machine_api.dashboard.site import Site, refuse_other_sites, with_strict_headers
from machine_api.http.wire import status_of
from machine_api.service.backend import Backend
from machine_api.service.searching import Indexer
from machine_api.service.team_records import Tally
from machine_core.models.registry import placeholders
from machine_core.records.errors import MachineError, Unauthorized, describe, field_problem

PAGES = (overview, jobs, experiments, machines, runs, review, candidates, training, evolution, ledger, reports)

_MOST_SECONDS_TO_WARM_UP = 3  # a longer ledger is counted while pages are already served


def create_dashboard(backend: Backend, flower_url: str | None, is_stopping: Callable[[], bool]) -> ASGIApp:
    refusals = (MachineError, ValidationError, RequestValidationError, HTTPException)
    app = FastAPI(
        openapi_url=None,
        dependencies=[Depends(refuse_other_sites)],
        exception_handlers=dict.fromkeys(refusals, _explain),
    )
    site = app.state.site = Site(backend, Tally(backend.database), Indexer(backend.database), flower_url, is_stopping)
    for module in (*PAGES, *([sign_in] if site.has_sign_in else [])):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    warming = threading.Thread(target=_warm_up, args=[site.tally], daemon=True)
    warming.start()
    warming.join(_MOST_SECONDS_TO_WARM_UP)
    threading.Thread(target=site.indexer.work_until, args=[is_stopping], name="indexer", daemon=True).start()
    return with_strict_headers(app)


def _warm_up(tally: Tally) -> None:
    """Compile templates, import providers and sum the ledger, so that the first visitor waits for none of that."""
    compile_shared_templates()
    placeholders()
    with suppress(MachineError):
        tally.sums()


async def _explain(request: Request, error: Exception) -> Response:
    status, message = 422, describe(error)
    if isinstance(error, Unauthorized):
        return sign_in.ask_to_sign_in(request)
    if isinstance(error, MachineError):
        status = status_of(error)
    elif isinstance(error, HTTPException):
        status, message = error.status_code, "There is no page at this address."
    elif isinstance(error, RequestValidationError):
        message = "; ".join(field_problem(problem["loc"][1:], problem["msg"]) for problem in error.errors()[:5])
    title = "That cannot be done" if status == 422 else HTTPStatus(status).phrase.capitalize()
    return render(request, "refusal.html", status, title=title, message=message)
