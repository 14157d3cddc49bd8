"""These pages trade a token for a cookie."""

import re
from contextlib import suppress
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from machine_api.dashboard.rendering import render
from machine_api.dashboard.site import Form, Visit, cookie_name, site_of
from machine_api.dashboard.templating import url
from machine_api.service import browsing
from machine_api.service.browsing import Browsing, browse
from machine_api.service.records import COOKIE_SECONDS
from machine_core.records.errors import Unauthorized

router = APIRouter()

_ORIGIN = re.compile("^https?://[^/]*")
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def link(store: Browsing, address: str, member: str) -> str:
    """Make an address that signs the member in, and does not hold their token."""
    return f"{address}/sign-in?{urlencode({'key': store.issue_cookie(member)})}"


def ask_to_sign_in(request: Request) -> Response:
    """An action is not repeated after signing in. The person is told so, and led back to the page that it was on."""
    is_action = request.method != "GET"
    page = request.headers.get("referer", "/") if is_action else str(request.url)
    return RedirectResponse(url("/sign-in", next=_ORIGIN.sub("", page), undone=int(is_action)), 303)


@router.get("/sign-in")
def form(request: Request, key: str = "", next: str = "/", undone: bool = False) -> Response:
    if not key:
        return render(request, "sign_in.html", next=next, undone=undone, problem=None)
    try:
        with browse(site_of(request).backend) as store:
            store.cookie_holder(key)
    except Unauthorized as refusal:
        return render(request, "sign_in.html", 401, next=next, undone=undone, problem=str(refusal))
    return _admit(request, key, next)


@router.post("/sign-in")
def sign_in(request: Request, form: Form) -> Response:
    back = form.get("next", "/")
    try:
        with browse(site_of(request).backend) as store:
            issued = store.issue_cookie(store.token_holder(form.get("token", "").strip()).name)
    except Unauthorized:
        problem = "That token is unknown or revoked."
        return render(request, "sign_in.html", 401, next=back, undone="undone" in form, problem=problem)
    return _admit(request, issued, back)


def _admit(request: Request, issued: str, back: str) -> Response:
    response = RedirectResponse(back if _OWN_PAGE.fullmatch(back) else "/", 303)
    # Behind a proxy, only the browser knows that it used TLS.
    secure = request.headers.get("origin", request.url.scheme).startswith("https")
    response.set_cookie(cookie_name(request), issued, COOKIE_SECONDS, secure=secure, httponly=True, samesite="lax")
    return response


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    with suppress(Unauthorized):  # it has ended already
        browsing.sign_out(Visit(request).site.backend, request.cookies[cookie_name(request)])
    response = RedirectResponse("/sign-in", 303)
    response.delete_cookie(cookie_name(request))
    return response
