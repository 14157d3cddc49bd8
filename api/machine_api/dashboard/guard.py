"""What keeps other sites out: of the pages, of the actions, and of a dashboard that has no sign-in."""

import re
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from machine_api.dashboard.site import site_of
from machine_core.records.errors import Forbidden, TooLarge
from machine_core.records.limits import MIB

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_MOST_FORM_BYTES = 2 * MIB
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def with_strict_headers(app: ASGIApp) -> ASGIApp:
    async def strict(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_strictly(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-cache" if "etag" in headers else "no-store")
            await send(message)

        await app(scope, receive, send_strictly)

    return strict


async def refuse_other_sites(request: Request) -> None:
    host = request.headers.get("host", "")
    # Any site can point a name of its own at 127.0.0.1, and would then count as this one.
    if not site_of(request).has_sign_in and not _LOOPBACK.fullmatch(host):
        raise Forbidden("This dashboard answers only at 127.0.0.1 or localhost. To share one, use `machine serve`.")
    if request.method != "GET" and not _is_from_own_page(request, host):
        raise Forbidden("That came from another site, so nothing was done. Use the dashboard's own buttons.")


def _is_from_own_page(request: Request, host: str) -> bool:
    """No page can forge either header. Browsers leave out the first over plain HTTP, except to loopback."""
    if relation := request.headers.get("sec-fetch-site"):
        return relation == "same-origin"
    return request.headers.get("origin") in (f"http://{host}", f"https://{host}")


async def _read_form(request: Request) -> dict[str, str]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_FORM_BYTES:
            raise TooLarge(f"A form holds at most {_MOST_FORM_BYTES // MIB} MiB. Go back, and shorten it.")
    return {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body.decode(errors="replace"))}


Form = Annotated[dict[str, str], Depends(_read_form)]
