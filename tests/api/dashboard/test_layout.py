"""No text is printed over another, and a phone keeps the columns that matter. In real Chromium."""

import pytest
from playwright.sync_api import expect

from machine_core.improve.evolve.revision import Measure, Revision
from machine_workers.store.improve import archive
from tests.support.gated import gated

pytestmark = pytest.mark.thorough

LONG = "an-organisation/a-model-whose-name-is-long-35B-A3B-Instruct-2507"
LABEL = "a label that is long enough to reach across the columns that stand to the right of it"
HYPOTHESIS = "Checking the arithmetic with a tool before answering will mend the slips in long sums."
PHONE = {"width": 375, "height": 800}
IS_CUT = "one => one.scrollWidth > one.clientWidth || one.scrollHeight > one.clientHeight + 1"
OVERPRINTED = """() => {
  const DOT = {data: "a dot"};
  const lines = [], texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode, range = new Range();
    range.selectNodeContents(text);
    if (!text.data.trim() || text.parentElement.closest(".clip, option, title")) continue;
    for (const box of range.getClientRects()) lines.push({text, box});
  }
  for (const dot of document.querySelectorAll(".dot circle")) lines.push({text: DOT, box: dot.getBoundingClientRect()});
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return lines.flatMap((one, n) => lines.slice(n + 1)
    .filter(other => one.text !== other.text && meet(one.box, other.box))
    .map(other => [one.text.data.trim(), other.text.data.trim()]));
}"""


@pytest.fixture
def crowded(project, model, store):
    """Give the pages of a store that has long names, and charts whose dots stand close together."""
    criterion = "is_polite_and_helpful_to_every_customer_whatever_the_time_of_day"
    gated(project, model, evaluator=f'{{"{criterion}": check("c", lambda run: run.output == run.input)}}')
    prices = f'[prices."{LONG}"]\ninput = 0.013\noutput = 0.02\n[prices.free]\ninput = 0\noutput = 0\n'
    project.write("machine.toml", project.read("machine.toml") + prices)
    job = project.json("suite", "m", "--model", LONG, "--label", LABEL)["job"]
    matrix = project.json("matrix", "m", *(f"--model={name}" for name in ("strong", "other", "free", LONG)))["job"]
    candidate = project.json("propose", "m", "--model", LONG)["candidate_id"]
    project.json("commit", "m")
    fields = {"project": "test", "machine": "m", "job": job, "case_set": "", "snapshot": None, "created_at": 0}
    fields |= {"parent": None, "iteration": 1, "predicted": 0.1, "submitted": True, "conditions": ""}
    counts = {"runs": 60, "tokens": 900, "turns": 3, "timeouts": 0, "crashes": 0, "stderr": 0.05}
    with store.write() as tx:
        for n in range(1, 13):
            measure = Measure(score=0.5 + n / 100, cost=4000 + 20 * n, **counts)
            archive.add(tx, Revision(**fields, number=n, hypothesis=HYPOTHESIS, measure=measure), {}, str(n))
    return [f"/jobs/{job}", f"/compare/matrix/{matrix}", f"/candidates/{candidate}", "/jobs", "/evolution"]


def test_long_labels_are_not_overprinted_and_a_phone_keeps_what_matters(crowded, page, visit):
    for size in ({"width": 1200, "height": 800}, PHONE):
        page.set_viewport_size(size)
        for path in (*crowded, "/machines/m", "/candidates"):
            visit(path)
            assert page.evaluate(OVERPRINTED) == [], path
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"], path

    for path, parts in {
        "/machines": ["v2", "1.000"],
        "/candidates": ["live", "better", "+1.000"],
        "/machines/m": ["live", "+1.000", "1.000"],
        crowded[2]: ["12 of 12", "$0.0002"],
        "/jobs": ["$0.0024", "done"],
        "/evolution": ["0.620", "$0.0000042"],
    }.items():
        visit(path)
        expect(page.locator("td:visible")).to_contain_text(parts, use_inner_text=True)

    for path, text in {"/machines": LONG, "/jobs": LONG, "/ledger": LONG, "/evolution": HYPOTHESIS}.items():
        visit(path)
        whole = page.locator("td:visible").get_by_text(text).first
        box = whole.bounding_box()
        assert not whole.evaluate(IS_CUT) and box["width"] > 120 and box["x"] + box["width"] <= 375, path
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
