"""Pages and reports show what a model read, what people labelled, and a suite's metrics."""

from tests.api.dashboard.test_reports import shown, verdict_in, write
from tests.api.test_explain import answer, suite_of
from tests.support.model_server import say
from tests.support.pages import links_of, text_of
from tests.support.sheets import draw, hand_in


def test_a_model_s_causes_and_answers_lead_to_their_runs(project, model, serve):
    suite = suite_of(project, model, {"wrong": 3, "vague": 2, "fine": 1})["job"]
    explained = project.json("explain", suite, "--model", "m")["job"]
    asked, web = project.json("explain", suite, "--ask", "Did it <b>double</b>?")["job"], serve()
    for job, words, counts in ((explained, "It doubles the number.", [3, 2]), (asked, "50.0% (3 of 6 runs", [3, 3])):
        page = web.get(f"/jobs/{job}")
        assert words in text_of(page)
        assert "<b>double" not in page.text
        groups = (web.get(link) for link in links_of(page, "/runs?") if "cause=" in link)
        assert [len(links_of(runs, "/runs/")) for runs in groups] == counts
    write(project, "results", explained)
    assert all(part in shown(project, "r.html") for part in ("It gives up.", "openai:m found the causes"))


def test_a_judge_s_win_rate_is_in_the_diff_s_report_and_on_its_page(project, model, serve):
    project.machine(cases=12)
    before = project.json("suite", "m")["job"]
    model.script = lambda request: say(f"{request.input}, with pleasure")
    after = project.json("suite", "m")["job"]

    def politer(request):
        is_first = "pleasure" in request.input.partition("<second-run")[0]
        return answer(reason="Politer.", answer="first" if is_first else "second")

    model.script = politer
    write(project, "diff", before, after, "--judge")
    assert verdict_in(project, "r.html")[0] == "The judge prefers the second suite"
    assert all(part in shown(project, "r.html") for part in ("12 won", "Politer.", "goes from 1.000 to 0.000"))
    write(project, "diff", before, after, out="r.md")
    assert "Win rate: 100.0%" in project.read("r.md")
    assert "12 won" in text_of(serve().get(f"/compare?before={before}&after={after}"))


def test_held_out_runs_stay_out_of_a_report_that_a_model_read_them_for(project, model):
    suite_of(project, model, {"fine": 1})
    project.write("machines/m/holdout.json", [{"input": f"wrong {n}", "expected": n} for n in (7777777771, 7777777772)])
    before = project.json("suite", "m", "--holdout")["job"]
    write(project, "results", project.json("explain", before, "--model", "m")["job"])
    assert not any(secret in shown(project, "r.html") for secret in ("777777777", "1555555554", "doubl"))
    model.script = lambda request: say("")
    after = project.json("suite", "m", "--holdout")["job"]
    write(project, "diff", before, after, "--judge")
    assert ("2 lost" in shown(project, "r.html"), "gave no answer" in shown(project, "r.html")) == (True, False)


def test_people_s_labels_overrule_a_grader_that_has_the_order_wrong(project, model, serve):
    project.machine(cases=20)
    before = project.json("suite", "m")["job"]
    model.script = lambda request: f"{request.input}!"
    after = project.json("suite", "m")["job"]
    for job in (before, after):
        hand_in(project, draw(project, job, 20), lambda row: "!" in row["reply"])
    write(project, "diff", before, after)
    assert verdict_in(project, "r.html")[0] == "By people’s labels, the second scores higher on same"
    web = serve()
    assert "people would give 0.000 → 1.000" in text_of(web.get(f"/compare?before={before}&after={after}"))
    page = web.get(f"/jobs/{after}")
    assert "people would give 1.000" in text_of(page)
    assert f"/review?job={after}" in links_of(page)
    write(project, "results", after, out="r.md")
    assert "On 'same', people would give 1.000" in project.read("r.md")


def test_a_classifier_s_figures(project, model, serve):
    cases = [{"input": f"{said} {n}", "expected": true} for n, (true, said) in enumerate(["aa", "ab", "bb", "bb"])]
    project.machine(evaluator='{"kind": label(["a", "b"])}', cases=cases)
    model.script = lambda request: request.input[0]
    job = project.json("suite", "m")["job"]
    write(project, "results", job)
    for page in (shown(project, "r.html"), " ".join(text_of(serve().get(f"/jobs/{job}")).split())):
        assert all(part in page for part in ("macro 0.833 0.750 0.733", "confusion matrix", "a 1 1 b 0 2"))
    write(project, "results", job, out="r.md")
    assert "macro_f1 | 0.733" in project.read("r.md")
