"""What one dashboard is served over, and one person's visit to it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response

from machine_api.dashboard.rendering import render
from machine_api.service import Service
from machine_api.service.backend import Backend
from machine_api.service.browsing import Browsing, browse
from machine_api.service.endpoints import Caller
from machine_api.service.records import OWNER, Member, Tally

PAGE = 50

Offset = Annotated[int, Query(ge=0, lt=2**31)]


@dataclass(frozen=True)
class Site:
    backend: Backend
    tally: Tally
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
