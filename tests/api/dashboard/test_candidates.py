"""A candidate and its version read the same on the pages and on the command line. In real Chromium."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.gated import by_model, gated
from tests.support.model_server import refuse

pytestmark = pytest.mark.thorough

TWO_CRITERIA = '{word: check(word, lambda run, word=word: word in run.output) for word in ("right", "whole", "polite")}'


def number_of(request):
    return int(request.input.split()[-1])


def said(project, *command):
    return " ".join(project(*command).out.split())


def test_a_gate_of_two_waves_is_one_measurement_everywhere(project, model, page, visit):
    gated(project, model)
    cases = [{"id": f"h{n}", "input": f"held out {n}", "half": n % 2} for n in range(38)]
    project.write("machines/m/holdout.json", cases)
    wrong = {"strong": (3, 11), "m": range(0, 38, 3)}
    model.script = lambda request: "No." if number_of(request) in wrong[request.body["model"]] else request.input
    project.json("suite", "m")
    proposed = project.json("propose", "m", "--model", "strong", "--early-stop")
    assert (proposed["paired_cases"], proposed["alpha"] < 0.025) == (38, True)
    assert "It scored 0.947 on 38 held-out cases, where v1 scored 0.658." in said(project, "commit", "m")
    whole, main = "0.947 ± 0.037", page.locator("main")

    assert all(part in said(project, "versions", "m") for part in (whole, "the same 38 held-out cases"))
    visit("/machines")
    expect(page.locator("tbody tr")).to_contain_text(f"{whole} on openai:strong v2, 38 held-out cases")
    visit("/machines/m")
    expect(page.get_by_label("Cases").get_by_role("link")).to_have_text(["38 held-out cases", "4 cases"])
    page.get_by_role("link", name=whole).click()
    for wave, cells in (("Wave 1", 25), ("Wave 2", 13)):
        page.get_by_role("link", name=wave).click()
        expect(page.locator("#grid .cell")).to_have_count(cells)
        expect(page.locator("#figures")).to_contain_text(f"Finished38 of 38 Score{whole}")
    last_wave = page.url.split("/")[-1].split("#")[0]
    assert "36 of 38 runs passed" in said(project, "watch", last_wave)
    assert "38/38" in said(project, "status", last_wave)
    page.get_by_role("link", name="Slices").click()
    expect(page.locator("tbody tr")).to_contain_text(["19 1.000", "19 0.895"])
    page.go_back()
    main.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(38)

    visit(f"/candidates/{proposed['candidate_id']}")
    main.get_by_role("link", name="Compare").click()
    expect(page.locator("#sides > *")).to_contain_text(["0.658 ± 0.078Graded38 of 38", f"{whole}Graded38 of 38"])


def test_the_cases_that_fell_on_one_criterion_are_listed_however_many_rose(project, model, page, visit):
    gated(project, model, held_out=200, evaluator=TWO_CRITERIA)

    def answer(request):
        n = number_of(request)
        if request.body["model"] == "strong":
            return "right whole" + " polite" * (n >= 33)
        return "polite" + " right whole" * (n < 33 or n >= 120)

    model.script = answer
    shown = project("propose", "m", "--model", "strong")
    command = shown.out.partition("For the cases that fell: machine ")[2].split()[:3]
    assert {(one["id"], one["criterion"]) for one in project.json(*command)["regressions"]} == {
        (f"h{n}", "polite") for n in range(33)
    }

    visit("/candidates")
    page.get_by_role("link", name="model strong").click()
    card = page.locator("#cases")
    ids = card.locator("tbody .strong")
    expect(card.locator("[aria-current]")).to_have_text(["polite", "Lower (33)"])
    assert set(ids.all_inner_texts()) == {f"h{n}" for n in range(33)}
    card.get_by_role("link", name="right").click()
    card.get_by_role("link", name="Higher (87)").click()
    expect(card.locator(".pager")).to_contain_text("1–50 of 87")
    first_page = ids.all_inner_texts()
    card.get_by_role("link", name="Next").click()
    expect(ids).to_have_count(37)
    assert {*first_page, *ids.all_inner_texts()} == {f"h{n}" for n in range(33, 120)}
    card.get_by_role("link", name="0.00").first.click()
    expect(page.locator("tbody tr")).to_contain_text(["polite"])
    page.go_back()
    page.locator("main").get_by_role("link", name="Compare").click()
    expect(page.locator("tr", has_text="regression")).to_have_count(33)


def test_a_candidate_says_what_halted_its_gate(project, model, page, visit):
    gated(project, model)
    project.json("suite", "m")
    model.script = lambda request: refuse(401, "Bad key.") if request.body["model"] == "strong" else "No."
    job = project.json("propose", "m", "--model", "strong", code=3)["job"]
    (candidate,) = (one["id"] for one in project.json("versions", "m")["candidates"])

    for state, cause in {"paused": "Bad key.", "cancelled": "Cancelled by owner."}.items():
        headline = f"Its job was {state} during the gate"
        assert all(part in said(project, "versions", "m") for part in (headline, cause))
        assert f"{candidate}: {state}" in said(project, "status", job)
        assert f"its job is {state}" in project("commit", "m").err
        visit("/candidates")
        expect(page.locator("tbody .badge")).to_have_text([state])
        page.get_by_role("link", name="model strong").click()
        expect(page.locator("#verdict h2")).to_have_text(headline)
        expect(page.locator("#verdict")).to_contain_text(cause)
        project.json("cancel", job)


def test_a_forced_commit_and_its_revert_are_told_with_their_causes(project, model, page, visit):
    gated(project, model)
    proposed = project.json("propose", "m", "--model", "weak", code=1)
    project.json("commit", "m", "--force")
    path = f"/candidates/{proposed['candidate_id']}"
    visit(path)
    expect(page.locator("#verdict h2")).to_have_text("It was forced live as v2")

    project.json("revert", "m")
    headline, reverted = "It was forced live as v2, and was reverted", "It was reverted to v1 by owner"
    forced = f"It was forced by owner. {proposed['reason']}"
    assert all(part in said(project, "watch", proposed["job"]) for part in (headline, reverted))
    assert all(part in said(project, "versions", "m") for part in ("v2 (reverted)", forced, reverted))
    visit(path)
    expect(page.locator("#verdict > *")).to_contain_text([headline, proposed["reason"], reverted])
    visit("/machines/m")
    expect(page.locator("#v2 .badge")).to_contain_text(["reverted", "forced"])
    expect(page.locator(".aside")).to_contain_text([forced, reverted])

    project.json("revert", "m", "--to", 2)
    assert [one["state"] for one in project.json("versions", "m")["versions"]] == ["live", "replaced"]


def test_the_pages_say_what_the_command_line_says_of_margins_and_of_an_early_stop(project, model, page, visit):
    gated(project, model, held_out=40)
    prices = {"half": 0.5, "tenth": 0.1}
    tables = "".join(f'[prices."{name}"]\ninput = {price}\noutput = {2 * price}\n' for name, price in prices.items())
    project.write("machine.toml", project.read("machine.toml") + tables)
    model.script = lambda request: "No."
    for name, margin in (("half", 0.25), ("tenth", 0.2)):
        project.json("propose", "m", "--model", name, "--margin", margin)
        project.json("commit", "m", "-m", f"Use <b>{name}</b>.")
    told = ["owner wrote: Use <b>tenth</b>.", "a margin of 0.2, and is 80% cheaper", "Use <b>half</b>.", "50% cheaper"]
    warning = "2 commits on a margin may have given away up to 0.45 of the score"
    assert all(part in said(project, "versions", "m") for part in (*told, warning))
    visit("/machines/m")
    expect(page.locator(".aside")).to_contain_text(told)
    expect(page.locator("#margins")).to_contain_text(warning)

    model.script = lambda request: by_model(request) if request.body["model"] == "strong" else "No."
    printed = project("propose", "m", "--model", "strong", "--early-stop").out.splitlines()
    (early,) = (line for line in printed if "stopped early" in line)
    assert all(part in early for part in ("25 of 40 cases", "runs high", "would have cost about $0.0033"))
    project.json("commit", "m")
    visit("/machines/m")
    expect(page.locator("#margins")).to_have_count(0)
    expect(page.locator(".aside").first).to_contain_text("runs high")
    page.get_by_role("link", name="model strong").click()
    expect(page.locator("#verdict")).to_contain_text(early)
    page.get_by_role("link", name="Job", exact=True).click()
    expect(page.locator("#verdict")).to_contain_text(early)


def test_a_comparison_s_page_has_its_verdict_and_its_cases(project, model, page, visit):
    gated(project, model, cases=12)
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    project.write("machines/m/instructions.md", "Repeat it exactly.")
    compared = project.json("compare", "m")
    visit(f"/jobs/{compared['job']}")
    expect(page.locator("#verdict > *")).to_have_text(["The working tree is better", compared["reason"]])
    expect(page.locator("#figures")).not_to_contain_text("Score")  # A mean over both sides would mean nothing.
    expect(page.locator("#cases tbody tr", has_text="+1.000")).to_have_count(12)
