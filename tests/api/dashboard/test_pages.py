"""What the pages say, against what the commands say."""

import re
import time
from contextlib import closing

from machine_core.improve.evolve.revision import Measure, Revision, RevisionProblem
from machine_workers.store.database.connection import Database
from machine_workers.store.improve import archive
from tests.support.gated import by_model, gated
from tests.support.model_server import refuse, say
from tests.support.pages import crawl, links_of, text_of
from tests.support.waiting import until

MARKUP = "<x-evil a=\"'>"
TOOL = '''
@tool
def look(word: str) -> str:
    """<x-evil>"""
    return word * 30_000 + "the end"
'''


def test_each_empty_page_says_what_to_run(serve):
    web = serve()
    menu = [link for link in links_of(web.get("/")) if not link.startswith("/static")]
    assert len(menu) == 11
    for link in menu:
        assert "<code>machine " in web.get(link).text, link
    for link in (
        "/jobs/0",
        "/runs/0",
        "/candidates/0",
        "/machines/m?project=p",
        "/machines/m",
        "/runs?job=%00",
        "/nowhere",
    ):
        assert text_of(web.get(link), 404).startswith("Not found")
    for link in ("/jobs?start=-1", f"/runs?before={2**70}", "/ledger?by=x", "/ledger?on=9999-12-31"):
        assert text_of(web.get(link), 422).startswith("That cannot be done")


def test_pages_agree_with_the_commands(project, model, serve, database_url):
    project.env["MACHINE_DATABASE_URL"] = database_url
    gated(project, model, held_out=8)
    web = serve()
    proposed = project.json("propose", "m", "--model", "strong")
    candidate = f"/candidates/{proposed['candidate_id']}"
    said = text_of(web.get(candidate))
    assert all(words in said for words in (proposed["reason"], "machine commit m", "0.000 1.000 +1.000", '+{"model"'))
    assert "1 enter" in text_of(web.get(f"/jobs/{proposed['job']}"))
    project.json("commit", "m")
    assert "It went live as v2" in text_of(web.get(candidate))
    assert "v1: 0.000 (0.00–0.37) on openai:m v2: 1.000 (0.63–1.00) on openai:strong" in text_of(
        web.get("/machines/m?project=test")
    )

    answers = {"m 0": refuse(400, "Not here."), "m 1": "Wrong."}
    model.script = lambda request: answers.get(request.input) or by_model(request)
    suite = project.json("suite", "m", "--trials", 2, code=3)
    project.json("suite", "m", "--harness", "echo")
    score, job = f"{suite['mean']:.3f} ± {suite['stderr']:.3f}", web.get(f"/jobs/{suite['job']}")
    assert all(words in text_of(job) for words in (f"Score {score}", "4 cases × 2 trials", "2 openai answered 400"))
    assert job.text.count('<a class="cell ') == 8
    assert job.text.index("c0, trial 2: errored") < job.text.index("c1, trial 1: 0.00")
    assert score in text_of(web.get("/machines")), "the echo suite came later, and is left out"
    assert "echo" in text_of(web.get("/activity"))
    found = {outcome: len(links_of(web.get(f"/runs?outcome={outcome}"), "/runs/")) for outcome in ("failed", "errored")}
    assert found == {"failed": 8 + 2, "errored": 2}
    assert len(links_of(web.get("/runs?q=WRONG."), "/runs/")) == 2

    assert len(model.billed) == 22
    assert time.strftime("$0.0044 %B %Y", time.gmtime()) in text_of(web.get("/ledger"))
    project.json("run", "m", "more")
    assert "By model openai:strong $0.003 openai:m $0.0016" in text_of(web.get("/ledger?period=day"))
    assert len(crawl(web, "/")) > 30


