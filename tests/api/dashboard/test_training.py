"""A fine-tune's page, while it is under way and once it is done."""

import json

from tests.support.pages import crawl, links_of, text_of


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
