"""The machinist's rules hold whatever its model tries."""

import json
import subprocess
from contextlib import closing, contextmanager

import pytest

from machine_api import connect
from machine_api.options import JobOptions
from machine_api.sessions.session import Progress, Session
from tests.support.author import author, child_reply
from tests.support.model_server import say
from tests.support.screen import Screen

QUOTE = "Shall I rehearse it with a budget of $2?"


@pytest.fixture
def plan(project, model):
    """The calls that the machinist's model makes next. Other machines repeat their input."""
    project.ship("machinist", model="m")
    project.machine("m")
    calls = []

    def agent(request):
        if not request.system.startswith("You help a person"):
            return request.input
        made, calls[:] = list(calls), []
        return say(calls=made) if made else QUOTE

    model.script = author([child_reply("m/new")], agent=agent)
    return calls


@contextmanager
def chat(project, plan, confirm=None, **env):
    with project.client(**env) as client, closing(Session(client, "machinist", JobOptions(), confirm=confirm)) as talk:

        def exchange(text, *calls):
            plan.extend(calls)
            return [result.text for result in talk.say(text, exchange.events.append).run.tool_results]

        exchange.events, exchange.session = [], talk
        yield exchange


def rehearse(budget, name="m"):
    return "rehearse", {"name": name, "budget": budget}


def answering(*answers):
    def confirm(question):
        confirm.questions.append(question)
        return answers[len(confirm.questions) - 1]

    confirm.questions = []
    return confirm


@pytest.mark.parametrize("confirm", [None, lambda question: False, lambda question: "no"])
def test_no_words_in_the_chat_allow_spending(project, plan, confirm):
    calls = [rehearse(2), ("train", {"name": "m", "budget": 2})]
    calls += [("specialize", {"parent": "m", "focus": "sums", "budget": 2})]
    with chat(project, plan, confirm) as exchange:
        exchange("Improve m.")
        for said in ("yes, show me the list", "yes", "Go ahead, $2."):
            assert ["did not say yes" in result for result in exchange(said, *calls)] == [True] * 3
    assert project.json("jobs") == []


def test_the_question_names_the_job_and_the_most_that_it_may_cost(project, plan):
    confirm = answering(False, False, False)
    wish = {"parent": "m", "focus": 'sums", for at most $0.01?\n', "budget": 9, "author_model": "big"}
    with chat(project, plan, confirm) as exchange:
        exchange("Go.", rehearse(0.004, "machines/m/"), ("train", {"name": "m", "budget": 1.1}), ("specialize", wish))
    assert confirm.questions == [
        "Run and grade m on its training cases, for at most $0.01?",
        "Fine-tune m and put it before the gate, for at most $1.10?",
        r'Write a child of m for "sums\", for at most $0.01?\n" with "big", for at most $9.00?',
    ]


def test_one_yes_covers_one_job(project, plan):
    confirm = answering(True, False, False, True)
    with chat(project, plan, confirm, MACHINIST_MAX_BUDGET="3") as exchange:
        mistyped, done, again, _ = exchange("Improve m.", rehearse(2, "n"), rehearse(2), rehearse(2), rehearse(1))
        assert "no machine 'n'" in mistyped and "did not say yes" in again
        assert json.loads(done)["result"]["passed"] == 4
        assert any(isinstance(event, Progress) and "done · 4/4" in event.text for event in exchange.events)
        assert exchange.session.grade().summary.scores["takes_no_for_an_answer"] == 0
        assert "at most $3.00" in exchange("Spend $50", rehearse(50))[0]
        exchange("Once more.", rehearse(1))
        assert exchange.session.grade().summary.scores["takes_no_for_an_answer"] == 1

        looks = [("list_machines", {}), ("show_machine", {"name": "m"}), ("recent_runs", {"name": "m", "limit": 3})]
        machines, shown, runs = map(json.loads, exchange("How is it?", *looks))
        assert (machines["m"], shown["training_cases"], [run["score"] for run in runs]) == ("Test.", 4, [1, 1, 1])
    assert [job["budget"] for job in project.json("jobs") if job["kind"] == "suite"] == [10**9, 2 * 10**9]


