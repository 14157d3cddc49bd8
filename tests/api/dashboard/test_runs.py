"""Watching, finding and reviewing runs, in real Chromium."""

import threading

import pytest
from playwright.sync_api import expect

from machine_core.records.run import Run
from machine_workers.store.runs import runs
from machine_workers.store.runs.runs import Origin, RunRows
from tests.support.model_server import refuse, say, verdict
from tests.support.pages import links_of, text_of
from tests.support.project import JUDGED

LOOK = """
@tool
def look(sandbox: Sandbox, path: str) -> str:
    return sandbox.read(path)
"""
REASON = "The reply names no source, and a careful reader would want one for a claim as large as this. " * 2


def test_a_run_shows_step_by_step_and_a_retried_one_in_order(project, model, page, visit):
    cases = [{"id": "c", "input": "Read it.", "files": {"a.txt": "apples"}}]
    project.machine(code=LOOK, settings="tools=[look]", cases=cases)
    look, turns = [("look", {"path": "a.txt"})], threading.Semaphore(0)
    answer = f"# Found\n**apples**\n\n| a | b |\n|:-:|--:|\n| 1 | 2 |\n\n![chart]({model.url}/chart.png)"
    replies = iter([say(calls=look), refuse(400, "A zebra ate it."), say(calls=look), say(answer)])
    model.script = lambda request: turns.acquire(timeout=120) and next(replies)
    suite = project.spawn("suite", "m")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    try:
        visit("/activity")
        page.get_by_role("link", name="run started").click()
        expect(page.get_by_text("It has begun, and has no reply yet.")).to_be_visible()
        turns.release()
        expect(page.locator(".part.tool")).to_contain_text("apples")
        expect(page.locator("#under-way")).to_be_visible()
    finally:
        turns.release(3)
        suite.wait(60)
    expect(page.locator("#why")).to_contain_text("A zebra ate it.")

    project.json("resume", project.json("jobs")[0]["job"])
    expect(page.locator("#no-file")).to_have_text("It changed no file.")
    steps = ["Input", "Calls look", "look gave", "Failed request", "Calls look", "look gave", "Reply"]
    expect(page.locator(".part > h3")).to_contain_text(steps)
    expect(page.locator(".part > h3")).to_have_count(len(steps))
    reply = page.locator(".part.reply")
    expect(reply.locator("h4, strong, tr:last-child td")).to_have_text(["Found", "apples", "| 1", "| 2 |"])
    expect(reply.get_by_role("link", name=f"{model.url}/chart.png")).to_be_visible()
    assert not any(url.startswith(model.url) for url in asked)
    reply.get_by_role("link", name="As written").click()
    assert page.locator("pre").text_content() == answer

    visit("/runs?q=ZEBRA")
    expect(page.locator(".match")).to_contain_text("Failed request:")
    expect(page.locator("mark")).to_have_text("zebra")


def test_a_reason_is_found_and_readable_on_a_phone_and_a_correction_needs_text(project, model, page, visit):
    project.machine(evaluator=JUDGED, cases=1)
    model.script = lambda request: verdict(0, REASON) if request.is_judge else request.input
    project.json("suite", "m")
    page.set_viewport_size({"width": 375, "height": 800})
    visit("/runs?q=careful+reader")
    expect(page.locator(".match")).to_contain_text("Grader’s reason on good: The reply names no source")
    page.get_by_role("link", name="m 0").click()
    assert page.get_by_text("The reply names no source").bounding_box()["width"] > 300

    page.get_by_text("Correct the reply").click()
    page.get_by_label("What the reply should have been").fill("   ")
    page.get_by_role("button", name="Save correction").click()
    expect(page.locator("#feedback").get_by_role("alert")).to_contain_text("Nothing was saved.")
    run = project.newest_run()
    assert "only white space" in project("mark", run["summary"]["id"], "correct", "   ").err
    assert run["feedback"] == []
    page.get_by_label("What the reply should have been").fill("Better.")
    page.get_by_role("button", name="Save correction").click()
    expect(page.locator(".given")).to_have_count(1)
    visit("/runs")
    expect(page.locator("tbody .badge")).to_have_text("corrected")


