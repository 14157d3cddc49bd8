"""A fine-tune's page, while it is under way and once it is done."""

import itertools
import json

import pytest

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
    assert all(words in done for words in (f"Tokens {report['tokens']:,}", "LoRA rank 4"))


@pytest.mark.thorough
def test_reinforcement_learning_shows_each_steps_reward_and_its_rollouts(project, tinker, serve):
    project.machine(settings="max_output_tokens=200", cases=["a", "b"])
    project.write("machines/m/model.json", {"model": tinker.model})
    project.write("machines/m/holdout.json", list("cdefgh"))
    replies = itertools.cycle(["a", "b"])
    tinker.script = lambda prompt, steps: next(replies)
    project("train", "m", "--method", "rl", "--steps", 2, "--group-size", 2, "--concurrency", 1)

    pages = crawl(serve(), "/training")
    assert "reward 0.500 → 0.500" in text_of(pages["/training"])
    page = pages[links_of(pages["/training"], "/training/")[0]]
    assert all(words in text_of(page) for words in ("Steps 2 of 2", "Reward: same", "Dollars a step", "Best · Worst"))
    assert len(links_of(page, "/runs/")) == 4
