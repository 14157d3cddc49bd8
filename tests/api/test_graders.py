"""grade, agree, and the real Jev SDK against a loopback server."""

import pytest

from tests.support.model_server import HANG_UP, ModelServer, Reply, refuse, verdict
from tests.support.project import CALL_COST, JUDGED
from tests.support.waiting import free_port

KEY = "ts-secret-12345"
JEV_COST = 42_000  # 1,000 tokens at $0.042 a million
NOUL = '{"good": jev().noul()}'
SCORE = '{"good": jev().score(["bad", "fair", "good"])}'
CHOICE = '{"good": jev().choice({"kind": 1, "curt": 0.25})}'


def answer(**fields):
    rest = {"type": next(iter(fields), ""), "confidence": 0.5, "probabilities": {}, "legend": {}}
    answers = {"criterion": {**fields, **rest}} if fields else {}
    return Reply({"model": "jev-1.7", "answers": answers, "usage": {"input_tokens": 1000, "output_tokens": 3}})


@pytest.fixture
def jev(project):
    with ModelServer() as server:
        project.env |= {"TYPESAFE_API_KEY": KEY, "TYPESAFE_BASE_URL": server.url.removesuffix("/v1")}
        yield server


def test_each_kind_of_question_is_scored_and_charged(project, model, jev):
    graders = [NOUL, SCORE, CHOICE, '{"good": jev(model="jev-1").noul("Is it fine?", threshold=0.7)}']
    project.machine(evaluator="{" + ", ".join(g[1:-1].replace("good", f"q{n}", 1) for n, g in enumerate(graders)) + "}")
    answers = {"noul": answer(noul=0.8), "score": answer(score=1.5), "choice": answer(choice="curt")}
    jev.script = lambda request: answers[request.body["questions"]["criterion"]["type"]]
    report = project.json("suite", "m", "--limit", 1)
    assert report["criteria"] == {"q0": 0.8, "q1": 0.75, "q2": 0.25, "q3": 1}
    assert report["spent"] == CALL_COST + 4 * JEV_COST
    noul, score, choice, own = (request.body["questions"]["criterion"] for request in jev.requests)
    assert (noul["instructions"].endswith("It is q0."), own["instructions"]) == (True, "Is it fine?")
    assert (score["criteria"], choice["criteria"]) == (["bad", "fair", "good"], {"kind": None, "curt": None})
    last = jev.requests[-1]
    assert (last.path, last.body["model"], last.headers["authorization"]) == ("/v1/systemone", "jev-1", f"Bearer {KEY}")
    assert "m 0" in last.body["state"]
    assert KEY not in str(model.requests[0].headers)
    assert "jev-1.7 answered" in project("show", project.json("runs")[0]["id"]).out


@pytest.mark.parametrize(
    ("evaluator", "reply"),
    [
        (NOUL, answer(noul=1.2)),
        (NOUL, answer()),
        (NOUL, answer(score=1.0)),
        (SCORE, answer(score=2.5)),
        (CHOICE, answer(choice="rude")),
    ],
)
def test_an_answer_out_of_range_is_paid_for_but_no_score(project, jev, evaluator, reply):
    project.machine(evaluator=evaluator, cases=1)
    jev.script = lambda request: reply
    report = project.json("suite", "m", code=3)
    assert (report["graded"], report["spent"], len(jev.requests)) == (0, CALL_COST + JEV_COST, 1)
    assert "jev-1.7 gave" in next(iter(report["error_causes"]))


def test_jev_without_its_key_is_refused_before_any_call(project, model):
    project.machine(evaluator=NOUL)
    assert "Set TYPESAFE_API_KEY" in project.json("suite", "m", code=2)["error"]
    assert not model.requests


