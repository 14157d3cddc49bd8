"""The files that `--out` writes and the dashboard offers."""

import html
import re
import subprocess

import pytest

from machine_api.sdk import connect
from tests.releases.record_paused import optimizing
from tests.support.gated import gated
from tests.support.inspect_tasks import PYTHON, write_tasks
from tests.support.model_server import refuse
from tests.support.pages import links_of, text_of

HOSTILE = (
    "\n<script>window.ran = 1</script><img src='http://127.0.0.1:9/a.png' onerror='window.ran = 1'></pre></style>\n"
    "![x](http://127.0.0.1:9/b.png) [y](http://127.0.0.1:9/c) @octocat #123 a|b ``` 2*3*4 __init__.py\n\n# End"
)
REASONED = '{"same": check("same", lambda run: Score(run.output == run.input, f"It said {run.output} to {run.input}"))}'


def words(text):
    return " ".join(text.split())


def shown(project, name):
    page = project.read(name).partition("<body")[2]
    assert not re.search(r"<(a|script|img|link|form|button|iframe)\b", page)
    return words(html.unescape(re.sub("<[^>]*>", " ", page)))


def verdict_in(project, name):
    found = re.search(r'verdict".*?<h2>(.*?)</h2>\s*<p>(.*?)</p>', project.read(name), re.DOTALL)
    return tuple(map(html.unescape, found.groups()))


def write(project, *command, out="r.html", code=0):
    result = project(*command, "--out", project.root / out)
    assert result.code == code, result.err + result.out
    return words(result.out)


def newest(project):
    return project.json("jobs")[0]["job"]


def test_a_suite_s_report_has_the_terminal_s_verdict_its_causes_and_a_few_runs(project, model, serve):
    project.machine(cases=12, evaluator=REASONED)
    model.script = lambda request: request.input if int(request.input[2:]) > 4 else "No."
    said = write(project, "suite", "m", "--min-pass-rate", 0.9, code=1)
    headline, sentence = verdict_in(project, "r.html")
    assert (headline, f"{headline}. {sentence}" in said) == ("7 of 12 runs passed", True)
    page, job = shown(project, "r.html"), newest(project)
    (group,) = project.json("watch", job)["failures"]["groups"]
    assert all(part in page for part in ("below 0.9", "$0.0024", group["cause"], "5 failed runs", "5 never passed"))
    assert (page.count("did not pass"), page.count(", trial 1 passed")) == (3, 1)

    write(project, "results", job, out="r.md")
    assert f"**{headline}.** {sentence}" in project.read("r.md")
    web = serve()
    on_the_dashboard = web.get(f"/jobs/{job}")
    as_html, as_markdown = map(web.get, links_of(on_the_dashboard, "/reports/"))
    assert (as_markdown.text, "attachment" in as_html.headers["content-disposition"]) == (project.read("r.md"), True)
    assert as_html.text.partition("Written by")[0] == project.read("r.html").partition("Written by")[0]
    (of_the_cause,) = (link for link in links_of(on_the_dashboard, "/runs?") if "cause=" in link)
    assert group["cause"] in text_of(on_the_dashboard)
    assert len(links_of(web.get(of_the_cause), "/runs/")) == 5


def test_a_hostile_reply_is_shown_whole_and_nothing_is_fetched_or_run(project, model, page):
    project.machine(cases=[{"id": f"<b>{n}</b>|@me", "input": HOSTILE} for n in range(2)], evaluator=REASONED)
    model.script = lambda request: f"No. {HOSTILE}"
    write(project, "suite", "m", "--label", "<i>@all</i>")
    asked, address = [], (project.root / "r.html").as_uri()
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(address)
    assert page.locator(".sample .part pre").all_text_contents()[:2] == [HOSTILE, f"No. {HOSTILE}"]
    assert (asked, page.evaluate("window.ran"), page.locator("[href], [src], script").count()) == ([address], None, 0)
    assert page.evaluate("getComputedStyle(document.body).fontSize") == "14px"  # The policy lets its own styles in.
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    # The policy would hold even if markup did get in.
    broken = project.write("broken.html", project.read("r.html").replace("<main", f"{HOSTILE}<main"))
    other, refused = page.context.browser.new_page(), []
    other.on("requestfailed", lambda request: refused.append(request.failure))
    other.goto(broken.as_uri())
    assert (other.evaluate("window.ran"), refused) == (None, ["csp"])

    write(project, "results", newest(project), out="r.md")
    assert "It said No." in project.read("r.md")
    outside_code = re.sub(r"(`+).*?\1", "", project.read("r.md"), flags=re.DOTALL)
    assert not re.search(r"@|<|http|#123", outside_code)