def test_a_paused_job_shows_its_score_so_far_and_resumes_with_more_money(project, model, serve):
    project.machine(cases=45, settings="max_output_tokens=100")
    model.script = lambda request: request.input if int(request.input[2:]) % 3 else "No."
    paused = project.json("suite", "m", "--trials", 2, "--budget", "0.012", code=3)
    web, job = serve(), f"/jobs/{paused['job']}"
    assert f"Score so far {paused['mean']:.3f} ± {paused['stderr']:.3f}" in text_of(web.get(job))
    assert "not an amount" in text_of(web.post(f"{job}/resume", data={"budget": "lots"}, follow_redirects=True))
    web.post(f"{job}/resume", data={"budget": "$2"})
    assert "$0.018 of $2.00" in until(lambda: "Took" in (said := text_of(web.get(job))) and said)
    assert web.get(f"{job}?case=44&trial=1").text.count('<a class="cell pass"') == 1
    beyond = web.get(f"{job}?case=99&trial=99")
    assert beyond.status_code == 200 and '<a class="cell' not in beyond.text

    first = web.get("/runs")
    second = web.get(*links_of(first, "/runs?before"))
    assert len({*links_of(first, "/runs/"), *links_of(second, "/runs/")}) == 90


def test_text_stays_text_on_every_page_and_a_long_one_is_paged(project, model, serve):
    evaluator = f'{{"same": check("same", lambda run: Score(0.5, {MARKUP!r}))}}'
    cases = [{"id": MARKUP, "input": MARKUP, "expected": MARKUP}, {"id": "refused", "input": "refused"}]
    project.machine(code=TOOL, evaluator=evaluator, settings="tools=[look]", cases=cases)
    project.write("machines/m/instructions.md", MARKUP)

    def script(request):
        if request.input == "refused":
            return refuse(400, MARKUP)
        calls = [] if request.tool_results else [("look", {"word": "ab"}), (MARKUP, MARKUP)]
        return say(MARKUP + "\u202e", reasoning=MARKUP, calls=calls)

    model.script = script
    project.json("suite", "m", code=3)
    (run,) = (run["id"] for run in project.json("runs") if run["case_id"] == MARKUP)
    web = serve()
    web.post(f"/runs/{run}/feedback", data={"mark": "correct", "text": MARKUP})
    pages = crawl(web, "/", f"/runs/{run}", f"/runs?q={MARKUP}&machine={MARKUP}&case={MARKUP}")
    assert [link for link, page in pages.items() if "<x-evil" in page.text or "\u202e" in page.text] == []
    assert sum("&lt;x-evil" in page.text for page in pages.values()) > 8

    assert "Read all 60,007 characters" in text_of(pages[f"/runs/{run}"])
    assert len(pages[f"/runs/{run}"].text) < 30_000
    (whole,) = re.findall(r'href="([^"]*)">Read all', pages[f"/runs/{run}"].text)
    assert "the end" not in text_of(web.get(whole))
    assert "abthe end" in text_of(web.get(f"{whole}?start=40000"))


def test_evolution_shows_the_frontier_and_each_hypothesis_with_its_diff(project, model, serve):
    project.machine(cases=1)
    job = project.json("suite", "m")["job"]
    common = {"project": "test", "machine": "m", "job": job, "case_set": "", "snapshot": None, "created_at": 0}
    common |= {"iteration": 1, "predicted": 0.1, "submitted": True, "conditions": "now"}
    counts = {"stderr": 0.1, "runs": 4, "tokens": 150, "turns": 1, "timeouts": 0, "crashes": 0}
    tried = [
        {"conditions": "earlier", "measure": Measure(score=1, cost=1, **counts)},
        {"measure": Measure(score=0.5, cost=10**6, **counts)},
        {"measure": Measure(score=0.4, cost=2 * 10**6, **counts), "effect": -0.1},
        {"problem": RevisionProblem(kind="leak", text=MARKUP)},
    ]
    with closing(Database.open(f"sqlite:///{project.root}/.machine/store.db")) as database, database.write() as tx:
        for n, fields in enumerate(tried, 1):
            revision = Revision(**common | fields, number=n, parent=n - 1 or None, hypothesis=f"Idea {n} {MARKUP}")
            archive.add(tx, revision, {"loop.py": f"idea({n})"}, str(n))
    web = serve()
    said = text_of(web.get("/evolution"))
    assert all(words in said for words in ("r2: 0.500 at $0.001, frontier", "r3: 0.400 at $0.002, regression", "leak"))
    assert "Idea 1" not in said, "it had other conditions"
    pages = crawl(web, "/evolution", *(f"/evolution/3{more}?project=test&machine=m" for more in ("", "/diff")))
    assert "-idea(2) +idea(3)" in text_of(pages["/evolution/3?project=test&machine=m"])
    assert not any("<x-evil" in page.text for page in pages.values())
