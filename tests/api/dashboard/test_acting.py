"""Pausing, resuming and cancelling a job, and signing out, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from machine_workers.store.database import tables
from machine_workers.store.scheduling import jobs, progress
from machine_workers.store.team import events
from tests.support.model_server import refuse, verdict
from tests.support.project import JUDGED


def paused_by_its_budget(project):
    project.machine(cases=12, settings="max_output_tokens=100")
    return project.json("suite", "m", "--budget", "0.002", code=3)["job"]


def test_resuming_takes_a_higher_total_and_a_second_click_does_nothing(project, model, page, visit):
    job = paused_by_its_budget(project)
    before = project.json("status", job)
    visit(f"/jobs/{job}")
    resume, box = page.get_by_role("button", name="Resume"), page.get_by_label("New total budget")
    for typed, said in {
        "": "Give the new total: more than $0.002.",
        "abc": "That is not an amount",
        "0.0001": "$0.0001 is no more than is already spent",
        "0.002": "$0.002 would not raise the budget",
    }.items():
        box.fill(typed)
        resume.click()
        expect(page.locator("#new-budget").get_by_role("alert")).to_contain_text(said)
        expect(box).to_have_value(typed)
    assert project.json("status", job) == before

    model.open.clear()
    box.fill("2")
    place = resume.bounding_box()
    resume.click()
    expect(page.get_by_role("button", name="Pause")).to_be_enabled()
    assert resume.bounding_box() == place
    page.mouse.click(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2)
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Keep it").click()
    assert project.json("status", job)["status"] == "running"

    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#why")).to_have_text("Paused by owner.")
    expect(resume).to_be_enabled()
    expect(box).to_have_count(0)
    page.get_by_role("button", name="Cancel…").click()
    page.get_by_role("button", name="Cancel the job").click()
    expect(page.locator("#why")).to_have_text("Cancelled by owner.")
    model.open.set()


def test_a_job_that_is_done_with_errors_is_found_and_its_retry_counts_working_time(project, model, store, page, visit):
    project.machine(evaluator=JUDGED, cases=2)
    model.script = lambda request: refuse(400, "The judge is out.") if request.is_judge else request.input
    job = project.json("suite", "m", "--label", "nightly", code=3)["job"]
    with store.write() as tx:  # as if that was an hour ago
        times = {name: tables.jobs.c[name] - 3600 for name in ("created_at", "resumed_at", "ended_at")}
        tx.run(tables.jobs.update().values(times))
    for _ in range(8):
        project.json("run", "m", "later", "--harness", "echo")

    visit("/")
    expect(page.locator("section", has_text="Done, with errors").get_by_role("link", name="nightly")).to_be_visible()
    visit("/jobs")
    page.get_by_role("link", name="With errors").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="nightly").click()
    page.get_by_role("link", name="See all: Errors").click()
    expect(page.get_by_label("Outcome")).to_have_value("errored")
    expect(page.locator("tbody tr", has_text="The judge is out.")).to_have_count(2)

    first = project.json("status", job)["seconds_worked"]
    model.script = lambda request: verdict(1)
    visit(f"/jobs/{job}")
    page.get_by_role("button", name="Retry errors").click()
    expect(page.locator("#figures")).to_contain_text(re.compile(r"2 of 2 runs pass.*Took", re.DOTALL))
    expect(page.locator("#figures")).not_to_contain_text(re.compile(r"Took\s*1 h"))
    assert 0 < first < project.json("status", job)["seconds_worked"] < 600


def test_time_does_not_count_after_a_job_s_process_has_ended(project, store):
    job = paused_by_its_budget(project)
    with store.write() as tx:
        tx.update(tables.jobs, [{"id": job, "status": "running", "worked": 5, "resumed_at": tx.now - 9000}])
        tx.run(tables.events.update().where(tables.events.c.id == events.latest_id(tx)).values(at=tx.now - 8990))
        jobs.halt(tx, job, "paused", "The process that ran it ended.", "process_ended")
        assert progress.get(tx, job).seconds_worked == pytest.approx(15)


def test_a_job_says_what_it_waits_for_and_who_may_act_and_signing_out_ends_the_session(project, page, serve):
    job, web = paused_by_its_budget(project), serve(sign_in=True)
    tokens = {
        role: project.json("members", "add", role[0], "--role", role)["token"] for role in ("viewer", "member", "admin")
    }

    def sign_in(role):
        page.goto(f"{web.base_url}/jobs/{job}")
        page.locator("[name=token]").fill(tokens[role])
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("suite m")

    for role in ("viewer", "member"):
        web.post("/sign-in", data={"token": tokens[role]})  # the same member, in another browser
        sign_in(role)
        expect(page.locator("#who")).to_contain_text(
            "Only owner, who submitted it, or an admin may resume or cancel it."
        )
        (cookie,) = page.context.cookies()
        copied = {"Cookie": f"{cookie['name']}={cookie['value']}"}
        assert web.get("/", headers=copied).status_code == 200
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("[name=token]")).to_be_visible()
        assert web.get("/", headers=copied).status_code == 303
        assert web.get("/sign-in", params={"key": cookie["value"]}).status_code == 401
        assert web.get("/").status_code == 200

    sign_in("admin")
    page.get_by_label("New total budget").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator("#why")).to_contain_text("Waiting: no worker serves the model queue")


@pytest.mark.thorough
def test_an_action_after_the_sign_in_has_ended_says_that_nothing_was_done_and_leads_back(project, page, serve):
    job, web = paused_by_its_budget(project), serve(sign_in=True)
    token, address = project.json("members", "add", "a", "--role", "admin")["token"], f"{web.base_url}/jobs/{job}"

    def sign_in(token):
        page.locator("[name=token]").fill(token)
        page.keyboard.press("Enter")

    page.goto(address)
    sign_in(token)
    page.get_by_label("New total budget").fill("2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Pause")).to_be_enabled()
    page.locator("#live").click()  # so that the page cannot learn of it first
    page.context.clear_cookies()
    page.locator("#pause button").click()
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    assert project.json("status", job)["status"] == "running"
    sign_in("mch_mistyped")
    expect(page.get_by_role("alert")).to_contain_text(["nothing was done", "unknown or revoked"])
    sign_in(token)
    expect(page).to_have_url(address)

    page.context.clear_cookies()
    project.json("pause", job)
    expect(page.get_by_role("alert")).to_contain_text("this page no longer updates")
    page.get_by_role("link", name="Sign in").click()
    sign_in(token)
    expect(page.locator("#why")).to_have_text("Paused by owner.")

    page.goto(queue := f"{web.base_url}/review?machine=m&criterion=same")
    page.context.clear_cookies()
    page.keyboard.press("g")
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    sign_in(token)
    expect(page).to_have_url(queue)
    expect(page.locator("#reviewed")).to_have_text("You have marked 0 runs.")
