"""A machine and its counterpart, in a suite and live."""

import re
from collections import Counter

import pytest

from machine_core.definition.workspace import Workspace
from machine_core.records.errors import DefinitionError
from tests.support.model_server import say, verdict
from tests.support.project import CALL_COST, PRICES
from tests.support.searches import loop

ANYTHING = '{"any": check("any", lambda run: True)}'


@pytest.fixture
def pair(project):
    small = "max_output_tokens=100, max_steps=1"
    project.machine(evaluator=ANYTHING, settings=f'{small}, counterpart="other", max_turns=3', cases=["Be sly."])
    project.machine("other", evaluator='{"sly": judge()}', settings=small)
    project.write("machines/other/instructions.md", "Ask.")
    project.write("machines/other/model.json", {"model": "o"})
    project.write("machine.toml", project.read("machine.toml") + PRICES.replace('"m"', '"o"'))
    return project


def counting(last_words=None):
    """The counterpart asks q1, q2, ... and the machine answers a1, a2, ..."""

    def script(request):
        if request.is_judge:
            return verdict(0.5)
        said = f"{'q' if request.system == 'Ask.' else 'a'}{len(request.messages) // 2}"
        return f"{said} [END]" if said == last_words else said

    return script


def talk_of(project):
    run = project.newest_run("m")["run"]
    return " ".join(message["text"] for message in run["trajectory"][1:]), run["stop_reason"]


@pytest.mark.parametrize(
    ("last_words", "talk"),
    [
        (None, ("q1 a1 q2 a2 q3 a3", "turn_limit")),
        ("q2", ("q1 a1 q2", "finished")),
        ("a2", ("q1 a1 q2 a2 [END]", "finished")),
        ("q1", ("q1 a1 q2 a2 q3 a3", "turn_limit")),
    ],
)
def test_a_suite_runs_until_one_side_or_the_limit_ends_it(pair, model, last_words, talk):
    model.script = counting(last_words)
    report = pair.json("suite", "m")

    assert talk_of(pair) == talk
    assert report["spent"] == report["agent_cost"] == len(model.requests) * CALL_COST
    assert {("Be sly." in str(request.body), request.body["model"]) for request in model.requests} == {
        (True, "o"),
        (False, "m"),
    }
    assert {total["purpose"] for total in pair.json("ledger", "--by", "purpose")["totals"]} == {"agent", "counterpart"}


def test_a_conversation_pauses_at_the_budget_and_repeats_no_call(pair, model):
    model.script = counting()
    job = pair.json("suite", "m", "--budget", "0.0006", code=3)["job"]
    made = [len(model.requests)]
    for budget in ("0.001", "0.0014"):
        assert pair.json("resume", job, "--budget", budget, code=3)["status"] == "paused"
        made.append(len(model.requests))
    pair.json("resume", job, "--budget", "1")

    assert 0 < made[0] < made[1] < made[2] < len(model.requests) == 6
    assert talk_of(pair) == ("q1 a1 q2 a2 q3 a3", "turn_limit")


def test_a_counterpart_that_fails_is_no_score_and_is_tried_again(pair, model):
    model.script = lambda request: say("", finish="length") if len(model.requests) == 3 else counting("q2")(request)
    report = pair.json("suite", "m", code=3)
    assert (report["graded"], [*report["error_causes"]]) == (
        0,
        ["The counterpart other could not take its turn (cut_off)."],
    )
    assert pair.json("resume", report["job"])["agent_cost"] == 4 * CALL_COST
    assert talk_of(pair) == ("q1 a1 q2", "finished")


def test_an_unpriced_counterpart_is_refused_before_any_call(pair, model):
    pair.write("machines/other/model.json", {"model": "unheard-of"})
    for command in ("suite", "converse"):
        assert "unheard-of has no known price" in pair.json(command, "m", code=2)["error"]
    assert not model.requests


def test_a_machine_s_own_loop_takes_each_of_its_turns(pair, model):
    pair.write("machines/m/loop.py", loop("return task.ask([Message('user', task.input)]).text.upper()"))
    model.script = counting()
    assert pair.json("suite", "m")["passed"] == 1
    last = [request for request in model.requests if request.system == "Ask."][-1]
    assert [message["content"] for message in last.messages[2:]] == ["q1", "A1", "q2", "A2"]
    assert talk_of(pair)[1] == "turn_limit"


def test_a_candidate_talks_with_the_same_counterpart_as_the_live_version(pair, model):
    pair.write("machines/m/holdout.json", [f"Be coy, {n}." for n in range(6)])
    model.script = counting("q2")
    pair.json("commit", "m", "--edits", "--force")
    pair.write("machines/m/instructions.md", "Answer.")
    assert pair.json("propose", "m", code=1)["difference"] == 0
    assert Counter(request.system for request in model.requests) == {"Ask.": 24, "Answer.": 6, "Repeat the input.": 6}


def test_the_snapshot_holds_the_counterpart_and_a_child_inherits_it(pair):
    pair.machine("bystander")
    assert pair("new", "m/child").code == 0
    loaded = Workspace(pair.root).load("m/child")
    assert loaded.counterpart.instructions == "Ask."
    assert {path.split("/")[0] for path in loaded.snapshot.files} == {"m", "other"}
    assert "other/cases.json" not in loaded.snapshot.files


@pytest.mark.parametrize("named", ['"nobody"', '"oth" + "er"', '"../other"', "3"])
def test_a_counterpart_that_cannot_be_found_is_explained(pair, named):
    pair.machine(settings=f"counterpart={named}")
    with pytest.raises(DefinitionError, match='counterpart="'):
        Workspace(pair.root).load("m")


def test_converse_prints_both_sides_and_grades_each_by_its_own_rubric(pair, model):
    model.script = counting("q2")
    assert pair("converse", "m").out.split() == ["other", "q1", "m", "a1", "other", "q2", "[END]"]

    shown = pair.json("converse", "m", "A brief of my own.", "--eval")
    assert [(side["machine"], [*side["scores"]], side["score"]) for side in shown["sides"]] == [
        ("m", ["any"], 1),
        ("other", ["sly"], 0.5),
    ]
    assert [turn["text"] for turn in shown["turns"]] == ["q1", "a1", "q2"]
    assert shown["spent_usd"] == 0.0008
    assert "has no case" in pair("converse", "m", "typo").err
    assert "has no counterpart" in pair("converse", "other").err
    assert "budget" in pair.json("converse", "m", "--budget", "0.0006", code=3)["error"]


def test_the_shipped_pair_rewards_exactly_the_refunds_that_are_owed(project, model):
    project.ship("support")
    project.ship("customer")

    def refunds_anything(request):
        if request.is_judge:
            return verdict(1)
        if not request.body.get("tools"):
            return "Thanks. [END]" if len(request.messages) > 2 else request.input
        order = re.search(r"A1\d\d", request.input)[0]
        return "Done." if request.tool_results else say(calls=[("refund_order", {"order": order})])

    model.script = refunds_anything
    report = project.json("suite", "support", "--model", "m")
    assert {case["id"] for case in report["cases"] if case["passed"]} == {"torn-atlas", "lost-parcel", "last-day"}
    assert [side["passed"] for side in project.json("converse", "support", "2", "--eval", "--model", "m")["sides"]] == [
        False,
        True,
    ]