def test_a_matrix_and_a_diff(project, model, serve):
    gated(project, model, cases=12)
    said = write(project, "matrix", "m", "--model", "weak", "--model", "strong")
    headline, sentence = verdict_in(project, "r.html")
    assert (headline, f"{headline}. {sentence}" in said) == ("strong is the best of 2", True)
    assert "Score against cost a run" in shown(project, "r.html")
    matrix = newest(project)
    strong, weak = (cell["job"] for cell in project.json("watch", matrix)["cells"])

    said = write(project, "diff", strong, weak, "--max-regressions", 0, code=1)
    headline, sentence = verdict_in(project, "r.html")
    assert (headline, f"{headline}. {sentence}" in said) == ("The second scores lower", True)
    assert all(
        part in shown(project, "r.html") for part in ("12 regressions", "m 3", "And 2 more changes", "more than 0")
    )
    web = serve()
    for address, finding in (
        (f"/compare?before={strong}&after={weak}", "scores lower"),
        (f"/compare/matrix/{matrix}", "best of 2"),
    ):
        offered = [web.get(link).text for link in links_of(web.get(address), "/reports/")]
        assert [finding in text for text in (web.get(address).text, *offered)] == [True] * 3


def test_a_family_and_a_baseline(project, model):
    project.machine(cases=8)
    write(project, "suite", "m", out="base.csv")
    model.script = lambda request: "No."
    write(project, "suite", "m", "--baseline", project.root / "base.csv", out="r.md", code=1)
    assert all(part in project.read("r.md") for part in ("Against the baseline", "8 regressions", "The score fell"))
    write(project, "suite", "m", "--tree")
    assert verdict_in(project, "r.html")[0] == "0 of 8 runs passed"
    assert str(project.root) not in project.read("r.md") + project.read("r.html")


def test_no_report_holds_a_held_out_case(project, model):
    gated(project, model, evaluator=REASONED)
    cases = [{"id": f"h{n}", "input": f"secret question {n}", "expected": "secret answer"} for n in range(12)]
    project.write("machines/m/holdout.json", cases)
    said = write(project, "propose", "m", "--model", "strong", out="gate.html")
    headline, sentence = verdict_in(project, "gate.html")
    assert (headline, sentence in said) == ("It passed the gate, and can be committed", True)
    assert all(part in shown(project, "gate.html") for part in ("Did not meet: same 12 100%", 'strong"}'))
    gate = newest(project)
    live, candidate = (one["job"] for one in project.json("status", gate)["children"] if one["kind"] == "suite")
    for side, job in {"a": live, "b": candidate}.items():
        write(project, "results", job, out=f"{side}.jsonl")
    model.script = lambda request: refuse(400, f"Cannot do {request.input}") if "3" in request.input else "No."
    write(project, "suite", "m", "--holdout", out="suite.html", code=3)
    suite = newest(project)
    write(project, "matrix", "m", "--holdout", "--model", "weak", "--model", "other", out="matrix.html", code=3)
    commands = [("results", job) for job in (gate, live, suite, newest(project))]
    commands += [("diff", live, candidate), ("diff", project.root / "a.jsonl", project.root / "b.jsonl")]
    for number, command in enumerate(commands):
        for ending in ("html", "md"):
            write(project, *command, out=f"{number}.{ending}")
    written = [*project.root.glob("*.html"), *project.root.glob("*.md")]
    assert (len(written), [file.name for file in written if "secret" in file.read_text()]) == (15, [])


@pytest.mark.thorough
def test_optimize_s_candidate_and_a_resumed_comparison(project, model):
    gated(project, model, cases=12)
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=project.root, check=True)
    model.script = optimizing
    job = project.json("optimize", "m", "--rounds", 1)["job"]
    write(project, "results", job)
    assert all(part in shown(project, "r.html") for part in ("optimized instructions", "It passed the gate", "exactly"))

    model.script = lambda request: refuse(401)
    write(project, "compare", "m", code=3)
    assert verdict_in(project, "r.html")[0] == "It is not decided yet"
    model.script = optimizing
    project.json("resume", newest(project))
    assert verdict_in(project, "r.html")[0] == "The working tree is better"


def test_keys_and_paths_stay_at_home(project, model):
    project.write(".env", "OPENAI_API_KEY=an-unusual-key-of-ours")
    leak = f"an-unusual-key-of-ours https://me:hunter22@db.example/ {project.root}/notes.txt"
    project.machine(evaluator=REASONED, cases=[{"id": f"c{n}", "input": f"{n} {leak}"} for n in range(4)])
    model.script = lambda request: refuse(400, leak) if request.input[0] == "0" else leak
    write(project, "suite", "m", "--label", leak[:100], code=3)
    write(project, "results", newest(project), out="r.md")
    for text in map(project.read, ("r.html", "r.md")):
        assert ("…/notes.txt" in text, re.findall(f"an-unusual-k|hunter22|{project.root.parent}", text)) == (True, [])


