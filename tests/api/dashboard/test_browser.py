"""`machine dashboard` as a process of its own, in real Chromium."""

import re
import signal
import threading

from playwright.sync_api import expect

from tests.support.waiting import accepts, free_port, until

HOSTILE = "<script>window.ran = true</script><img src=x onerror='window.ran = true'>"


def test_watch_a_suite_open_its_failed_run_and_leave_feedback(project, model, page):
    project.machine(cases=3)
    replies = threading.Semaphore(0)

    def one_at_a_time(request):
        assert replies.acquire(timeout=120)
        return HOSTILE if request.input == "m 1" else request.input

    model.script = one_at_a_time
    port = free_port()
    dashboard = project.spawn("dashboard", "--port", port)
    until(lambda: accepts(port))
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"http://127.0.0.1:{port}/")
    expect(page.get_by_text("Nothing has run yet")).to_be_visible()
    page.get_by_role("button", name="Copy machine suite haiku").click()
    assert page.evaluate("navigator.clipboard.readText()") == "machine suite haiku --harness echo"

    suite = project.spawn("suite", "m", "--trials", 2, "--budget", 10)
    page.get_by_role("link", name="suite m").click()
    expect(page.locator("#grid .running")).to_have_count(6)
    page.evaluate("window.sameVisit = true")
    page.get_by_role("link", name="Activity").last.focus()
    replies.release(2)
    expect(page.locator("#figures")).to_contain_text("2 of 6")
    expect(page.get_by_role("button", name="Cancel…")).to_be_enabled()
    replies.release(4)
    expect(page.locator("#figures")).to_contain_text("4 of 6 runs pass")
    expect(page.locator("#grid .pass")).to_have_count(4)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    expect(page.get_by_role("link", name="Activity").last).to_be_focused()
    assert page.evaluate("window.sameVisit")
    assert suite.wait(60) == 0

    for _ in ("Ledger", "See all", "the one cause", "the grid"):
        page.keyboard.press("Tab")
    expect(page.get_by_label("c0, trial 1: 1.00")).to_be_focused()
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("c1, trial 2")
    expect(page.locator(".reply .prose")).to_have_text(HOSTILE)
    assert page.evaluate("window.ran") is None
    run = page.url.rpartition("/")[2]

    page.get_by_role("button", name="Bad").click()
    expect(page.locator(".given")).to_have_count(1)
    page.get_by_text("Correct the reply").click()
    page.get_by_label("What the reply should have been").fill("m 1\n<b>é</b>")
    project.json("mark", run, "good")
    expect(page.locator(".given")).to_have_count(2)  # and what was being typed is still there
    page.get_by_role("button", name="Save correction").click()
    expect(page.locator(".given")).to_have_count(3)
    with project.client() as client:
        given = [(one.mark, one.text) for one in client.service.runs.get(run).feedback]
    assert given == [("correct", "m 1\n<b>é</b>"), ("good", None), ("bad", None)]
    page.get_by_role("button", name="Take mine back").click()
    expect(page.locator(".given")).to_have_count(1)
    expect(page.get_by_role("button", name="Take mine back")).to_have_count(0)

    page.get_by_role("button", name="Theme").click()
    page.goto(f"http://127.0.0.1:{port}/activity")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    expect(page.get_by_role("row").filter(has_text=re.compile("run replied.*<script>", re.DOTALL))).to_have_count(2)
    assert page.evaluate("window.ran") is None
    assert all(url.startswith(f"http://127.0.0.1:{port}/") for url in asked)

    expect(page.locator("#live")).to_have_text("Live")
    dashboard.send_signal(signal.SIGINT)
    assert (dashboard.wait(60), dashboard.err.read_text()) == (0, "")
    expect(page.locator("#live")).to_have_text("Offline")
