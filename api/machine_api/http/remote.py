"""This calls a server's endpoints."""

import time
from contextlib import closing
from functools import cache
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError

from machine_api.http.wire import ERRORS, LISTENER, Frame
from machine_api.service.endpoints import Deadline, Endpoint, seconds_allowed
from machine_core.models.prompt import OnDelta
from machine_core.models.providers.replies import event_data
from machine_core.records.errors import MachineError, NotFound, TooLarge, Unauthorized, Unavailable, describe
from machine_core.records.limits import MAX_REQUEST_BYTES, MIB
from machine_core.records.text import excerpt

PATIENCE_SECONDS = 120  # for a server that has answered before, and is probably restarting
FIRST_PATIENCE_SECONDS = 2
_READ_SECONDS, _CONNECT_SECONDS, _RETRY_SECONDS = 900, 10, 0.5


class HttpRemote:
    def __init__(self, url: str, token: str | None) -> None:
        if not url.startswith(("http://", "https://")):
            raise MachineError(f"MACHINE_URL must start with http:// or https://, and is {excerpt(url)!r}.")
        token = (token or "").strip()
        if not token or not token.isascii() or not token.isprintable():
            raise Unauthorized(
                f"Set MACHINE_TOKEN to your token for {url}. An admin makes one: machine members add NAME"
            )
        self._url = url
        self._patience = FIRST_PATIENCE_SECONDS
        try:
            self._client = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
                trust_env=not url.startswith("http://127.0.0.1:"),
            )
        except httpx.InvalidURL as error:
            raise MachineError(f"MACHINE_URL is not a URL: {error}") from None

    def call(self, endpoint: Endpoint, arguments: dict[str, Any]) -> Any:
        on_delta = arguments.pop(LISTENER, None)
        request = self._request(endpoint, {name: value for name, value in arguments.items() if value is not None})
        give_up_at = time.monotonic() + (self._patience if endpoint.repeatable else 0)
        deadline = Deadline(seconds_allowed())
        while True:
            left = max(deadline.left(), 0.001)  # to a socket, 0 means something else
            timeout = httpx.Timeout(min(left, _READ_SECONDS), connect=min(left, _CONNECT_SECONDS))
            request.extensions["timeout"] = timeout.as_dict()
            try:
                return self._send(endpoint, request, on_delta)
            except Unavailable:
                if time.monotonic() >= give_up_at or deadline.left() <= _RETRY_SECONDS:
                    raise
                time.sleep(_RETRY_SECONDS)

    def _request(self, endpoint: Endpoint, arguments: dict[str, Any]) -> httpx.Request:
        body = arguments.pop(endpoint.body).model_dump_json().encode() if endpoint.body else b""
        if len(body) > MAX_REQUEST_BYTES:
            raise TooLarge(f"A request holds at most {MAX_REQUEST_BYTES // MIB} MiB. Send fewer cases at a time.")
        path = endpoint.path
        for name in [name for name in arguments if f"{{{name}}}" in path]:
            segment = str(arguments.pop(name))
            if segment.strip(".") == "" or "/" in segment:
                raise NotFound(f"There is no {name} {excerpt(segment)!r}.")
            path = path.replace(f"{{{name}}}", quote(segment, safe="", errors="replace"))
        return self._client.build_request(endpoint.method, path, params=arguments, content=body)

    def _send(self, endpoint: Endpoint, request: httpx.Request, on_delta: OnDelta | None) -> Any:
        try:
            with closing(self._client.send(request, stream=True)) as response:
                if not response.is_success:
                    response.read()
                    raise self._error(response)
                self._patience = PATIENCE_SECONDS
                if on_delta:
                    return _adapter(endpoint).validate_python(self._listen(response, on_delta))
                return _adapter(endpoint).validate_json(response.read())
        except httpx.TransportError as error:
            raise Unavailable(f"Cannot reach {self._url} ({describe(error)}). Is the server running?") from None
        except ValidationError:
            raise MachineError(f"{self._url} did not answer as a machine server does. Check MACHINE_URL.") from None

    def _listen(self, response: httpx.Response, on_delta: OnDelta) -> Any:
        for frame in map(Frame.model_validate_json, event_data(response.iter_bytes())):
            if frame.delta:
                on_delta(frame.delta)
            elif frame.status:
                raise ERRORS.get(frame.status, MachineError)(frame.detail)
            else:
                return frame.result
        raise Unavailable(f"{self._url} broke off its answer. Is the server running?")

    def _error(self, response: httpx.Response) -> MachineError:
        kind = Unavailable if response.status_code in (502, 504) else ERRORS.get(response.status_code, MachineError)
        try:
            return kind(response.json()["detail"])
        except (ValueError, LookupError, TypeError):
            return kind(f"{self._url} answered {response.status_code}: {excerpt(response.text, 200)}")

    def close(self) -> None:
        self._client.close()


@cache
def _adapter(endpoint: Endpoint) -> TypeAdapter[Any]:
    return TypeAdapter(endpoint.signature.return_annotation)
