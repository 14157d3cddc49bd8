"""A suite's page shows all that the command line says of it. In real Chromium."""

import uuid

import pytest
from playwright.sync_api import expect

from machine_api.operations.suite import RunSuite
from tests.api.dashboard.test_reports import shown, write
from tests.support.batch_jobs import use_batches
from tests.support.batch_services import BatchServer
from tests.support.containers import OFFLINE, obedient, task
from tests.support.environments import tiny_root
from tests.support.model_server import CACHED, refuse, say
from tests.support.waiting import until

pytestmark = pytest.mark.thorough


def test_errors_that_differ_only_in_a_request_s_id_are_one_row(project, model, page, visit):
    project.machine(cases=64)

    def answer(request):
        n = int(request.input.split()[-1])
        status = 400 if n < 60 else 422
        return refuse(status, f"Over 8192 tokens (request id: req_{uuid.uuid4().hex})") if n % 2 else request.input

    model.script = answer
    job = project.json("suite", "m", code=3)["job"]
    rows = {30: "openai answered 400: Over 8192 tokens (request id: …)"}
    rows[2] = rows[30].replace("400", "422")
    write(project, "results", job)
    for text in (project("watch", job).out, shown(project, "r.html")):
        assert all(f"{count} × {cause}" in text for count, cause in rows.items())
    visit(f"/jobs/{job}")
    expect(page.locator("#errors tbody tr")).to_contain_text([f"{count} {cause}" for count, cause in rows.items()])
    expect(page.locator("#errors tbody tr")).to_have_count(2)
    for elsewhere in ("/", "/machines"):  # Its mean leaves out half of the cases.
        visit(elsewhere)
        expect(page.locator("main")).to_contain_text("unfinished 1.000")
    visit(f"/jobs/{job}")
    page.locator("#errors .id").first.click()
    expect(page.locator("main")).to_contain_text("request id: req_")


def test_what_reuse_a_precision_and_the_cache_saved(project, model, page, visit):
    project.machine(cases=60)
    model.script = lambda request: say(request.input, usage=CACHED)
    first = project.json("suite", "m", "--precision", 0.2)["job"]
    second = project.json("suite", "m", "--reuse", first)["job"]
    for job, saving in {first: "by stopping at the precision", second: "by reusing runs"}.items():
        printed = project("watch", job).out.splitlines()
        visit(f"/jobs/{job}")
        expect(page.locator("#saved")).to_have_text(next(line for line in printed if saving in line))
        expect(page.locator("#details")).to_contain_text("Cache90% of the agent's input tokens")
        rows = {" ".join(line.split()) for line in printed}
        names, texts = (page.locator(f"#details {part}").all_inner_texts() for part in ("dt", "dd"))
        assert {f"{name.lower()} {text}" for name, text in zip(names, texts, strict=True)} <= rows
    assert "Not reused" in names


def test_a_job_that_waits_on_a_batch(project, page, visit, monkeypatch):
    monkeypatch.setattr("machine_workers.runtime.courier._LOOK_SECONDS", 0.03)
    monkeypatch.setattr("machine_workers.store.scheduling.batches._SOONEST_LOOK", 0.03)
    with BatchServer() as server:
        use_batches(project, server)
        project.machine()
        server.ends_at_poll = None
        with project.client() as client:
            job = client.perform(RunSuite(name="m", tier="batch")).job
            until(lambda: sum(batch.requests for batch in client.service.jobs.get(job).batches if batch.id) == 4)
            visit(f"/jobs/{job}")
            expect(page.locator("#why")).to_contain_text("waiting on 1 batch for openai:m, with 4 requests")
            server.ends_at_poll = 1
            expect(page.locator("#saved")).to_have_text("It saved $0.0004 by batches.")


def test_a_task_that_was_left_out_is_named_with_its_cause(project, model, page, visit, tmp_path):
    project.env |= {"MACHINE_ENV_CACHE": str(tmp_path / "images"), "MACHINE_ENV_BUILDER": "buildah"}
    toml = f'{OFFLINE}docker_image = "{tiny_root(tmp_path / "root.tar")}"\nworkdir = "/app"\n'
    task(tmp_path / "tasks/sound", "echo 1 > out", "[ -e out ]", toml=toml)
    task(tmp_path / "tasks/free", "true", "true", toml=toml)
    model.script = obedient
    job = project.json("suite", "--grader", "tests", "--model", "m", "--cases", tmp_path / "tasks")["job"]
    visit(f"/jobs/{job}")
    expect(page.get_by_text("Left out: free. It passes with no work.")).to_be_visible()
    expect(page.locator("#details")).to_contain_text("1 of 1 graded, 1 task left out")
    expect(page.locator("#figures")).to_contain_text("1 of 1 run")
