"""A training's page, while it is under way and once it is done."""

import itertools
import json
from collections import defaultdict

import pytest
from playwright.sync_api import expect

from tests.support.pages import crawl, links_of, text_of


@pytest.mark.thorough
def test_it_shows_steps_that_are_not_saved_yet_and_each_checkpoint(project, tinker, serve):
    said = [[{"role": "user", "content": f"q{n}"}, {"role": "assistant", "content": f"a{n}"}] for n in range(12)]
    file = project.write("data.jsonl", "".join(json.dumps({"messages": messages}) + "\n" for messages in said))
    web, seen = serve(), {}

    def look(route):
        if route == "forward_backward" and len(tinker.batches) in (3, 11):
            seen[len(tinker.batches)] = text_of(web.get(*links_of(web.get("/training"), "/training/")))

    tinker.fault = look
    report = project.json("finetune", file, "--model", tinker.model, "--epochs", 1, "--batch-size", 1, "--rank", 4)

    assert "Steps 3 of 12 Loss 0.333 from 1.000" in seen[3]
    assert "Steps 11 of 12 Loss 0.091 from 1.000" in seen[11]
    pages = crawl(web, "/")
    assert "1.000 → 0.083" in text_of(pages["/"])
    done = text_of(pages[f"/training/{report['job']}"])
    assert all(f"{path} Copy" in done for path in (report["checkpoint"], report["states"][0]["path"]))
    assert all(words in done for words in (f"Tokens {report['tokens']:,}", "rank 4"))


@pytest.mark.thorough
def test_reinforcement_learning_that_peaked_early_leads_with_its_checkpoint(project, tinker, page, visit):
    project.machine(settings="max_output_tokens=200", evaluator='{"same": check("a", lambda run: run.output == "a")}')
    project.write("machines/m/model.json", {"model": tinker.model})
    project.write("machines/m/holdout.json", list("cdefgh"))
    asked = defaultdict(itertools.count)
    tinker.script = lambda prompt, steps: "a" if next(asked[prompt]) % 4 < {1: 3, 2: 2}.get(steps, 1) else "b"

    def cancel_at_the_gate(route):
        with project.client() as client:
            for candidate in client.service.versions.candidates().items if route == "asample" else ():
                client.service.jobs.cancel(candidate.job)

    tinker.fault = cancel_at_the_gate
    job = project.json("train", "m", "--method=rl", "--steps=3", "--group-size=4", "--concurrency=1", code=3)["job"]

    visit("/training")
    expect(page.locator("tbody tr")).to_contain_text("cancelled 3 of 3 validation 0.250 → 0.750")
    page.locator("tbody a").click()
    headline = "It chose the checkpoint of step 1, with a validation score of 0.750"
    expect(page.locator("#verdict h2")).to_have_text(headline)
    expect(page.locator("#gate")).to_contain_text("Its job was cancelled during the gate.")
    expect(page.locator(".card h2")).to_contain_text(["Reward: same", "Dollars a step"])
    expect(page.get_by_role("link", name="Worst")).to_have_count(3)
    page.locator("#verdict").get_by_role("button", name="Copy").click()
    copied = page.evaluate("navigator.clipboard.readText()")

    tinker.fault = lambda route: None
    ended = project("resume", job).out
    assert headline in ended and f"  {copied}\n" in ended and copied.endswith("step-1")
