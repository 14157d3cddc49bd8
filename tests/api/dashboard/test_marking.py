"""Marking and reviewing runs in real Chromium, with quick hands."""

import pytest
from playwright.sync_api import expect

from tests.support.stored_runs import exchange, keep

pytestmark = pytest.mark.thorough

QUEUE = "/review?machine=m&criterion=same"


def on_a_slow_network(page):
    slow = {"offline": False, "latency": 300, "downloadThroughput": -1, "uploadThroughput": -1}
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", slow)


def click_twice(page, name):
    """A double click's second half may come before or after the answer to its first."""
    box = page.get_by_role("button", name=name).bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        yield


def given(project, run):
    shown = project.json("show", run)
    return [one["mark"] for one in shown["feedback"]], [one["passed"] for one in shown["reviews"]]


def test_a_mark_a_correction_and_a_review_are_each_taken_back_alone(project, store, page, visit):
    (run,) = keep(store, exchange("Hello."))
    project.json("mark", run, "correct", "Hi.")
    visit(QUEUE)
    page.keyboard.press("b")
    expect(page.locator("#reviewed")).to_contain_text("1 run")
    visit(f"/runs/{run}")
    page.get_by_role("button", name="Bad").click()
    for button, left in {
        "Take mine back": (["correct"], [False]),
        "Take my correction back": ([], [False]),
        "Take my review back": ([], []),
    }.items():
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("button", name=button)).to_have_count(0)
        assert given(project, run) == left


def test_review_keys_act_in_the_order_in_which_they_were_pressed(project, store, page, visit):
    oldest, older, newest = keep(store, *(exchange("Hello.", case_id=f"c{number}") for number in range(3)))
    visit(QUEUE)
    page.keyboard.press("g")
    expect(page.locator(".reviewed h2")).to_have_text("c1, trial 1")
    on_a_slow_network(page)
    for key in "busb":
        page.keyboard.press(key)
    expect(page.get_by_text("No older run awaits your mark.")).to_be_visible()
    assert [given(project, run)[1] for run in (newest, older, oldest)] == [[True], [], [False]]


def test_a_run_is_listed_under_its_last_mark_only(project, store, page, visit):
    (run,) = keep(store, exchange("Hello."))
    visit(f"/runs/{run}")
    for count, mark in enumerate(("Bad", "Good"), 1):
        page.get_by_role("button", name=mark).click()
        expect(page.locator(".given")).to_have_count(count)
    for outcome, count in {"bad": 0, "good": 1}.items():
        visit(f"/runs?outcome={outcome}")
        expect(page.locator("tbody tr")).to_have_count(count)
    assert "owner: bad (a later mark replaces it)" in project("show", run).out


def test_agree_reads_the_last_mark_although_that_is_a_correction(project):
    project.machine(cases=1)
    project.json("suite", "m")
    for mark in (["good"], ["correct", "Better."]):
        project.json("mark", project.json("runs")[0]["id"], *mark)
    assert project.json("agree", "m", "same", "--with", "feedback")["differing"] == 1


def test_a_double_click_acts_once(project, store, page, visit):
    older, newer = keep(store, *(exchange("Hello.", case_id=f"c{number}") for number in range(2)))
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    visit(QUEUE)
    for _ in click_twice(page, "Good"):
        expect(page.locator(".reviewed h2")).to_have_text("c0, trial 1")

    visit(f"/runs/{newer}")
    page.get_by_text("Correct the reply").click()
    page.get_by_label("What the reply should have been").fill("Hi.")
    on_a_slow_network(page)
    page.get_by_role("button", name="Save correction").evaluate(
        "save => (save.click(), setTimeout(() => save.click(), 100))"
    )
    expect(page.locator(".given")).to_have_count(2)
    assert (given(project, newer), given(project, older), len(sent)) == ((["correct"], [True]), ([], []), 2)
