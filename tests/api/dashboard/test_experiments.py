"""A matrix, two suites side by side, and slices, against what the commands say. In real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.api.dashboard.test_reports import shown, write
from tests.support.agents import with_agent
from tests.support.gated import gated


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
    expect(page.locator("#verdict")).to_contain_text(
        f"(p = {diff['score']['p_value']:.2g}). It has 12 regressions and 0 fixes."
    )
    expect(page.get_by_role("row", name="model openai:strong openai:weak")).to_be_visible()
    expect(page.locator("tr", has_text="regression")).to_have_count(12)
    page.get_by_label("Before").select_option(worst["job"])
    page.get_by_label("After").select_option(best["job"])
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("#verdict")).to_contain_text("0 regressions and 12 fixes.")
    page.locator("tr", has_text="c1").first.get_by_role("link", name="0.00").click()
    expect(page.locator("tbody tr")).to_contain_text("No.")

    visit(f"/jobs/{worst['job']}")
    page.get_by_role("link", name="Slices").click()
    expect(page.locator("tbody tr")).to_contain_text(["8 0.500 ± 0.189 50.0%", "8 0.000 ± 0.000 0.0%"])
    assert visit(f"/compare/slices/{worst['job']}?by=nothing").status == 404
    assert visit(f"/compare/matrix/{worst['job']}").status == 422


@pytest.mark.thorough
def test_a_matrix_shows_a_free_model_and_compares_any_two_prompts_by_their_files(project, model, page, visit):
    gated(project, model)
    project.write("machine.toml", project.read("machine.toml") + "[prices.free]\ninput = 0\noutput = 0\n")
    files = [project.write("terse.md", "Repeat it exactly."), project.write("chatty.md", "Chat.")]
    command = ["matrix", "m", "--model=free", "--model=weak", *(f"--instructions={file}" for file in files)]
    done = project.json(*command)
    visit(f"/compare/matrix/{done['job']}")
    expect(page.locator(".chart .dot")).to_have_count(4)
    expect(page.locator(".chart .label")).to_have_text(["1, 2", "3", "4"])

    page.get_by_label("Before").select_option(label="weak · terse.md")
    page.get_by_label("After").select_option(label="weak · chatty.md")
    page.get_by_role("button", name="Compare these two").click()
    expect(page.locator("#verdict")).to_contain_text("from 1.000 to 0.000")
    expect(page.locator("option:checked")).to_contain_text(["weak · terse.md", "weak · chatty.md"])
    expect(page.get_by_label("Before").locator("option", has_text="free")).to_have_count(2)
    expect(page.locator(".card", has_text="What differs").locator("tbody tr")).to_have_text(
        ["instructionsterse.mdchatty.md"]
    )
    cells = [cell["job"] for cell in done["cells"][2:]]
    assert re.findall("differs +(.*)", project("diff", *cells).out) == ["instructions: terse.md → chatty.md"]
    write(project, "diff", *cells)
    assert "weak · terse.md → weak · chatty.md" in shown(project, "r.html")


@pytest.mark.thorough
def test_after_grading_again_scores_and_runs_follow_one_named_grading(project, model, page, visit):
    project.machine(cases=[{"id": f"c{n}", "input": f"m {n}", "level": n} for n in range(12)])
    before = project.json("suite", "m")["job"]
    model.script = lambda request: request.input.upper()
    after = project.json("suite", "m")["job"]
    project.edit("machines/m/machine.py", "run.output == run.input", "run.output.lower() == run.input")

    one_run = project.json("eval", "m", project.json("runs")[0]["id"])
    visit(f"/compare?before={before}&after={after}")
    expect(page.locator("#verdict")).to_contain_text("from 1.000 to 0.000")
    expect(page.get_by_text("graded 1 of its runs again")).to_contain_text(f"machine grade --job {after}")
    assert one_run["passed"]

    project.edit("machines/m/machine.py", "run.output.lower() == run.input", "run.output.isupper()")
    grading = project.json("grade", "m")["job"]
    named = f"Job {grading} graded 12 of its runs again. These scores are the new ones."
    assert all(part in project("diff", before, after).out for part in ("from 0.000 to 1.000", named))
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("from 0.000 to 1.000")
    expect(page.get_by_text(named)).to_have_count(2)
    expect(page.locator("#sides > *")).to_contain_text(["all its cases0.000", "all its cases1.000"])
    page.locator("tr", has_text="fix").first.get_by_role("link", name="1.00").click()
    expect(page.locator("tbody .score")).to_have_text(["1.00"])

    visit(f"/jobs/{after}")
    expect(page.locator("#figures")).to_contain_text("12 of 12 runs pass")
    expect(page.get_by_text(named)).to_contain_text("its first mean, 0.000")
    assert all(part in project("watch", after).out for part in ("12 of 12 runs passed", named))
    page.get_by_role("link", name="Slices").click()
    expect(page.locator("#grading")).to_contain_text(named)
    expect(page.locator("tbody .strong")).to_have_text([str(level) for level in range(12)])
    expect(page.locator("tbody tr", has_text="1.000 100.0%")).to_have_count(12)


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
    expect(page.locator("tbody tr").last).to_contain_text("It was dropped after 50 runs")
    expect(page.get_by_text("These could not be told apart")).to_be_visible()
    visit(f"/jobs/{done['cells'][-1]['job']}")
    expect(page.locator("#worth")).to_contain_text("0.000 to 0.071 (95%, of the mean, from 50 of 55 cases")
    expect(page.locator("#grid .cell.fail")).to_have_count(50)
    expect(page.locator("#grid .cell.withheld")).to_have_count(5)
