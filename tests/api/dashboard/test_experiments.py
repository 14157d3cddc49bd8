"""A matrix, two suites side by side, and slices, against what the commands say. In real Chromium."""

from playwright.sync_api import expect

from machine_core.improve.evolve.revision import Revision
from machine_workers.store.improve import archive
from tests.support.agents import with_agent
from tests.support.gated import gated

LONG = "an-organisation/a-model-whose-name-is-long-35B-A3B-Instruct-2507"
IS_CUT = "one => one.scrollWidth > one.clientWidth || one.scrollHeight > one.clientHeight + 1"


def test_a_matrix_leads_to_two_suites_side_by_side_and_to_slices(project, model, page, visit):
    gated(project, model, cases=[{"id": f"c{n}", "input": f"m {n}", "level": "ab"[n % 2]} for n in range(16)])
    model.script = lambda r: r.input if r.body["model"] == "strong" or int(r.input[2:]) % 4 == 0 else "No."
    best, worst = project.json("matrix", "m", "--model", "weak", "--model", "strong")["cells"]
    visit("/compare")
    page.get_by_role("link", name="matrix m").click()
    expect(page.locator("tbody tr").first).to_contain_text("1 strong frontier")
    expect(page.locator("tbody tr").last).to_contain_text(
        f"0.250 ± 0.112 −0.750 ± 0.112 p = {worst['from_best']['p_value']:.2g}"
    )
    expect(page.locator(".chart .dot")).to_have_count(2)

    page.get_by_role("link", name="−0.750").click()
    diff = project.json("diff", best["job"], worst["job"])
    expect(page.locator("#verdict")).to_contain_text("The second scores lower")
    expect(page.locator("#verdict")).to_contain_text(f"(p = {diff['score']['p_value']:.2g}). 12 regressions, 0 fixed.")
    expect(page.get_by_role("row", name="model openai:strong openai:weak")).to_be_visible()
    expect(page.locator("tr", has_text="regression")).to_have_count(12)
    page.get_by_label("Before").select_option(worst["job"])
    page.get_by_label("After").select_option(best["job"])
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#verdict")).to_contain_text("0 regressions, 12 fixed.")
    page.locator("tr", has_text="c1").first.get_by_role("link", name="0.00").click()
    expect(page.locator("tbody tr")).to_contain_text("No.")

    visit(f"/jobs/{worst['job']}")
    page.get_by_role("link", name="Slices").click()
    expect(page.locator("tbody tr")).to_contain_text(["8 0.500 ± 0.189 50.0%", "8 0.000 ± 0.000 0.0%"])
    assert visit(f"/compare/slices/{worst['job']}?by=nothing").status == 404
    assert visit(f"/compare/matrix/{worst['job']}").status == 422


def test_a_score_stands_beside_the_model_that_earned_it_and_both_fit_a_phone(project, store, page, visit):
    project.machine(cases=2)
    project.write("machine.toml", f'{project.read("machine.toml")}[prices."{LONG}"]\ninput = 1\noutput = 2\n')
    job = project.json("suite", "m", "--model", LONG)["job"]
    hypothesis = "Checking the arithmetic with a tool before answering will mend the slips in long sums."
    fields = {"project": "test", "machine": "m", "job": job, "case_set": "", "snapshot": None, "created_at": 0}
    fields |= {"number": 1, "parent": None, "iteration": 1, "predicted": 0.1, "submitted": True, "conditions": ""}
    with store.write() as tx:
        archive.add(tx, Revision(**fields, hypothesis=hypothesis), {"loop.py": ""}, "1")

    page.set_viewport_size({"width": 375, "height": 800})
    for path, text in {
        "/machines": LONG,
        "/machines/m": LONG,
        "/jobs": LONG,
        "/ledger": LONG,
        "/evolution": hypothesis,
    }.items():
        visit(path)
        shown = page.locator("td:visible").get_by_text(text).first
        assert not shown.evaluate(IS_CUT), path
        box = shown.bounding_box()
        assert box["width"] > 120 and box["x"] + box["width"] <= 375, path
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        if path.startswith(("/machines", "/jobs")):
            expect(page.locator("td:visible", has_text=LONG)).to_contain_text("1.000")


def test_a_suite_of_an_agent_with_two_models_shows_the_cost_of_each(project, page, visit):
    project.write("machine.toml", project.read("machine.toml") + "[prices.dear]\ninput = 10\noutput = 20\n")
    with_agent(project, 'def answer(text): return ask(ask(text, model="a"))', 'models={"a": "dear"}', cases=1)
    visit(f"/jobs/{project.json('suite', 'm')['job']}")
    expect(page.locator("tr", has_text="openai:dear")).to_contain_text("$0.002")


def test_a_race_says_which_cells_were_dropped_and_which_are_left(project, model, page, visit):
    gated(project, model, cases=55)
    model.script = lambda r: "No." if r.body["model"] == "weak" else r.input
    done = project.json("matrix", "m", "--race", "--model", "weak", "--model", "strong", "--model", "m")
    visit(f"/compare/matrix/{done['job']}")
    expect(page.locator("tbody tr").last).to_contain_text("Dropped after 50 runs.")
    expect(page.get_by_text("These could not be told apart")).to_be_visible()
    visit(f"/jobs/{done['cells'][-1]['job']}")
    expect(page.locator("#worth")).to_contain_text("0.000 to 0.071 (95%, of the mean, from 50 of 55 cases")
    expect(page.locator("#grid .cell.fail")).to_have_count(50)
    expect(page.locator("#grid .cell.withheld")).to_have_count(5)