def test_faults_of_jev_pause_or_are_retried_like_any_provider_s(project, model, jev):
    project.machine(evaluator=NOUL, cases=1)
    assert project.json("suite", "m", "--harness", "echo", TYPESAFE_API_KEY="")["mean"] == 0.5
    paused = project.json("suite", "m", code=3, TYPESAFE_BASE_URL=f"http://127.0.0.1:{free_port()}")
    assert "Cannot reach" in paused["reason"]

    replies = iter([refuse(401, f"Bad key {KEY}"), refuse(500), refuse(429), HANG_UP, Reply("[]"), answer(noul=1.0)])
    jev.script = lambda request: next(replies)
    assert "Bad key [TYPESAFE_API_KEY]" in project.json("resume", paused["job"], code=3)["reason"]
    assert project.json("resume", paused["job"])["passed"] == 1
    assert (len(model.requests), len(jev.requests)) == (1, 6)


@pytest.mark.parametrize("grader", ['jev().score("ab")', 'jev().choice({"a": 2, "b": 0})', "jev().noul(threshold=5)"])
def test_a_jev_grader_that_could_not_score_is_a_wrong_definition(project, grader):
    project.machine(evaluator=f'{{"good": {grader}}}')
    result = project("suite", "m")
    assert (result.code, "machines/m/machine.py:3" in result.err) == (2, True)


def test_grade_pays_only_for_runs_whose_rubric_changed(project, model):
    project.machine()
    project.json("suite", "m")
    project.write("machines/m/instructions.md", "Other words.")
    assert project.json("grade", "m")["planned"] == 0

    project.machine(evaluator=JUDGED)
    assert "cannot judge a real run" in project("grade", "m", "--harness", "echo").out
    model.script = lambda request: verdict(0.5)
    assert project.json("grade", "m")["criteria"] == {"same": 1, "good": 0.5}
    assert project.json("grade", "m")["planned"] == 0
    assert len(model.requests) == 4 + 4
    cards = project.newest_run()["scorecards"]
    assert [list(card["scores"]) for card in cards] == [["same", "good"], ["same"]]
    assert project.json("grade", "m", "--all", "--limit", 1)["graded"] == 1


def test_agree_with_a_judge_with_jev_and_with_people(project, model, jev):
    project.machine()
    assert "Make some" in project("agree", "m", "same", "--with", "judge").err
    assert "no criterion 'x'" in project("agree", "m", "x", "--with", "judge").err
    model.script = lambda request: "No." if request.input == "m 0" else request.input
    project.json("suite", "m")
    runs = {run["case_id"]: run for run in project.json("runs")}

    scores = {"m 0": 0, "m 1": 0.6, "m 2": 1, "m 3": 1}
    model.script = lambda request: verdict(next(score for text, score in scores.items() if text in request.input))
    result = project.json("agree", "m", "same", "--with", "judge")
    by_threshold = {row["threshold"]: row for row in result["thresholds"]}
    assert (by_threshold[0.5]["agreement"], by_threshold[0.5]["kappa"]) == (1, 1)
    assert [by_threshold[0.75][name] for name in ("agreement", "kappa", "false_pass_rate")] == [0.75, 0.5, 0.5]
    assert (result["own_cost"], result["reference_cost"]) == (0, CALL_COST)
    assert [one["run"] for one in result["differences"]] == [runs["c1"]["id"]]

    jev.script = lambda request: answer(noul=1.0)
    shown = project("agree", "m", "same", "--with", "jev").out
    assert all(text in shown for text in ("75.0%", "1 (25.0%)", "$0.000042", runs["c0"]["id"]))
    assert {run["case_id"]: run for run in project.json("runs")} == runs

    for case, mark in [("c0", "good"), ("c0", "bad"), ("c1", "bad"), ("c2", "good")]:
        project.json("mark", runs[case]["id"], mark)
    result = project.json("agree", "m", "same", "--with", "feedback")
    counts = [result["thresholds"][0][name] for name in ("both_pass", "both_fail", "false_passes", "false_fails")]
    assert (counts, result["spent"]) == ([1, 1, 1, 0], 0)

    project.edit("machines/m/machine.py", "==", "!=")
    stale = project("agree", "m", "same", "--with", "feedback")
    assert (stale.code, "Leaving out 3 runs" in stale.err) == (2, True)
