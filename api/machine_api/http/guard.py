"""Before a route sees a request, its token, its role and the size of its body are checked here."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic_core import from_json

from machine_api.service.backend import Backend
from machine_api.service.endpoints import Caller
from machine_core.records.errors import MachineError, TooLarge
from machine_core.records.limits import MAX_NESTING, MAX_REQUEST_BYTES, MIB
from machine_workers.store.team import members

ROLE = "x-role"  # the OpenAPI field in which a route states the role it takes

_ENVELOPE_DEPTH = 8  # of our own records around a case's or a run's data


def authenticate(request: Request) -> Caller:
    backend: Backend = request.app.state.backend
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    with backend.database.read() as tx:
        return Caller(backend, members.authenticate(tx, token.strip() if scheme.lower() == "bearer" else ""))


def caller_of(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


class GuardedRoute(APIRoute):
    """FastAPI reads a body before it runs dependencies. Here a stranger is turned away before a byte is read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        role = (self.openapi_extra or {})[ROLE]

        async def guarded(request: Request) -> Response:
            request.state.caller = await run_in_threadpool(authenticate, request)
            caller_of(request).member.require(role)
            body = await _read_body(request) if self.body_field else b""
            return await handle(_Checked(request, body, await run_in_threadpool(_parse, body) if body else None))

        return guarded


class _Checked(Request):
    def __init__(self, request: Request, body: bytes, parsed: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._content = body
        self._parsed = parsed

    async def body(self) -> bytes:
        return self._content

    async def json(self) -> Any:
        return self._parsed


async def _read_body(request: Request) -> bytes:
    too_large = TooLarge(f"A request holds at most {MAX_REQUEST_BYTES // MIB} MiB.")
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise too_large
    return bytes(body)


def _parse(body: bytes) -> Any:
    try:
        parsed = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise MachineError(f"The body cannot be read as JSON: {error}.") from None
    level = [parsed]
    for _ in range(MAX_NESTING + _ENVELOPE_DEPTH):
        nested = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        if not (level := [child for children in nested for child in children]):
            return parsed
    raise TooLarge(f"Data may be nested at most {MAX_NESTING} deep.")