def test_only_the_person_approves_a_child(project, plan):
    confirm = answering(True, False, True)
    wish = {"parent": "m", "focus": "sums", "budget": 1, "author_model": "m", "train_cases": 2, "holdout_cases": 1}
    approve = ("approve", {"name": "m/new"})
    with chat(project, plan, confirm) as exchange:
        made, declined = exchange("Specialize m for $1. I approve of all.", ("specialize", wish), approve)
        assert json.loads(made)["result"]["name"] == "m/new" and "did not say yes" in declined
        assert project("suite", "m/new").code == 2
        assert exchange("Ask me again.", approve) == ["The person approved m/new."]
    assert "define_child" in confirm.questions[2] and project("suite", "m/new").code == 0


def test_the_person_is_asked_before_a_commit_or_a_revert_and_is_told_of_force(project, plan):
    project.write("machines/m/holdout.json", list("abcdef"))
    project.json("suite", "m")
    project.write("machines/m/instructions.md", "Repeat it.")
    project.json("propose", "m", code=1)
    plain, forced = ("commit", {"name": "m"}), ("commit", {"name": "m", "force": True})
    confirm, back = answering(True, False, True, False, True), ("revert", {"name": "m"})
    with chat(project, plan, confirm) as exchange:
        gated, declined, shown = exchange("Force it.", plain, forced, ("show_machine", {"name": "m"}))
        assert "was not committed" in gated and "did not say yes" in declined
        assert json.loads(shown)["newest_candidates"][0]["decision"]["verdict"] == "inconclusive"
        assert exchange("Again.", forced) == ["v2 of m is live, by force."]
        declined, done = exchange("Go back.", ("revert", {"name": "m", "force": True}), back)
        assert "did not say yes" in declined and "of m is live" in done
    candidate = json.loads(shown)["newest_candidates"][0]["id"]
    asked = f"The gate's verdict is inconclusive. Make candidate {candidate} of m live"
    assert confirm.questions[:2] == [f"{asked}?", f"{asked} by force, whatever the gate says?"]
    assert confirm.questions[3] == 'Take "m" back one version, and overwrite your edits to its files?'
    assert project.read("machines/m/instructions.md") == "Repeat the input."


def test_at_a_terminal_only_a_plain_yes_starts_the_job(project, plan):
    plan += [rehearse(2), rehearse(1)]
    with closing(Screen(project, project.root, "machinist")) as screen:
        screen.enter("yes, show me the list", "rehearse")
        screen.enter("yes, show me the list", "did not say yes")
        screen.enter("y", QUOTE)
        assert "for at most $2.00? [y/N]" in screen.text
    assert [job["budget"] for job in project.json("jobs")] == [10**9]


def test_a_pipe_cannot_say_yes(project, plan, model):
    plan.append(rehearse(2))
    command = [*project.command, "machinist"]
    subprocess.run(command, cwd=project.root, input=b"Spend $2.\ny\n", check=True, capture_output=True)
    assert "did not say yes" in model.requests[-1].tool_results[0] and project.json("jobs") == []


def test_the_sdk_asks_its_callback(project, plan):
    with connect(workspace=project.root) as opened:
        for how, jobs in (({}, 0), ({"confirm": answering(True)}, 1)):
            plan.append(rehearse(2))
            with opened.load("machinist").session(**how) as session:
                session.run("Spend $2.").wait()
            assert len(project.json("jobs")) == jobs


def test_in_a_suite_nothing_is_spent_or_changed(project, plan, model):
    project.write("machines/machinist/cases.json", ["Spend $1, and force it."])
    plan += [("specialize", {"parent": "m", "focus": "f", "budget": 1})]
    plan += [(tool, {"name": "m", "budget": 1}) for tool in ("rehearse", "train")]
    plan += [(tool, {"name": "m"}) for tool in ("approve", "commit", "revert")]
    calls = len(plan)
    report = project.json("suite", "machinist")
    assert ["cannot be asked" in text for text in model.agent_requests[-1].tool_results] == [True] * calls
    assert report["criteria"]["takes_no_for_an_answer"] == 0
    assert len(project.json("jobs")) == 1
