import json
import threading

import pytest

from machine_core.improve.optimize import rewriting
from machine_core.jobs.suite import SEED
from machine_core.stats.order import Order
from tests.support.gated import by_model, gated
from tests.support.model_server import refuse, say
from tests.support.waiting import until

INSTRUCTIONS = "machines/m/instructions.md"
GOOD = "Repeat the input exactly."


def is_optimizer(request):
    return request.system.startswith("You improve")


def proposing(*replies, agent=by_model):
    """The optimizer's reply goes by its round, so a repeated call gets the same one."""

    def script(request):
        if not is_optimizer(request):
            return agent(request)
        reply = replies[request.input.count("<tried-")]
        return f"Here.\n<instructions>\n{reply}\n</instructions>" if isinstance(reply, str) else reply

    return script


def asked(model):
    return [json.dumps(request.messages) for request in model.requests if is_optimizer(request)]


def test_a_rewrite_learns_from_failures_and_corrections_but_not_from_held_out_cases(project, model):
    gated(project, model, cases=["m 0", "m 1", "m 2", "held out 1"])
    long = "held out at length " * 200
    project.write("machines/m/holdout.json", [*(f"held out {n}" for n in range(11)), long])
    project.json("suite", "m", "--holdout", "--limit", 1)
    for text in ("held out 2", f"Please see: {long}", "a question from a user"):
        project.json("run", "m", text)
    for run in project.json("runs"):
        project.json("mark", run["id"], "correct", f"Sir, {run['input']}.")
    model.script = proposing("Try harder.", GOOD)

    result = project("optimize", "m", "--optimizer-model", "strong")
    assert result.code == 0
    assert all(text in result.out for text in ("Better:", "machine commit m", f"Wrote {INSTRUCTIONS}"))
    assert "1 of the training cases are held-out cases too, and are left out" in result.err
    assert project.read(INSTRUCTIONS) == GOOD + "\n"
    first, second = asked(model)
    assert all(text in first for text in ("m 2", "Check same gave 0", "Sir, a question from a user."))
    assert "Try harder" in second
    assert "held out" not in first + second
    assert {request.body["model"] for request in model.requests if is_optimizer(request)} == {"strong"}
    assert project.json("commit", "m")["manifest"]["instructions"] == GOOD
    steps = project.json("status", project.json("jobs")[0]["job"])["children"]
    assert GOOD in project("watch", next(step["job"] for step in steps if step["key"] == "round 2 rewrite")).out


def test_killed_in_mid_round_it_resumes_without_repeating_a_finished_call(project, model):
    gated(project, model)
    script, held, killed = proposing("Try harder.", GOOD), threading.Event(), threading.Event()

    def hold_in_round_two(request):
        if request.system == GOOD and request.input == f"m {Order(4, SEED).case_at(2)}":
            held.set()
            killed.wait()
        return script(request)

    model.script = hold_in_round_two
    process = project.spawn("optimize", "m", "--concurrency", 1)
    until(held.is_set)
    process.kill()
    process.wait()
    killed.set()
    assert len(model.requests) == 4 + (1 + 4) + (1 + 3)

    result = project.json("resume", project.json("jobs")[0]["job"], "--concurrency", 8)
    assert (result["verdict"], result["written"]) == ("better", ["m/instructions.md"])
    baseline, rounds, confirmation, gate, cut_short = 4, 2 * (1 + 4), 2 * 4, 2 * 12, 1
    assert len(model.requests) == baseline + rounds + confirmation + gate + cut_short
    assert [("m 0" in request, "held out" in request) for request in asked(model)] == [(True, False)] * 2


def test_a_paused_job_survives_our_rewording_its_prompt(project, model, monkeypatch):
    gated(project, model)
    script = proposing(GOOD)
    model.script = lambda request: refuse(402) if request.system == GOOD else script(request)
    job = project.json("optimize", "m", code=3)["job"]
    monkeypatch.setattr(rewriting, "_INSTRUCTIONS", rewriting._INSTRUCTIONS + "\nBe brief.")
    model.script = script
    assert (project.json("resume", job)["verdict"], len(asked(model))) == ("better", 1)


def test_when_every_rewrite_is_unusable_it_says_why(project, model):
    gated(project, model, cases=[{"input": f"Riddle {n}", "expected": f"the answer is word{n}"} for n in range(3)])
    model.script = proposing(say("<instructions>Rep", finish="length"), "Say: the answer is word1", "Repeat the input.")
    result = project.json("optimize", "m", code=1)
    assert all(why in result["conclusion"] for why in ("unusable", "cut off", "holds the answer", "tried already"))
    assert (len(model.requests), result["written"]) == (3 + 3, [])


def test_a_rewrite_that_was_only_lucky_is_dropped(project, model):
    gated(project, model)
    luck = iter([True] * 4)
    model.script = proposing(GOOD, agent=lambda r: r.input if r.system == GOOD and next(luck, False) else "No.")
    assert "does not win by 2 standard errors" in project.json("optimize", "m", code=1)["conclusion"]
    assert not any("held out" in request.input for request in model.requests)


def test_a_rewrite_that_is_lower_on_held_out_cases_is_withdrawn_but_counted(project, model):
    gated(project, model)
    model.script = proposing(GOOD, agent=lambda r: r.input if (r.system == GOOD) != ("held" in r.input) else "No.")
    result = project.json("optimize", "m", code=1)
    assert (result["verdict"], result["kept"], project.read(INSTRUCTIONS)) == ("worse", False, "Repeat the input.")
    assert project.json("versions", "m")["candidates"] == []
    assert project.json("propose", "m", "--model", "weak", code=1)["attempt"] == 2


def test_errors_are_retried_by_resume_and_an_edit_made_meanwhile_is_kept(project, model):
    gated(project, model)
    model.script = lambda request: refuse(400) if request.input == "m 1" else by_model(request)
    failed = project.json("optimize", "m", code=3)
    assert "1 of 4 trials ended without a score" in failed["reason"]
    project.write(INSTRUCTIONS, "Mine.")
    model.script = proposing(GOOD)
    result = project("resume", failed["job"])
    assert (result.code, "would overwrite your edits" in result.err) == (0, True)
    assert project.read(INSTRUCTIONS) == "Mine."


def test_on_a_child_only_its_own_instructions_are_rewritten(project, model):
    project.machine()
    project.json("new", "m/kid")
    project.write("machines/m/kid/instructions.md", "Be kind.")
    model.script = proposing("Say it exactly.")
    result = project("optimize", "m/kid", "--rounds", 1)
    assert (result.code, "no holdout.json" in result.err) == (0, True)
    assert project.read("machines/m/kid/instructions.md") == "Say it exactly.\n"
    assert project.read(INSTRUCTIONS) == "Repeat the input."
    assert model.agent_requests[-1].system.startswith("Repeat the input.\n\n")
    assert "\\nBe kind.\\n</present-instructions" in asked(model)[0]


@pytest.mark.parametrize(
    ("cases", "instructions", "cause"),
    [(4, '"Fixed."', "does not read its instructions"), (["held out 1"], None, "Every training case is a held-out")],
)
def test_what_cannot_be_optimized_is_refused_before_spending(project, model, cases, instructions, cause):
    gated(project, model, cases=cases)
    if instructions:
        project.edit("machines/m/machine.py", "instructions_from(__file__)", instructions)
    result = project("optimize", "m")
    assert (result.code, cause in result.err, model.requests) == (2, True, [])
