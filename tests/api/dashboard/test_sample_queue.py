"""A suite's Review queue draws runs at random, and its marks correct the grader's score."""

from tests.support.model_server import verdict
from tests.support.pages import links_of, text_of
from tests.support.project import JUDGED
from tests.support.sheets import draw


def test_a_suites_queue_shares_its_sample_with_sheets(project, model, serve):
    project.machine(evaluator=JUDGED, cases=5)
    model.script = lambda request: verdict(1, "Unseen.") if request.is_judge else request.input
    job, web = project.json("suite", "m")["job"], serve()
    web.follow_redirects = True
    queue = f"/review?job={job}&criterion=good"
    assert queue in links_of(web.get("/review?machine=m&criterion=good"))
    assert queue in links_of(web.get(f"/review?job={job}"))
    assert "No drawn run awaits" in text_of(web.get(queue))

    def shown(page):
        assert "Unseen." not in page.text
        return links_of(page, "/runs/")[0].split("/")[2]

    def mark(run, mark):
        return web.post(f"/review/{run}", data={"job": job, "criterion": "good", "mark": mark})

    def counts():
        score = project.json("status", job)["corrected"]["good"]
        return score["mean"], score["labels"], score["skipped"]

    first = shown(web.post(f"/review/draws/{job}", data={"criterion": "good", "count": 3}))
    page = mark(first, "good")
    second = shown(page)
    third = shown(web.get(next(link for link in links_of(page, "/review?") if "before=" in link)))
    assert "marked 2 runs" in text_of(mark(third, "bad"))
    assert counts() == (0.5, 2, 1)
    assert shown(mark(third, "clear")) == second
    assert counts() == (1, 1, 0)

    rows = draw(project, job, 5, "--criterion", "good")
    assert len({first, second, third, *(row["run"].removeprefix("run-") for row in rows)}) == 5 == 3 + len(rows)
    assert "Every case" in text_of(web.post(f"/review/draws/{job}", data={"criterion": "good", "count": 1}), 409)
    assert web.post(f"/review/draws/{job}", data={"criterion": "good", "count": "many"}).status_code in (400, 422)
