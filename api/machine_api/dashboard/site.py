"""A site is what one dashboard is served over. It checks each visit, and keeps other sites out."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Query, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from machine_api.dashboard.rendering import render
from machine_api.service import Service
from machine_api.service.backend import Backend
from machine_api.service.browsing import Browsing, browse
from machine_api.service.endpoints import Caller
from machine_api.service.records import OWNER, Member
from machine_api.service.searching import Indexer
from machine_api.service.team_records import Tally
from machine_core.records.errors import Forbidden, TooLarge
from machine_core.records.limits import MIB

PAGE = 50

Offset = Annotated[int, Query(ge=0, lt=2**31)]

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


@dataclass(frozen=True)
class Site:
    backend: Backend
    tally: Tally
    indexer: Indexer
    flower_url: str | None
    is_stopping: Callable[[], bool]

    @property
    def has_sign_in(self) -> bool:
        """An embedded store is its owner's alone, and is served on loopback only."""
        return not self.backend.embedded


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def cookie_name(request: Request) -> str:
    """A browser shares cookies among a host's ports, and each port may be another deployment."""
    return f"machine-{request.url.port or 'pass'}"


class Visit:
    """Making one is what checks the sign-in, and no page reaches the store without one."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.site = site_of(request)
        self.member = Member(name=OWNER, role="admin")
        if self.site.has_sign_in:
            with self.read() as store:
                self.member = store.cookie_holder(request.cookies.get(cookie_name(request), ""))
        self.service = Service(Caller(self.site.backend, self.member))
        request.state.member = self.member

    def read(self) -> AbstractContextManager[Browsing]:
        return browse(self.site.backend)

    def page(self, template: str, **context: Any) -> Response:
        return render(self.request, template, **context)


Visiting = Annotated[Visit, Depends(Visit)]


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