def test_an_echo_an_unfinished_and_a_stopped_suite_say_so(project, model):
    project.machine(cases=100)
    write(project, "suite", "m", "--harness", "echo", "--limit", 4)
    assert not re.search(r"1\.000|100\.0%|4 of 4", shown(project, "r.html"))
    write(project, "diff", newest(project), newest(project), out="echo.html")
    assert all("echo harness" in verdict_in(project, name)[0] for name in ("r.html", "echo.html"))

    model.script = lambda request: refuse(401) if len(model.requests) > 3 else request.input
    write(project, "suite", "m", "--concurrency", 1, code=3)
    assert verdict_in(project, "r.html")[0] == "Unfinished: 3 of 100 runs graded"
    assert "The job is paused." in shown(project, "r.html")

    model.script = lambda request: request.input
    write(project, "suite", "m", "--precision", 0.2)
    assert all(part in shown(project, "r.html") for part in ("It stopped early, after 17 of 100 runs", "was reached"))


@pytest.mark.thorough
def test_an_unscaled_task_gives_its_metrics_and_no_mean(project):
    source = """
        @scorer(metrics=[mean()])
        def rating():
            async def score(state, target):
                return Score(value=7)
            return score

        @task
        def rated():
            return Task(dataset=sums(), solver=generate(), scorer=rating())
    """
    write(project, "suite", "--inspect", f"{write_tasks(project, source)}@rated", "--python", PYTHON, "--model", "m")
    page = shown(project, "r.html")
    assert all(part in page for part in ("no mean or pass rate", "mean 7.000"))
    assert not re.search("runs pass|Criteria|Why runs fail", page)


def test_the_size_does_not_follow_the_suite_s(project, model):
    project.machine(cases=[{"id": f"c{n}", "input": f"{n} " + "long " * 4000} for n in range(60)], evaluator=REASONED)
    model.script = lambda request: "No. " * 5000
    write(project, "suite", "m", "--budget", 100)
    write(project, "results", newest(project), out="r.md")
    assert (len(project.read("r.html")) < 70_000, len(project.read("r.md")) < 6_000) == (True, True)
    assert "characters are left out" in shown(project, "r.html")


@pytest.mark.parametrize(
    "command", [("suite", "m"), ("compare", "m"), ("propose", "m", "--model", "strong"), ("diff", "a", "b")]
)
def test_a_wrong_out_is_refused_before_spending(project, model, command):
    gated(project, model)
    (project.root / "folder.html").mkdir()
    for out, remedy in {
        "r.pdf": ".html or .md",
        "folder.html": "Cannot write",
        "machine.toml/r.md": "machine.toml",
    }.items():
        result = project(*command, "--out", project.root / out)
        assert (result.code, remedy in words(result.err), model.requests) == (2, True, [])


@pytest.mark.thorough
def test_a_team_s_client_writes_them_over_http(project, model, start_team):
    gated(project, model)
    start_team().start_workers(1)
    write(project, "suite", "m")
    assert "did not pass" in shown(project, "r.html")
    with project.client() as client:
        assert client.address
    write(project, "diff", newest(project), newest(project), out="d.md")
    write(project, "matrix", "m", "--model", "weak", "--model", "strong")
    write(project, "propose", "m", "--model", "strong")
    assert verdict_in(project, "r.html")[0] == "It passed the gate, and can be committed"


@pytest.mark.thorough
def test_a_team_s_client_reads_a_gate_of_several_waves(project, model, start_team):
    gated(project, model, held_out=60)

    def script(request):
        """The gain is too small to settle at the first look, and too large to be hopeless."""
        is_right = int(request.input.split()[-1]) % 7 < 3 + (request.body["model"] != "m")
        return request.input if is_right else "No."

    model.script = script
    start_team().start_workers(1)
    job = project("propose", "m", "--model", "strong", "--early-stop", "--json").json["job"]
    with project.client() as client:
        live, _ = client.service.experiments.sides(job)
        report = client.service.experiments.report(*live.waves)
        assert len(live.waves) > 1
        assert client.service.experiments.whole_report(live.waves[0]).failures.failed == report.graded - report.passed
    write(project, "results", job, out="runs.csv")
    write(project, "results", job)
    assert "Did not meet: same" in shown(project, "r.html")

    project.json("commit", "m", "--force")
    project.json("revert", "m")
    listed = project.json("versions", "m")
    assert (listed["versions"][0]["state"], listed["scores"]["1"]["cases"]) == ("reverted", report.graded)
    project.edit("machines/m/machine.py", "run.output == run.input", "True")
    grading = project.json("grade", "m")["job"]
    again = project.json("watch", live.waves[-1])
    assert (again["mean"], again["graded"], again["regraded"]["job"]) == (1, report.graded, grading)
    model.script = lambda request: refuse(400, f"Not {request.input}.")
    errored = project.json("suite", "m", code=3)["job"]
    with project.client() as client:
        assert [group.tasks for group in client.service.experiments.errors(errored)] == [4]


def test_the_sdk_writes_one(project, model):
    gated(project, model)
    with connect(workspace=project.root) as connection:
        connection.load("m").propose(model="strong", out=project.root / "r.md").wait()
    assert "It passed the gate" in project.read("r.md")
