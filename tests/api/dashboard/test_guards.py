"""Who may look, who may act, and from where."""

import time
from contextlib import closing
from unittest import mock

import httpx
import pytest

from machine_api.dashboard.app import PAGES
from machine_api.dashboard.sign_in import link
from machine_api.service.browsing import Browsing
from machine_workers.store.database.connection import Database
from machine_workers.store.team import members
from tests.support.model_server import agreeable, refuse
from tests.support.pages import text_of

ROUTES = [(method, route.path) for page in PAGES for route in page.router.routes for method in route.methods]
ACTIONS = [path for method, path in ROUTES if method == "POST"]


def sign_in(project, web, name, role):
    token = project.json("members", "add", name, "--role", role)["token"]
    assert web.post("/sign-in", data={"token": token}).status_code == 303
    return token


def errored_job(project, model):
    project.machine(cases=1)
    model.script = lambda request: refuse(400)
    return project.json("suite", "m", code=3)["job"], project.json("runs")[0]["id"]


def test_every_page_and_action_needs_a_sign_in_that_is_still_good(project, serve):
    web = serve(sign_in=True)

    def assert_shut_out():
        for method, path in [*ROUTES, ("GET", "/changes")]:
            answer = web.request(method, path)
            assert (answer.status_code, answer.headers["location"][:8]) == (303, "/sign-in"), path

    assert_shut_out()
    assert "unknown or revoked" in text_of(web.post("/sign-in", data={"token": "mch_made_up"}), 401)
    token = sign_in(project, web, "a", "admin")
    ((name, cookie),) = web.cookies.items()
    assert token not in cookie
    assert web.get("/").status_code == 200

    project.json("members", "add", "b")
    for forged in (token, "b" + cookie[1:], cookie.replace("~", "~9", 1), "a~~", "a~x~é".encode()):
        header = name.encode() + b"=" + (forged if isinstance(forged, bytes) else forged.encode())
        assert web.get("/", headers={"Cookie": header}).status_code == 303
    with mock.patch("machine_workers.store.database.dialects.sqlite.time") as clock:
        clock.time.return_value = time.time() + members.COOKIE_SECONDS + 1
        assert web.get("/").status_code == 303

    with web.stream("GET", "/changes") as stream:
        lines = stream.iter_lines()
        assert next(lines).startswith("data:")
        project.json("members", "revoke", "a")
        list(lines)  # it ends
    assert_shut_out()
    project.json("members", "add", "a")
    assert web.get("/").status_code == 303
    assert web.get("/sign-in", params={"key": cookie}).status_code == 401


def test_signing_in_leads_back_to_the_page_and_never_to_another_site(project, serve):
    web, token = serve(sign_in=True), project.json("members", "add", "a")["token"]
    assert 'name="next" value="/runs?q=a"' in web.get("/runs?q=a", follow_redirects=True).text
    for asked, led_to in {
        "/runs?q=a": "/runs?q=a",
        "//x.invalid": "/",
        "/\\x.invalid": "/",
        "/\t/x.invalid": "/",
    }.items():
        answer = web.post("/sign-in", data={"token": token, "next": asked})
        assert answer.headers["location"] == led_to
    assert all(flag in answer.headers["set-cookie"] for flag in ("HttpOnly", "SameSite=lax"))
    web.post("/sign-out")
    assert web.get("/").status_code == 303


def test_a_viewer_cannot_act_and_a_member_acts_as_themselves(project, model, serve):
    job, run = errored_job(project, model)
    web = serve(sign_in=True)
    sign_in(project, web, "v", "viewer")
    model.script = agreeable
    project.json("suite", "m")
    pages = f"/jobs/{job}", f"/runs/{run}", "/review?machine=m&criterion=same"
    assert "Viewers cannot mark runs" in text_of(web.get(pages[-1]))
    for path in ACTIONS:
        action = path.format(typed_id=job if path.startswith("/jobs") else run)
        assert "v is a viewer" in text_of(web.post(action, data={"mark": "good"}), 403)
        assert not any(action in web.get(page).text for page in pages)

    sign_in(project, web, "b", "member")
    assert "job of owner's" in text_of(web.post(f"/jobs/{job}/resume"), 403)
    assert "bad b just now" in text_of(web.post(f"/runs/{run}/feedback", data={"mark": "bad"}, follow_redirects=True))

    sign_in(project, web, "c", "admin")
    assert "no worker serves the model queue" in text_of(web.post(f"/jobs/{job}/resume", follow_redirects=True))
    assert "Cancelled by c." in text_of(web.post(f"/jobs/{job}/cancel", follow_redirects=True))


def test_other_sites_can_neither_act_nor_read(project, model, serve):
    _, run = errored_job(project, model)
    web, action = serve(), f"/runs/{run}/feedback"
    elsewhere = [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Origin": ""}, {"Sec-Fetch-Site": "same-site"}]
    for headers in elsewhere:
        for path in (action, *ACTIONS):
            assert "another site" in text_of(web.post(path, data={"mark": "bad"}, headers=headers), 403)
    for host in ("x.invalid", "127.0.0.1.x.invalid:80", "localhost:80@x.invalid"):
        assert "only at 127.0.0.1" in text_of(web.get("/runs", headers={"Host": host}), 403)
    assert run in web.get("/runs", headers={"Host": "localhost:9"}).text
    assert "needs its text" in text_of(web.post(action, data={"mark": "correct"}, follow_redirects=True))
    assert "No run matches" in text_of(web.get("/runs?outcome=bad"))
    for path in ("/", "/nowhere", "/static/live.js"):
        policy = web.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy


@pytest.mark.thorough
def test_a_team_server_has_the_dashboard_beside_its_api(project, start_team):
    team = start_team(MACHINE_FLOWER_URL="https://flower.invalid/")
    with httpx.Client(base_url=team.url, headers={"Origin": team.url}, trust_env=False, timeout=60) as web:
        assert web.get("/").headers["location"].startswith("/sign-in")
        web.post("/sign-in", data={"token": project.env["MACHINE_TOKEN"]})
        assert 'href="https://flower.invalid"' in web.get("/").text
        (cookie,) = web.cookies.values()
        assert web.get("/v1/me").status_code == 401
        assert web.get("/v1/me", headers={"Authorization": f"Bearer {cookie}"}).is_error
        assert web.get("/v1/nothing").json() == {"detail": "Not Found"}


def test_a_link_signs_its_member_in_without_their_token(project, serve):
    web, token = serve(sign_in=True), project.json("members", "add", "a")["token"]
    with closing(Database.open(f"sqlite:///{project.root}/.machine/store.db")) as database, database.read() as tx:
        address = link(Browsing(tx), str(web.base_url), "a")
    assert token not in address
    assert "Signed in as a (member)" in web.get(address, follow_redirects=True).text
