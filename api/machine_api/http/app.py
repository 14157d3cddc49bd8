"""The HTTP app has a route for each of the service's endpoints, and a few of its own."""

import inspect
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio.to_thread import current_default_thread_limiter
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.datastructures import Default
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from fastapi.security import HTTPBearer
from pydantic.warnings import UnsupportedFieldAttributeWarning

from machine_api.http import streams
from machine_api.http.guard import ROLE, GuardedRoute, caller_of
from machine_api.http.health import HealthChecks
from machine_api.http.streams import stream_events
from machine_api.http.wire import LISTENER, status_of
from machine_api.service import resources
from machine_api.service.backend import Backend
from machine_api.service.endpoints import PREFIX, Endpoint, Resource, endpoints_of
from machine_core.records.base import Record
from machine_core.records.errors import MachineError, checked, field_problem
from machine_core.records.text import well_formed

_THREADS = 512  # a relayed model call holds one for as long as the model takes


def metrics(request: Request) -> Response:
    """Give queue depth, oldest wait, jobs, trials, errors and spend, for Prometheus."""
    from machine_api.http.metrics import metrics_page

    with caller_of(request).backend.database.read() as tx:
        return metrics_page(tx)


class ErrorBody(Record):
    detail: str


def create_app(backend: Backend) -> FastAPI:
    # FastAPI silences this about its own body fields, but not for records that are built at first use, as ours are.
    warnings.filterwarnings("ignore", "The 'alias' attribute with value", UnsupportedFieldAttributeWarning)
    app = FastAPI(
        title="machine",
        version=version("machine-core"),
        description="Send a member's token as `Authorization: Bearer TOKEN`. Money is in nanodollars.",
        openapi_url=None,
        lifespan=_with_many_threads,
        exception_handlers={MachineError: _refuse, RequestValidationError: _refuse_invalid},
    )
    app.state.backend = backend
    checks = HealthChecks(backend)

    @app.get("/healthz", tags=["operations"], responses={503: {"model": ErrorBody}})
    async def health() -> dict[str, str]:
        """Answer 200 while Redis answers and the store has this server's schema, else 503 with the cause."""
        await checks.require()
        return {"status": "ok"}

    app.include_router(_guarded_routes(app))
    return app


def _guarded_routes(app: FastAPI) -> APIRouter:
    router = APIRouter(
        route_class=GuardedRoute,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # only to say so in the OpenAPI document
        responses={"4XX": {"model": ErrorBody}, 503: {"model": ErrorBody}},
    )
    for group, resource in resources().items():
        for name, endpoint in endpoints_of(resource).items():
            router.add_api_route(
                endpoint.path,
                _route(resource, endpoint),
                response_class=streams.EventStream if streams.is_live(endpoint) else Default(JSONResponse),
                methods=[endpoint.method],
                name=f"{group}_{name}",
                tags=[group],
                description=inspect.getdoc(endpoint.function),
                openapi_extra={ROLE: endpoint.role},
            )

    def openapi() -> dict[str, Any]:
        """This document."""
        return app.openapi()

    own: dict[str, tuple[Callable[..., Any], type[Response]]] = {
        f"{PREFIX}/events/stream": (stream_events, StreamingResponse),
        f"{PREFIX}/openapi.json": (openapi, JSONResponse),
        "/metrics": (metrics, PlainTextResponse),
    }
    for path, (route, kind) in own.items():
        router.add_api_route(path, route, response_class=kind, tags=["operations"], openapi_extra={ROLE: "viewer"})
    return router


def _route(resource: type[Resource], endpoint: Endpoint) -> Callable[..., Any]:
    def route(http_request: Request, **arguments: Any) -> Any:
        with checked():  # records are also made from the request's values, such as a job's child
            return endpoint.function(resource(caller_of(http_request)), **arguments)

    def live_route(http_request: Request, **arguments: Any) -> Response:
        return streams.EventStream(lambda on_delta: route(http_request, **arguments, on_delta=on_delta))

    request = inspect.Parameter("http_request", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Request)
    parameters = [request, *(one for name, one in endpoint.signature.parameters.items() if name != LISTENER)]
    if streams.is_live(endpoint):
        vars(live_route)["__signature__"] = inspect.Signature(parameters)
        return live_route
    vars(route)["__signature__"] = endpoint.signature.replace(parameters=parameters)
    return route


@asynccontextmanager
async def _with_many_threads(app: FastAPI) -> AsyncIterator[None]:
    current_default_thread_limiter().total_tokens = _THREADS
    yield


async def _refuse(request: Request, error: MachineError) -> Response:
    status = status_of(error)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": well_formed(str(error))}, status, headers)


async def _refuse_invalid(request: Request, error: RequestValidationError) -> Response:
    problems = [field_problem(problem["loc"], problem["msg"]) for problem in error.errors()[:5]]
    return await _refuse(request, MachineError("; ".join(problems)))
