"""Reading a run in real Chromium: its characters, its images, its direction, and one's place in it."""

import base64

import pytest
from playwright.sync_api import expect

from machine_core import Image
from machine_core.records.messages import AssistantMessage, Text, UserMessage
from machine_workers.store.runs import runs
from machine_workers.store.team import events
from tests.support.stored_runs import exchange, keep, step

pytestmark = pytest.mark.thorough

FRAGILE = r"""2*3*4 = 24, in __init__.py, with \(x^2\) and a\_b &amp; &#35;

$$
a_1 * b_2 \\ c * d
=
$$

3. third
7. seventh
   - [a link](https://a.invalid "its title") ~~and~~ `code`

| a | b |
|---|---|
| 1 | 2 | beyond |

  two spaces
[ref]: https://a.invalid 'defined'"""
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
ARABIC = "مرحبا بالعالم!"

# Where the first and the last character of an element's text stand, as shares of its width.
ENDS = """element => {
  const isArabic = node => node.data.includes("م") ? NodeFilter.FILTER_ACCEPT : NodeFilter.FILTER_SKIP;
  const text = document.createTreeWalker(element, NodeFilter.SHOW_TEXT, isArabic).nextNode();
  const box = element.getBoundingClientRect(), range = new Range();
  return [text.data.indexOf("م"), text.data.indexOf("!")].map(at => {
    range.setStart(text, at), range.setEnd(text, at + 1);
    return (range.getBoundingClientRect().x - box.x) / box.width;
  });
}"""


def test_a_reply_keeps_every_character_on_its_page_in_review_and_in_a_report(project, model, page, visit):
    project.machine(cases=1)
    model.script = lambda request: FRAGILE
    job = project.json("suite", "m")["job"]
    for path in (f"/runs/{project.json('runs')[0]['id']}", "/review?machine=m&criterion=same"):
        visit(path)
        shown = page.locator(".reply .prose").inner_text()
        assert "".join(shown.split()) == "".join(FRAGILE.split())
        assert "\n  two spaces\n" in shown
    project.json("results", job, "--out", report := project.root / "report.html")
    page.goto(report.as_uri())
    assert page.locator(".reply pre").first.text_content() == FRAGILE


def test_an_earlier_turn_shows_its_image(store, page, visit):
    asked = UserMessage(content=[Text(text="What is this?"), Image.of(PIXEL, "image/gif")])
    (run,) = keep(store, exchange("Black.", "And its colour?", history=[asked, AssistantMessage(text="A dot.")]))
    visit(f"/runs/{run}")
    page.get_by_text("Earlier exchanges").click()
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator("main img")).to_be_visible()


def test_arabic_reads_from_right_to_left(project, store, page, visit):
    (run,) = keep(store, exchange(ARABIC, ARABIC), reason=ARABIC)
    project.json("mark", run, "correct", ARABIC)
    places = {
        f"/runs/{run}": [".user pre", ".reply .prose", "td pre", ".given pre"],
        "/review?machine=m&criterion=same": [".user pre", ".reply .prose"],
        "/runs": ["tbody a.clip"],
    }
    for path, selectors in places.items():
        visit(path)
        for selector in selectors:
            first, last = page.locator(selector).evaluate(ENDS)
            assert last < first > 0.8, (path, selector)
    visit("/runs?q=بالعالم")
    expect(page.locator(".match bdi:dir(rtl)")).to_have_text(ARABIC)


def test_the_reader_of_a_live_run_keeps_their_place_as_it_grows_and_ends(store, page, visit):
    def grow(steps, *, is_running):
        made = [message for number in range(steps) for message in step(f"Result {number}.", number=number)]
        run = exchange("The end.", steps=made, id="a" * 16, stop_reason=None if is_running else "finished")
        keep(store, run, is_running=is_running)
        with store.write() as tx:
            events.emit(tx, [runs.news(runs.detail(tx, run.id).summary)])

    grow(20, is_running=True)
    visit(f"/runs/{'a' * 16}")
    line = page.get_by_text("Result 12.")
    line.evaluate("line => line.scrollIntoView()")
    place = line.bounding_box()["y"]
    grow(30, is_running=True)
    expect(page.get_by_text("Result 29.")).to_be_attached()
    expect(line).to_be_in_viewport()
    assert line.bounding_box()["y"] == pytest.approx(place, abs=2)
    grow(32, is_running=False)
    expect(page.get_by_role("heading", name="Last reply")).to_be_attached()
    expect(page.get_by_text("Result 31.")).to_be_attached()
    assert line.bounding_box()["y"] == pytest.approx(place, abs=2)