def test_a_run_links_only_to_a_machine_that_has_a_page(project, store, page, visit):
    project.machine(cases=1)
    job = project.json("suite", "m")["job"]
    proposer, outside = (Run(machine=name, input="Go.") for name in ("evolve-proposer", "elsewhere"))
    made = {proposer.id: (proposer, job), outside.id: (outside, None)}
    with store.write() as tx:
        runs.save(tx, [RunRows.of(run, Origin("test", "owner", by), None, graded_in="") for run, by in made.values()])
    visit(f"/runs/{outside.id}")
    expect(page.locator("main [href^='/machines/']")).to_have_count(0)
    visit(f"/runs/{proposer.id}")
    expect(page.locator(".heading p")).to_contain_text("evolve-proposer, for m")
    page.locator("main [href^='/machines/']").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("m")
    visit("/machines/m")
    expect(page.get_by_role("heading", level=1)).to_have_text("m")

    page.goto("about:blank")  # or the live page would follow the new redirect while we navigate
    project.edit("machine.toml", 'project = "test"', 'project = "another"')
    project.json("suite", "m")
    visit("/machines/m")
    expect(page.get_by_role("heading", level=2)).to_have_text(["another", "test"])


@pytest.mark.usefixtures("in_file_order")
def test_runs_are_reviewed_by_keyboard_and_agree_uses_that_criterion_s_marks(project, model, page, visit):
    project.machine(evaluator=JUDGED, cases=4)
    model.script = lambda request: verdict(1, "Unseen.") if request.is_judge else request.input
    project.json("suite", "m", "--concurrency", 1)
    project.json("suite", "m", "--harness", "echo")
    visit("/review")
    page.get_by_role("link", name="good").click()
    expect(page.locator(".heading p")).to_have_text("It is good.")
    assert "Unseen." not in page.content()
    for shown, key in [("c3", "g"), ("c2", "g"), ("c1", "u"), ("c2", "b"), ("c1", "s"), ("c0", "G")]:
        expect(page.locator(".reviewed h2")).to_have_text(f"{shown}, trial 1")
        page.keyboard.press(key)
    expect(page.locator("#reviewed")).to_have_text("You have marked 3 runs.")
    page.get_by_role("link", name="Newest, and those skipped").click()
    expect(page.locator(".reviewed h2")).to_have_text("c1, trial 1")

    agreed = project.json("agree", "m", "good", "--with", "feedback")
    assert (agreed["runs"], agreed["differing"]) == (3, 1)
    (differing,) = agreed["differences"]
    assert (differing["input"], differing["reference"]["reason"]) == ("m 2", "owner marked it bad on good.")
    assert "has no runs" in project("agree", "m", "same", "--with", "feedback").err

    project.json("mark", differing["run"], "good")  # on the whole run, which its review outranks
    assert project.json("agree", "m", "good", "--with", "feedback")["differing"] == 1
    visit(f"/runs/{differing['run']}")
    expect(page.locator(".given").last).to_contain_text("bad on good")
    page.get_by_role("button", name="Take my review back").click()
    expect(page.locator(".given")).to_have_count(1)
    project.json("mark", differing["run"], "clear")
    assert project.json("agree", "m", "good", "--with", "feedback")["runs"] == 2


def test_reviews_and_searches_work_on_either_database_and_outlast_pruning(project, model, serve, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    project.machine(evaluator='{"id": judge()}', cases=2)  # which is also a field of every run's summary
    project.json("suite", "m")
    web, queue = serve(), {"machine": "m", "criterion": "id"}
    assert text_of(web.get("/runs?q=because")).count("Grader’s reason on id") == 2
    assert "No run awaits" in text_of(web.get("/review", params={**queue, "criterion": "status"}))
    run = links_of(web.get("/review", params=queue), "/runs/")[0].split("/")[2]
    assert "no score on 'x'" in text_of(web.post(f"/review/{run}", data={"mark": "bad", "criterion": "x"}), 404)
    for mark in ("good", "bad"):
        assert "marked 1 run." in text_of(
            web.post(f"/review/{run}", data={**queue, "mark": mark}, follow_redirects=True)
        )
    assert project.json("prune", "--older-than", "0s")["trajectories"] == 1
    assert project.json("agree", "m", "id", "--with", "feedback")["differing"] == 1


def test_a_reused_run_names_its_original(project, serve):
    project.machine(cases=1)
    first = project.json("suite", "m")["job"]
    second = project.json("suite", "m", "--reuse", first)["job"]
    web, copy = serve(), project.newest_run()["summary"]
    assert f'reused from <a href="/runs/{copy["reused_from"]}">' in web.get(f"/runs/{copy['id']}").text
    project.json("mark", copy["id"], "bad")
    assert links_of(web.get(f"/runs?job={second}&outcome=bad"), "/runs/") == [f"/runs/{copy['id']}"]
    assert links_of(web.get("/runs?outcome=bad"), "/runs/") == [f"/runs/{copy['reused_from']}"]
    assert "Reused" in web.get(f"/jobs/{second}").text
    assert "share 1 run through --reuse" in web.get("/compare", params={"before": first, "after": second}).text
